package addrmap

import "github.com/postlink/postlink/engine/internal/base/vaddr"

// Inline is one copy of a callee in place of a call. It tells where the bytes of that call's Inlined and InlinedCold pieces come from.
type Inline struct {
	// Caller and Callee are the functions' entries in the input.
	Caller, Callee vaddr.In
	// Call is the instruction that the copy replaces.
	Call vaddr.InRange
	// Pieces are in output order, and start where the copy is entered. Their Old lies in the callee. A Branch is one of
	// its conditional jumps. Where the copy calls into the middle of the
	// callee, that has a frame of its own, so the call belongs to the caller alone and is in no piece.
	Pieces []Piece
	// Returns are the return addresses of those calls.
	Returns []vaddr.Out
	// Rets are the callee's return instructions that the copy has left out.
	Rets []Ret
}

// Ret is a return instruction of a callee.
type Ret struct {
	Addr vaddr.In
	// First and Last are the instructions that start and end the last straight code which all paths to it pass in the copy.
	First, Last vaddr.Out
}
