package addrmap

import "sort"

// Fragment is a run of output code that belongs to one function.
type Fragment struct {
	// Function is the entry of that function in the input.
	Function    uint32
	Start, Size uint32
	// Pieces are in output order. They cover the fragment, and before it
	// any bytes that were kept in front of the function's entry.
	Pieces []Piece
}

// Move is a run of data with a new place. A jump table is a copy, and its original stays in use.
type Move struct {
	Old, New, Size uint32
}

// Overwrite is input code that a forwarding jump replaced.
type Overwrite struct {
	Addr  uint32
	Bytes []byte
}

// Map is the two-way address map of a rewrite, exact to the instruction.
type Map struct {
	// Fragments are in output order. A function's first one starts with its entry.
	Fragments []Fragment
	// Tables are the copied jump tables and Data the moved objects, each in output order.
	Tables, Data []Move
	// Overwrites let a profile of the output be given the input's hashes.
	Overwrites []Overwrite
	// Instrumented tells a binary that counts from an optimized one.
	Instrumented bool
}

// Back returns the input address that the moved code at addr stands for.
func (m *Map) Back(addr uint32) (uint32, bool) {
	i := sort.Search(len(m.Fragments), func(i int) bool { return m.Fragments[i].Start+m.Fragments[i].Size > addr })
	if i == len(m.Fragments) {
		return 0, false
	}
	pieces := m.Fragments[i].Pieces
	i = sort.Search(len(pieces), func(i int) bool { return pieces[i].New+pieces[i].Size > addr })
	if i == len(pieces) || pieces[i].New > addr {
		return 0, false
	}
	if p := pieces[i]; p.Kind == Copy {
		return p.Old + addr - p.New, true
	}
	return pieces[i].Old, true
}
