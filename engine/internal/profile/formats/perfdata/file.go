// Package perfdata reads the files and streams that `perf record` writes, without needing perf.
//
// A recording has run-time addresses from many processes, each of which may have loaded the binary
// at another place. So it is read twice: first to follow each process's mappings through time
// (processes.go), and then to count the samples that fell in the binary (samples.go).
package perfdata

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"math/bits"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

const (
	magic            = "PERFILE2"
	fileHeaderSize   = 104
	pipeHeaderSize   = 16
	recordHeaderSize = 8
	wordSize         = 8
	featureBuildIDs  = 2
)

// Types of record.
const (
	recordMmap        = 1
	recordComm        = 3
	recordFork        = 7
	recordSample      = 9
	recordMmap2       = 10
	recordAttr        = 64
	recordTracingData = 66
	recordBuildID     = 67
	recordAuxTrace    = 71
	recordCompressed  = 81
	recordCompressed2 = 83
)

var errDamaged = errors.New("the perf recording is damaged or cut short; stop `perf record` with Ctrl-C or SIGTERM, and copy the whole file")

// Is reports whether data starts like a perf recording.
func Is(data []byte) bool { return bytes.HasPrefix(data, []byte(magic)) }

type record struct {
	kind uint32
	misc uint16
	body []byte
}

// file is a recording, with what its headers say.
type file struct {
	records []byte
	// compressed are the pieces of one zstd stream that holds more records.
	compressed [][]byte
	events     events
	// buildIDs maps a path to its build-id in hexadecimal.
	buildIDs map[string]string
}

func open(data []byte) (*file, error) {
	f := &file{buildIDs: map[string]string{}}
	header := wire.Reader{Data: data}
	header.Bytes(wordSize)
	switch header.U64() {
	case pipeHeaderSize:
		f.records = header.Rest()
	case fileHeaderSize:
		if !f.readHeader(&header, data) {
			return nil, errDamaged
		}
	default:
		return nil, errDamaged
	}
	if err := split(f.records, f.readHeaderRecord); err != nil {
		return nil, err
	}
	if len(f.events.list) == 0 {
		return nil, errDamaged
	}
	return f, f.checkUnpackedSize()
}

func (f *file) readHeader(header *wire.Reader, data []byte) (ok bool) {
	attrSize := header.U64()
	attrs := readSection(header, data)
	place := *header
	f.records = readSection(header, data)
	header.Bytes(2 * wordSize)
	features := header.U64()
	// perf fills in the size of the records only when it ends properly.
	if header.Err != nil || attrSize <= 16 || len(f.records) == 0 {
		return false
	}
	for entries := (wire.Reader{Data: attrs}); entries.More(); {
		attr, ids := entries.Bytes(attrSize-16), readSection(&entries, data)
		if entries.Err != nil || !f.events.add(attr, ids) {
			return false
		}
	}
	if features&(1<<featureBuildIDs) == 0 {
		return true
	}
	table := wire.Reader{Data: data[place.U64()+place.U64():]}
	table.Bytes(2 * wordSize * uint64(bits.OnesCount64(features&(1<<featureBuildIDs-1))))
	return split(readSection(&table, data), f.readBuildID) == nil && table.Err == nil
}

// readHeaderRecord takes in what must be known before any sample can be read.
func (f *file) readHeaderRecord(r record) bool {
	c := wire.Reader{Data: r.body}
	switch r.kind {
	case recordAttr:
		size := c.U64() >> 32
		return size <= uint64(len(r.body)) && f.events.add(r.body[:size], r.body[size:])
	case recordBuildID:
		return f.readBuildID(r)
	case recordCompressed:
		f.compressed = append(f.compressed, r.body)
	case recordCompressed2:
		f.compressed = append(f.compressed, c.Bytes(c.U64()))
	}
	return c.Err == nil
}

func (f *file) readBuildID(r record) bool {
	const hasSize, longest = 0x8000, 20
	c := wire.Reader{Data: r.body}
	c.Bytes(4) // pid
	id := c.Bytes(longest + 4)
	if c.Err != nil {
		return false
	}
	size := byte(longest)
	if r.misc&hasSize != 0 {
		size = min(id[longest], longest)
	}
	f.buildIDs[readPath(&c)] = hex.EncodeToString(id[:size])
	return true
}

// each visits every record, in the same order each time, until visit finds one damaged.
func (f *file) each(visit func(record) bool) error {
	if err := split(f.records, visit); err != nil || len(f.compressed) == 0 {
		return err
	}
	decoder, err := f.decompress()
	if err != nil {
		return err
	}
	defer decoder.Close()
	stream := bufio.NewReaderSize(decoder, 1<<17)
	for {
		header, err := stream.Peek(recordHeaderSize)
		// perf never closes the zstd frame.
		if len(header) == 0 && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)) {
			return nil
		}
		if err != nil {
			return errDamaged
		}
		whole, err := stream.Peek(max(int(binary.LittleEndian.Uint16(header[6:])), recordHeaderSize))
		if err != nil || split(whole, visit) != nil {
			return errDamaged
		}
		_, _ = stream.Discard(len(whole)) // cannot fail after Peek
	}
}

// split visits the records that fill data.
func split(data []byte, visit func(record) bool) error {
	for c := (wire.Reader{Data: data}); c.More(); {
		header := c.U64()
		r := record{kind: uint32(header), misc: uint16(header >> 32), body: c.Bytes(header>>48 - recordHeaderSize)}
		// These two are followed by a payload that their size leaves out.
		switch payload := (wire.Reader{Data: r.body}); r.kind {
		case recordTracingData:
			c.Bytes((uint64(payload.U32()) + 7) &^ 7)
		case recordAuxTrace:
			c.Bytes(payload.U64())
		}
		if c.Err != nil || !visit(r) {
			return errDamaged
		}
	}
	return nil
}

// readSection reads an offset and a size, and returns that part of file.
func readSection(c *wire.Reader, file []byte) []byte {
	part := wire.Reader{Data: file}
	part.Bytes(c.U64())
	taken := part.Bytes(c.U64())
	if part.Err != nil {
		c.Fail(part.Err)
	}
	return taken
}

// readArray reads n elements of so many words each.
func readArray(c *wire.Reader, n uint64, words int) []byte {
	return c.Bytes(uint64(c.CheckCount(n, words*wordSize) * words * wordSize))
}

// readPath reads the path that ends a record.
func readPath(c *wire.Reader) string {
	path, _, _ := bytes.Cut(c.Rest(), []byte{0})
	return string(path)
}
