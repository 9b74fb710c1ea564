// Package addrmap says where each piece of moved code and data came from and went.
package addrmap

// Kind says how a piece was made.
type Kind uint8

const (
	// Copy is whole instructions copied as they were, but for their address
	// fields. Addresses inside it map by offset.
	Copy Kind = iota
	// Branch is one direct jump, encoded anew and perhaps inverted.
	Branch
	// Added is code that the input did not have: a jump in place of a
	// fall-through, a trap, padding or a probe. It has OldSize 0, and runs
	// in the machine state that the instruction at Old starts in. Old may
	// be the end of one of the function's ranges.
	Added
	// Inlined is a callee's code in place of one direct call or jump. All of it
	// unwinds and catches as that instruction does.
	Inlined
	// Aside is the less used rest of the Inlined piece with the same Old. It has OldSize 0.
	Aside
)

// Piece is a run of output bytes with one origin.
type Piece struct {
	Old, New      uint32
	OldSize, Size uint32
	Kind          Kind
}
