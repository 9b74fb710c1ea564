package llvmsample

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/postlink/postlink/engine/internal/importer/recording"
	"github.com/postlink/postlink/engine/internal/profile"
)

const (
	// magic is "SPROF42", and then a byte for the form.
	magic          = 0x5350524F463432
	formExtensible = 4
	version        = 103

	sectionSummary  = 1
	sectionNames    = 2
	sectionMetadata = 5
	sectionContexts = 6
	sectionProfiles = 32

	flagCompressed = 1
	// The flags below belong to one type of section.
	summaryContextSensitive = 2 << 32
	summaryVTables          = 32 << 32
	metadataProbes          = 1 << 32

	// maxInlineDepth bounds the recursion that a damaged file could ask for.
	maxInlineDepth = 10000
)

var errDamaged = errors.New("the LLVM sample profile is damaged or cut short; write it again")

// IsBinary reports whether data starts like one of the binary forms.
func IsBinary(data []byte) bool {
	value, _ := binary.Uvarint(data)
	return value>>8 == magic
}

// ReadBinary parses the extensible binary form.
func ReadBinary(data []byte) (recording.Recording, error) {
	const convert = "convert it with `llvm-profdata merge --sample --text`"
	header := cursor{data: data}
	if form := header.number() & 0xff; form != formExtensible {
		return recording.Recording{}, errors.New("only the extensible binary form of LLVM's sample profile is read; " + convert)
	}
	if found := header.number(); found != version && !header.failed {
		return recording.Recording{}, fmt.Errorf("LLVM sample profile version %d is not known; %s", found, convert)
	}
	var r binaryReader
	for n := header.u64(); n > 0 && !header.failed; n-- {
		kind, flags, offset, size := header.u64(), header.u64(), header.u64(), header.u64()
		if kind == sectionSummary && flags&summaryVTables != 0 {
			return recording.Recording{}, errors.New("LLVM sample profiles with vtable counts are not read; " + convert)
		}
		if offset > uint64(len(data)) || size > uint64(len(data))-offset || !r.section(kind, flags, data[offset:offset+size]) {
			return recording.Recording{}, errDamaged
		}
	}
	if header.failed {
		return recording.Recording{}, errDamaged
	}
	return r.recording(r.names.table), nil
}

type binaryReader struct {
	builder
	names            names
	contextSensitive bool
	// leaves holds the last name of each calling context.
	leaves []string
}

// section reads one section. The table lists each before those that refer to it.
func (r *binaryReader) section(kind, flags uint64, data []byte) (ok bool) {
	switch kind {
	case sectionSummary:
		r.contextSensitive = flags&summaryContextSensitive != 0
	case sectionMetadata:
		r.probes = r.probes || flags&metadataProbes != 0
	}
	if len(data) == 0 || kind != sectionNames && kind != sectionContexts && kind != sectionProfiles {
		return true
	}
	c := &cursor{data: data}
	if flags&flagCompressed != 0 {
		c.inflate()
	}
	switch kind {
	case sectionNames:
		r.names = readNames(c, flags)
	case sectionContexts:
		r.contexts(c)
	case sectionProfiles:
		for len(c.data) > 0 {
			r.function(c)
		}
	}
	return !c.failed && len(c.data) == 0
}

func (r *binaryReader) contexts(c *cursor) {
	r.leaves = make([]string, c.length(1))
	for i := range r.leaves {
		for range c.length(3) {
			r.leaves[i] = r.names.read(c)
			c.number() // line
			c.number() // discriminator
		}
	}
}

func (r *binaryReader) function(c *cursor) {
	head := c.number()
	var name string
	if !r.contextSensitive {
		name = r.names.read(c)
	} else if index := c.number(); index < uint64(len(r.leaves)) {
		name = r.leaves[index]
	} else {
		c.fail()
	}
	r.body(c, r.top(name, c.number(), head), 0)
}

func (r *binaryReader) body(c *cursor, s scope, depth int) {
	if depth > maxInlineDepth {
		c.fail()
	}
	for range c.length(4) {
		s.line(uint32(c.number()), uint32(c.number()), c.number())
		for range c.length(2) {
			s.call(r.names.read(c), c.number())
		}
	}
	for n := c.length(6); n > 0 && !c.failed; n-- {
		line, _, callee, _ := c.number(), c.number(), r.names.read(c), c.number()
		r.body(c, s.inlined(uint32(line), callee), depth+1)
	}
}

// cursor reads numbers. After a fault it is empty and returns zeros.
type cursor struct {
	data   []byte
	failed bool
}

func (c *cursor) fail() { c.data, c.failed = nil, true }

func (c *cursor) take(size uint64) []byte {
	if size > uint64(len(c.data)) {
		c.fail()
		return nil
	}
	taken := c.data[:size]
	c.data = c.data[size:]
	return taken
}

func (c *cursor) u64() uint64 {
	if taken := c.take(8); taken != nil {
		return binary.LittleEndian.Uint64(taken)
	}
	return 0
}

func (c *cursor) number() uint64 {
	value, size := binary.Uvarint(c.data)
	if size <= 0 {
		c.fail()
		return 0
	}
	c.data = c.data[size:]
	return value
}

// length reads the length of a list whose elements take at least elementSize bytes.
func (c *cursor) length(elementSize int) int {
	n := c.number()
	if n > uint64(len(c.data)/elementSize) {
		c.fail()
		return 0
	}
	return int(n)
}

func (c *cursor) inflate() {
	size := c.number()
	stream, err := zlib.NewReader(bytes.NewReader(c.take(c.number())))
	if err == nil {
		c.data, err = io.ReadAll(io.LimitReader(stream, int64(profile.Add(size, 1))))
	}
	if err != nil || uint64(len(c.data)) != size {
		c.fail()
	}
}
