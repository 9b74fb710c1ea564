package unwind

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"sync"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// Image is what a Table needs to know about the binary around its section.
type Image struct {
	Base vaddr.Base
	// Memory returns the file's bytes from addr to the end of their section, or nil.
	Memory func(addr vaddr.In) []byte
	// PIC says that the image is position-independent. An absolute pointer
	// then has a dynamic relocation, which a copy of the pointer would lack.
	PIC bool
	// StackPointer is DWARF's number for that register, which probes change.
	StackPointer byte
	// IsPadding, if set, recognises filler that needs no FDE.
	IsPadding func(code []byte) bool
}

// FDE is a frame description entry: the unwind rules of one run of code.
type FDE struct {
	Start, End vaddr.In
	LSDA       vaddr.In // 0 if there is none, or no personality routine to read it
	Offset     uint32   // in the section

	cie     uint32   // index in Table.cies
	program uint32   // offset of the CFI in the section
	maxEnd  vaddr.In // the highest End of this FDE and those sorted before it
}

// Table is a parsed .eh_frame.
type Table struct {
	// FDEs is sorted by Start. Empty ones are left out.
	FDEs []FDE

	image   Image
	data    []byte
	addr    vaddr.In
	cies    []cie // in section order
	runs    []run // the section without its terminators
	scratch sync.Pool
}

// run is a sequence of records with no terminator among them. It lies from start up to end in
// the input's section, and from newStart in the output's.
type run struct{ start, end, newStart uint32 }

// Parse indexes the section ehFrame, which lies at addr. It runs no CFI program.
func Parse(ehFrame []byte, addr vaddr.In, image Image) (*Table, error) {
	if uint64(addr)+uint64(len(ehFrame)) > math.MaxInt32 {
		return nil, errors.New(".eh_frame ends more than 2 GiB into the image")
	}
	t := &Table{data: ehFrame, addr: addr, image: image}
	t.scratch.New = func() any { return new(scratch) }
	fdes := make([]FDE, 0, countRecords(ehFrame))
	for offset := 0; offset+4 <= len(ehFrame); {
		if binary.LittleEndian.Uint32(ehFrame[offset:]) == 0 {
			offset += 4
			continue
		}
		r := t.record(uint32(offset))
		if id := uint32(r.number(udata4)); id == 0 {
			t.cies = append(t.cies, readCIE(&r, uint32(offset)))
		} else if fde := t.readFDE(&r, uint32(offset), id); fde.Start < fde.End {
			fdes = append(fdes, fde)
		}
		if r.Err != nil {
			return nil, fmt.Errorf(".eh_frame record at offset %#x: %w", offset, r.Err)
		}
		t.addToRuns(uint32(offset), uint32(len(r.Data)))
		offset = len(r.Data)
	}
	t.index(fdes)
	return t, nil
}

func countRecords(section []byte) (n int) {
	for offset := 0; offset+4 <= len(section); n++ {
		offset += 4 + int(binary.LittleEndian.Uint32(section[offset:]))
	}
	return n
}

// record returns a reader that stands after a record's length and ends with
// the record. Its positions are offsets in the section.
func (t *Table) record(offset uint32) reader {
	r := t.image.readerAt(t.data, t.addr)
	r.Pos = int(offset) + 4
	if end := r.Pos + int(binary.LittleEndian.Uint32(t.data[offset:])); end <= len(t.data) {
		r.Data = t.data[:end]
	} else {
		r.Fail(wire.ErrTruncated)
	}
	return r
}

func (t *Table) addToRuns(start, end uint32) {
	if n := len(t.runs); n > 0 && t.runs[n-1].end == start {
		t.runs[n-1].end = end
		return
	}
	t.runs = append(t.runs, run{start, end, t.recordsSize()})
}

// recordsSize returns the size of the input's records without terminators.
func (t *Table) recordsSize() uint32 {
	if len(t.runs) == 0 {
		return 0
	}
	last := t.runs[len(t.runs)-1]
	return last.newStart + last.end - last.start
}

// findCIE returns the index of the CIE that the FDE at offset refers to. id is the distance back to it from the FDE's second word.
func (t *Table) findCIE(offset, id uint32) (int, bool) {
	want := offset + 4 - id
	i := sort.Search(len(t.cies), func(i int) bool { return t.cies[i].offset >= want })
	return i, i < len(t.cies) && t.cies[i].offset == want
}

func (t *Table) readFDE(r *reader, offset, id uint32) FDE {
	index, found := t.findCIE(offset, id)
	if !found {
		r.Fail(errors.New("FDE has no CIE"))
		return FDE{}
	}
	c := &t.cies[index]
	fde := FDE{Offset: offset, cie: uint32(index)}
	fde.Start = r.pointer(c.codeEncoding, 0)
	// Linkers leave a null start in the FDEs of discarded code.
	size := r.narrow(r.number(c.codeEncoding))
	if fde.Start != 0 {
		fde.End = r.after(fde.Start, uint64(size))
	}
	if c.augmented {
		size := r.narrow(r.ULEB())
		end := int64(r.Pos) + int64(size)
		if size > 0 && c.lsdaEncoding != omit {
			lsda := r.pointer(c.lsdaEncoding, 0)
			if c.personalityEncoding != omit {
				fde.LSDA = lsda
			}
		}
		r.endAugmentation(end)
	}
	fde.program = uint32(r.Pos)
	return fde
}

// index sorts the FDEs and prepares them for Overlapping.
func (t *Table) index(fdes []FDE) {
	if !slices.IsSortedFunc(fdes, func(a, b FDE) int { return cmp.Compare(a.Start, b.Start) }) {
		keys := make([]uint64, len(fdes))
		for i := range fdes {
			keys[i] = vaddr.SortKey(fdes[i].Start, uint32(i))
		}
		sorted := make([]FDE, len(fdes))
		for i, key := range vaddr.SortKeys(keys) {
			sorted[i] = fdes[uint32(key)]
		}
		fdes = sorted
	}
	var maxEnd vaddr.In
	for i := range fdes {
		maxEnd = max(maxEnd, fdes[i].End)
		fdes[i].maxEnd = maxEnd
	}
	t.FDEs = fdes
}

// Overlapping returns the FDEs that cover any address from start up to end. The caller must not change them.
func (t *Table) Overlapping(start, end vaddr.In) []FDE {
	if start >= end {
		return nil
	}
	first := sort.Search(len(t.FDEs), func(i int) bool { return t.FDEs[i].maxEnd > start })
	last, nested := first, false
	for ; last < len(t.FDEs) && t.FDEs[last].Start < end; last++ {
		nested = nested || t.FDEs[last].End <= start
	}
	found := t.FDEs[first:last:last]
	if nested {
		return slices.DeleteFunc(slices.Clone(found), func(fde FDE) bool { return fde.End <= start })
	}
	return found
}
