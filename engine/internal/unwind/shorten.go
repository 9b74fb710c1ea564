package unwind

import (
	"encoding/binary"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Field is the new value for the four bytes at Addr in an FDE.
type Field struct {
	Addr  vaddr.In
	Value uint32
}

// clone returns a table whose FDEs and bytes may be changed.
func (t *Table) clone() *Table {
	c := &Table{FDEs: slices.Clone(t.FDEs), image: t.image, data: slices.Clone(t.data), addr: t.addr, cies: t.cies, runs: t.runs}
	c.scratch.New = t.scratch.New
	return c
}

// Shortened returns a table in which the FDE that covers each of the addresses ends there, so that
// other code with an FDE of its own can be put at that address. The input's .eh_frame may stay in
// the output and then needs the same change, so Shortened also returns the fields to overwrite there, in order.
func (t *Table) Shortened(ends []vaddr.In) (*Table, []Field) {
	if len(ends) == 0 {
		return t, nil
	}
	short := t.clone()
	var fields []Field
	for _, end := range ends {
		i := sort.Search(len(short.FDEs), func(i int) bool { return short.FDEs[i].Start >= end }) - 1
		if i < 0 || short.FDEs[i].End <= end {
			continue
		}
		fde := &short.FDEs[i]
		width := t.cies[fde.cie].codeEncoding.size()
		if width < 4 {
			continue
		}
		const lengthAndCIE = 8
		offset, size := fde.Offset+lengthAndCIE+uint32(width), vaddr.Distance(fde.Start, end)
		fde.End = end
		binary.LittleEndian.PutUint32(short.data[offset:], size)
		fields = append(fields, Field{vaddr.Add(t.addr, offset), size})
	}
	return short, fields
}

// DropInside forgets, for reading, the FDEs that were added for the later instructions of some jumps, which are in address order.
func (t *Table) DropInside(jumps []vaddr.InRange) {
	t.FDEs = slices.DeleteFunc(t.FDEs, func(fde FDE) bool {
		i := firstAbove(jumps, fde.Start)
		return i < len(jumps) && jumps[i].Start < fde.Start && fde.End <= jumps[i].End
	})
}

// Lengthen undoes the shortening for reading: the FDE that covers addr then goes on up to end, unless another starts before that.
func (t *Table) Lengthen(addr, end vaddr.In) {
	i := sort.Search(len(t.FDEs), func(i int) bool { return t.FDEs[i].Start >= end }) - 1
	if i >= 0 && t.FDEs[i].Start <= addr && addr < t.FDEs[i].End {
		fde := &t.FDEs[i]
		fde.End, fde.maxEnd = max(fde.End, end), max(fde.maxEnd, end)
	}
}
