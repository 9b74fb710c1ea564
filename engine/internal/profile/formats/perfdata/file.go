// Package perfdata reads the files and streams that `perf record` writes.
package perfdata

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"math/bits"

	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

const (
	magic            = "PERFILE2"
	fileHeaderSize   = 104
	pipeHeaderSize   = 16
	recordHeaderSize = 8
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
	header := recording.Cursor{Data: data}
	header.SkipWords(1)
	switch header.U64() {
	case pipeHeaderSize:
		f.records = header.Data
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

func (f *file) readHeader(header *recording.Cursor, data []byte) (ok bool) {
	attrSize := header.U64()
	attrs := readSection(header, data)
	place := *header
	f.records = readSection(header, data)
	header.SkipWords(2)
	features := header.U64()
	// perf fills in the size of the records only when it ends properly.
	if header.Failed || attrSize <= 16 || len(f.records) == 0 {
		return false
	}
	for entries := (recording.Cursor{Data: attrs}); len(entries.Data) > 0; {
		attr, ids := entries.Take(attrSize-16), readSection(&entries, data)
		if entries.Failed || !f.events.add(attr, ids) {
			return false
		}
	}
	if features&(1<<featureBuildIDs) == 0 {
		return true
	}
	table := recording.Cursor{Data: data[place.U64()+place.U64():]}
	table.SkipWords(2 * uint64(bits.OnesCount64(features&(1<<featureBuildIDs-1))))
	return split(readSection(&table, data), f.readBuildID) == nil && !table.Failed
}

// readHeaderRecord takes in what must be known before any sample can be read.
func (f *file) readHeaderRecord(r record) bool {
	c := recording.Cursor{Data: r.body}
	switch r.kind {
	case recordAttr:
		size := c.U64() >> 32
		return size <= uint64(len(r.body)) && f.events.add(r.body[:size], r.body[size:])
	case recordBuildID:
		return f.readBuildID(r)
	case recordCompressed:
		f.compressed = append(f.compressed, r.body)
	case recordCompressed2:
		f.compressed = append(f.compressed, c.Take(c.U64()))
	}
	return !c.Failed
}

func (f *file) readBuildID(r record) bool {
	const hasSize, longest = 0x8000, 20
	c := recording.Cursor{Data: r.body}
	c.Take(4) // pid
	id := c.Take(longest + 4)
	if c.Failed {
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
	for c := (recording.Cursor{Data: data}); len(c.Data) > 0; {
		header := c.U64()
		r := record{kind: uint32(header), misc: uint16(header >> 32), body: c.Take(header>>48 - recordHeaderSize)}
		// These two are followed by a payload that their size leaves out.
		switch payload := (recording.Cursor{Data: r.body}); r.kind {
		case recordTracingData:
			c.Take((uint64(payload.U32()) + 7) &^ 7)
		case recordAuxTrace:
			c.Take(payload.U64())
		}
		if c.Failed || !visit(r) {
			return errDamaged
		}
	}
	return nil
}

// readSection reads an offset and a size, and returns that part of file.
func readSection(c *recording.Cursor, file []byte) []byte {
	part := recording.Cursor{Data: file}
	part.Take(c.U64())
	taken := part.Take(c.U64())
	if part.Failed {
		c.Fail()
	}
	return taken
}

// readPath reads the path that ends a record.
func readPath(c *recording.Cursor) string {
	path, _, _ := bytes.Cut(c.Data, []byte{0})
	return string(path)
}
