package sframe

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// Code is the new code that a table is to describe.
type Code struct {
	Base vaddr.Base
	// Fragments are in address order, above all of the input.
	Fragments []addrmap.Fragment
	// Owns reports whether an input address lies in any part of the function with that entry.
	Owns func(entry, addr vaddr.In) bool
	// LongJumps are those of the address map.
	LongJumps []vaddr.InRange
}

// Write returns a section for a virtual address that describes the old code and the new.
// New code whose original has no rows gets none.
func (t *Table) Write(addr uint64, code Code) []byte {
	functions, rows := slices.Clone(t.functions), make([]byte, 0, len(t.rows))
	for i := range functions {
		functions[i].delayRows(&code)
		rows = t.appendRows(rows, &functions[i])
	}
	for i := range code.Fragments {
		for _, f := range t.describe(&code.Fragments[i], &code) {
			switch {
			case f.size > math.MaxUint16:
				f.info |= 2
			case f.size > math.MaxUint8:
				f.info |= 1
			}
			rows = t.appendRows(rows, &f)
			functions = append(functions, f)
		}
	}
	// A linker may have left the entry of a discarded function anywhere.
	sort.SliceStable(functions, func(i, j int) bool { return int64(functions[i].start) < int64(functions[j].start) })

	out, rowCount := slices.Clone(t.header), 0
	for i := range functions {
		out = t.appendEntry(out, addr, &functions[i])
		rowCount += len(functions[i].rows)
	}
	const flagsOffset, countsOffset = 3, 8
	out[flagsOffset] |= sorted
	for i, field := range []int{len(functions), rowCount, len(rows), 0, len(out) - len(t.header)} {
		binary.LittleEndian.PutUint32(out[countsOffset+4*i:], uint32(field))
	}
	return append(out, rows...)
}

// delayRows lets the rule at the start of a long forwarding jump in an old function hold up to the jump's end.
func (f *function) delayRows(code *Code) {
	start := func(i int) uint64 { return vaddr.Virtual(code.Base, code.LongJumps[i].Start) }
	i := sort.Search(len(code.LongJumps), func(i int) bool { return start(i) >= f.start })
	if i == len(code.LongJumps) || start(i)-f.start >= uint64(f.size) {
		return
	}
	rowAfter := func(offset uint32) int {
		return sort.Search(len(f.rows), func(n int) bool { return f.rows[n].offset > offset })
	}
	from := uint32(start(i) - f.start)
	to := from + code.LongJumps[i].Size()
	switch first, end := rowAfter(from), rowAfter(to); {
	case to >= f.size:
		f.rows = f.rows[:first]
	case first < end:
		f.rows = slices.Concat(f.rows[:first], []row{{to, f.rows[end-1].rule}}, f.rows[end:])
	}
}

// describe returns one entry for the fragment, or more if its origins have rows of different kinds or none.
func (t *Table) describe(fragment *addrmap.Fragment, code *Code) (runs []function) {
	for _, p := range fragment.Pieces {
		if p.New < fragment.Start {
			continue
		}
		for done := uint32(0); done < p.Size; {
			at, size := vaddr.Virtual(code.Base, vaddr.Add(p.New, done)), p.Size-done
			origin, rule, left := t.find(vaddr.Virtual(code.Base, vaddr.Add(p.Old, done)))
			if p.Kind == addrmap.Copy {
				size = uint32(min(uint64(size), left))
			}
			done += size
			var last *function
			if n := len(runs); n > 0 && runs[n-1].start+uint64(runs[n-1].size) == at {
				last = &runs[n-1]
			}
			// What follows a function's last instruction keeps that one's rule.
			if p.Kind == addrmap.Added && (rule == nil || !code.Owns(fragment.Function, p.Old)) {
				if last != nil {
					last.size += size
				}
				continue
			}
			if rule == nil {
				continue
			}
			kind := origin.attributes
			kind.info &^= offsetSizeMask
			if last == nil || last.attributes != kind || len(last.rows) == math.MaxUint16 {
				runs = append(runs, function{start: at, attributes: kind})
				last = &runs[len(runs)-1]
			}
			if len(last.rows) == 0 || !bytes.Equal(last.rows[len(last.rows)-1].rule, rule) {
				last.rows = append(last.rows, row{last.size, rule})
			}
			last.size += size
		}
	}
	return runs
}

// find returns the function and the rule at a virtual address, or a nil rule, and for how many bytes that answer holds.
func (t *Table) find(addr uint64) (f *function, rule []byte, size uint64) {
	i := sort.Search(len(t.functions), func(i int) bool { return t.functions[i].start > addr })
	size = math.MaxUint32
	if i < len(t.functions) {
		size = t.functions[i].start - addr
	}
	if i == 0 {
		return nil, nil, size
	}
	f = &t.functions[i-1]
	offset := addr - f.start
	if offset >= uint64(f.size) || f.info&repeating != 0 {
		return nil, nil, size
	}
	size = min(size, uint64(f.size)-offset)
	i = sort.Search(len(f.rows), func(i int) bool { return uint64(f.rows[i].offset) > offset })
	if i < len(f.rows) {
		size = min(size, uint64(f.rows[i].offset)-offset)
	}
	if i > 0 {
		rule = f.rows[i-1].rule
	}
	return f, rule, size
}

// appendRows encodes a function's rows, and notes in it where.
func (t *Table) appendRows(dst []byte, f *function) []byte {
	f.at = uint32(len(dst))
	if t.version == 3 {
		dst = append(wire.AppendFixed(dst, 2, uint64(len(f.rows))), f.info, f.info2, f.blockSize)
	}
	for _, r := range f.rows {
		dst = append(wire.AppendFixed(dst, 1<<(f.info&offsetSizeMask), uint64(r.offset)), r.rule...)
	}
	return dst
}

// appendEntry appends a function's entry in the index. dst starts at addr.
func (t *Table) appendEntry(dst []byte, addr uint64, f *function) []byte {
	if t.flags&startsFromField != 0 {
		addr += uint64(len(dst))
	}
	startSize := 4
	if t.version == 3 {
		startSize = 8
	}
	dst = wire.AppendFixed(dst, startSize, f.start-addr)
	dst = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(dst, f.size), f.at)
	if t.version < 3 {
		dst = append(binary.LittleEndian.AppendUint32(dst, uint32(len(f.rows))), f.info)
	}
	if t.version == 2 {
		dst = append(dst, f.blockSize, 0, 0)
	}
	return dst
}
