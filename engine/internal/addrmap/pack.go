package addrmap

import (
	"bytes"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/klauspost/compress/fse"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// The first bytes of a column's numbers are much alike, and so are their second bytes, and the rest. So a column is stored as three
// planes. Searching those for repeats gains next to nothing, and many have one value nearly all the time, which Huffman codes serve badly.
//
//	plane:  size<<2 | coding, and then the bytes as they are, or the one byte that repeats, or a length and a block of FSE
const (
	planeCount = 3
	codingBits = 2
)

const (
	plainCoding = iota
	repeatCoding
	entropyCoding
)

// maxRatio bounds what a damaged note can make its reader allocate. Zeros pad one that packs better.
const maxRatio = 64

func padding(packed, unpacked int) []byte { return make([]byte, max(unpacked/maxRatio+1-packed, 0)) }

// nextPlane returns the plane of the byte that follows b.
func nextPlane(plane int, b byte) int {
	const moreDigits = 0x80
	if b&moreDigits == 0 {
		return 0
	}
	return min(plane+1, planeCount-1)
}

// pack returns the compressed columns, each of which the writers have filled in turn.
func pack(writers []columnWriter, workers parallel.Workers) []byte {
	var packed [columnCount][]byte
	var unpacked atomic.Int64
	workers.Each(len(packed), func(_, c int) {
		size := 0
		for i := range writers {
			size += len(writers[i][c])
		}
		unpacked.Add(int64(size))
		// Most numbers have one byte.
		planes, at := [planeCount][]byte{make([]byte, 0, size)}, 0
		for i := range writers {
			for _, b := range writers[i][c] {
				planes[at], at = append(planes[at], b), nextPlane(at, b)
			}
		}
		for _, plane := range planes {
			packed[c] = appendPlane(packed[c], plane)
		}
	})
	out := slices.Concat(packed[:]...)
	return append(out, padding(len(out), int(unpacked.Load()))...)
}

func appendPlane(out, plane []byte) []byte {
	head := uint64(len(plane)) << codingBits
	switch block, err := fse.Compress(plane, nil); {
	case err == nil:
		return append(wire.AppendULEB(wire.AppendULEB(out, head+entropyCoding), uint64(len(block))), block...)
	case errors.Is(err, fse.ErrUseRLE):
		return append(wire.AppendULEB(out, head+repeatCoding), plane[0])
	}
	return append(wire.AppendULEB(out, head+plainCoding), plane...)
}

// unpack undoes pack. It reports false if data is damaged.
func unpack(data []byte) (r columnReader, ok bool) {
	source, unpacked := &wire.Reader{Data: data}, 0
	for c := range r {
		var planes [planeCount][]byte
		for i := range planes {
			if planes[i], ok = readPlane(source, maxRatio*len(data)-unpacked); !ok {
				return r, false
			}
			unpacked += len(planes[i])
		}
		if r[c], ok = joinPlanes(planes); !ok {
			return r, false
		}
	}
	return r, bytes.Equal(source.Rest(), padding(source.Pos, unpacked))
}

// joinPlanes returns a column. It reports false unless that takes all bytes of the planes.
func joinPlanes(planes [planeCount][]byte) (column *wire.Reader, ok bool) {
	// Most columns have only numbers of one byte.
	if len(planes[1])+len(planes[2]) == 0 && !slices.ContainsFunc(planes[0], func(b byte) bool { return nextPlane(0, b) != 0 }) {
		return &wire.Reader{Data: planes[0]}, true
	}
	data := make([]byte, len(planes[0])+len(planes[1])+len(planes[2]))
	var used [planeCount]int
	for i, at := 0, 0; i < len(data); i++ {
		if used[at] == len(planes[at]) {
			return nil, false
		}
		data[i] = planes[at][used[at]]
		used[at]++
		at = nextPlane(at, data[i])
	}
	return &wire.Reader{Data: data}, true
}

func readPlane(source *wire.Reader, maxSize int) (plane []byte, ok bool) {
	head := source.ULEB()
	size := head >> codingBits
	if size > uint64(maxSize) {
		return nil, false
	}
	var err error
	switch head % (1 << codingBits) {
	case plainCoding:
		plane = source.Bytes(size)
	case repeatCoding:
		plane = bytes.Repeat(source.Bytes(1), int(size))
	case entropyCoding:
		plane, err = fse.Decompress(source.Bytes(source.ULEB()), &fse.Scratch{Out: make([]byte, 0, size), DecompressLimit: int(size) + 1})
	default:
		return nil, false
	}
	return plane, err == nil && source.Err == nil && uint64(len(plane)) == size
}
