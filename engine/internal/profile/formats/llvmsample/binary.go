package llvmsample

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zlib"

	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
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
	header := wire.Reader{Data: data}
	if form := header.Uvarint() & 0xff; form != formExtensible {
		return recording.Recording{}, errors.New("only the extensible binary form of LLVM's sample profile is read; " + convert)
	}
	if found := header.Uvarint(); found != version && header.Err == nil {
		return recording.Recording{}, fmt.Errorf("LLVM sample profile version %d is not known; %s", found, convert)
	}
	var r binaryReader
	for n := header.U64(); n > 0 && header.Err == nil; n-- {
		kind, flags, offset, size := header.U64(), header.U64(), header.U64(), header.U64()
		if kind == sectionSummary && flags&summaryVTables != 0 {
			return recording.Recording{}, errors.New("LLVM sample profiles with vtable counts are not read; " + convert)
		}
		if offset > uint64(len(data)) || size > uint64(len(data))-offset || !r.section(kind, flags, data[offset:offset+size]) {
			if r.unpacked > recording.MaxUnpacked {
				return recording.Recording{}, recording.ErrTooLarge
			}
			return recording.Recording{}, errDamaged
		}
	}
	if header.Err != nil {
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
	// unpacked is the size of the compressed sections so far.
	unpacked uint64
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
	c := &wire.Reader{Data: data}
	if flags&flagCompressed != 0 {
		r.inflate(c)
	}
	switch kind {
	case sectionNames:
		r.names = readNames(c, flags)
	case sectionContexts:
		r.contexts(c)
	case sectionProfiles:
		for c.More() {
			r.function(c)
		}
	}
	return c.Err == nil && !c.More()
}

func (r *binaryReader) contexts(c *wire.Reader) {
	r.leaves = make([]string, listLength(c, 1))
	for i := range r.leaves {
		for range listLength(c, 3) {
			r.leaves[i] = r.names.read(c)
			c.Uvarint() // line
			c.Uvarint() // discriminator
		}
	}
}

func (r *binaryReader) function(c *wire.Reader) {
	head := c.Uvarint()
	var name string
	if !r.contextSensitive {
		name = r.names.read(c)
	} else if index := c.Uvarint(); index < uint64(len(r.leaves)) {
		name = r.leaves[index]
	} else {
		c.Fail(errDamaged)
	}
	r.body(c, r.top(name, c.Uvarint(), head), 0)
}

func (r *binaryReader) body(c *wire.Reader, s scope, depth int) {
	if depth > maxInlineDepth {
		c.Fail(errDamaged)
	}
	for range listLength(c, 4) {
		s.line(uint32(c.Uvarint()), uint32(c.Uvarint()), c.Uvarint())
		for range listLength(c, 2) {
			s.call(r.names.read(c), c.Uvarint())
		}
	}
	for n := listLength(c, 6); n > 0 && c.Err == nil; n-- {
		line, _, callee, _ := c.Uvarint(), c.Uvarint(), r.names.read(c), c.Uvarint()
		r.body(c, s.inlined(uint32(line), callee), depth+1)
	}
}

// inflate replaces what is left to read by its uncompressed form.
func (r *binaryReader) inflate(c *wire.Reader) {
	size := c.Uvarint()
	packed := c.Bytes(c.Uvarint())
	r.unpacked = profile.Add(r.unpacked, size)
	if r.unpacked > recording.MaxUnpacked {
		c.Fail(errDamaged)
		return
	}
	data, err := recording.Unpack(func() (io.Reader, error) { return zlib.NewReader(bytes.NewReader(packed)) }, int64(size))
	if err != nil || uint64(len(data)) != size {
		c.Fail(errDamaged)
		return
	}
	*c = wire.Reader{Data: data, Err: c.Err}
}

// listLength reads the length of a list whose elements take at least elementSize bytes each.
func listLength(c *wire.Reader, elementSize int) int { return c.CheckCount(c.Uvarint(), elementSize) }
