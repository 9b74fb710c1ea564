// Package addrmap records where moved code and data came from.
//
// Moving code makes every table that mentions an address wrong: symbols, unwind rules, debug
// information, Go's function table. All of them are updated from one [Map], so they agree with each other.
// The output carries the map in a note, through which the verifier and later profiles find their way back to the input.
//
// A moved function is one or more fragments, and a fragment is a row of pieces:
//
//	input    f:      [ A ][ je ][ B, rarely run ][ C ]
//
//	output   f:      [ A: Copy ][ jne: Branch ][ C: Copy ]
//	         f.cold: [ B: Copy ][ jmp C: Added ]
//
// Like all addresses in the engine, those in a map count from the image's [vaddr.Base].
package addrmap

import (
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Map is the address map of a rewrite, exact to the instruction.
type Map struct {
	// Fragments are in output order. A function's first one starts with its entry.
	Fragments []Fragment
	// Kept is the code of moved functions that still runs at its old address, in address order. The new code
	// jumps to it, and it jumps back. The rest of an old body runs only if a reference was missed.
	Kept []vaddr.InRange
	// Doubled are the old bodies that still run whole beside their new code, in address order. Some
	// callers can't be redirected from such a function, and no jump fits at its entry.
	Doubled []vaddr.InRange
	// Inlines are the inlined copies of functions, in the order of their entries. The note does not store them.
	Inlines []Inline
	// Tables are the copied jump tables, whose originals stay in use by the old code.
	// Data are the moved objects. Both are in output order.
	Tables, Data []Move
	// Overwrites let a reader restore the input's code from the output. A profile
	// that was recorded on the output needs that code for its hashes.
	Overwrites []Overwrite
	// Instrumented is set for a binary that counts, and not for an optimized one.
	Instrumented bool
}

// Fragment is a run of output code that belongs to one function.
type Fragment struct {
	// Function is the entry of that function in the input.
	Function vaddr.In
	Start    vaddr.Out
	Size     uint32
	// Pieces are in output order, with no gaps. They begin before Start if the function
	// has bytes in front of its entry that must stay with it.
	Pieces []Piece
}

// End returns the address after the fragment.
func (f *Fragment) End() vaddr.Out { return vaddr.Add(f.Start, f.Size) }

// Overwrite is the input code that a jump to the function's new entry replaced.
type Overwrite struct {
	Addr  vaddr.In
	Bytes []byte
}

// Range returns the bytes' place.
func (o Overwrite) Range() vaddr.InRange { return vaddr.Sized(o.Addr, uint32(len(o.Bytes))) }

// LongJumps returns the forwarding jumps that are several instructions, where all have one size. The unwind
// rules at the start of such a jump hold for the rest of it.
func (m *Map) LongJumps(instAlign uint32) (jumps []vaddr.InRange) {
	for _, o := range m.Overwrites {
		if instAlign > 1 && o.Range().Size() > instAlign {
			jumps = append(jumps, o.Range())
		}
	}
	return jumps
}

// Back returns the input address that the moved code at addr stands for. It reports false if there is no moved code at addr.
func (m *Map) Back(addr vaddr.Out) (vaddr.In, bool) {
	i := sort.Search(len(m.Fragments), func(i int) bool { return m.Fragments[i].End() > addr })
	if i == len(m.Fragments) {
		return 0, false
	}
	pieces := m.Fragments[i].Pieces
	i = sort.Search(len(pieces), func(i int) bool { return pieces[i].NewEnd() > addr })
	if i == len(pieces) || pieces[i].New > addr {
		return 0, false
	}
	p := &pieces[i]
	if p.Kind == Copy {
		return vaddr.At(p.Old, vaddr.OffsetFrom(p.New, addr)), true
	}
	return p.Old, true
}
