package addrmap

import "github.com/postlink/postlink/engine/internal/base/vaddr"

// Kind says how a piece was made. Its values are stored in the note.
type Kind uint8

const (
	// Copy is whole instructions that are copied unchanged, except for the addresses
	// that they hold. The byte at New+n comes from Old+n.
	Copy Kind = iota
	// Branch is one direct jump that was encoded again. It may have another size, and the opposite condition.
	Branch
	// Added is code that the input did not have: a jump in place of a fall-through, a trap, padding or a probe.
	// OldSize is 0. Old is the input instruction that would run next, so an unwinder can use that
	// instruction's rules. If the piece follows a function's last instruction, Old is the address after that.
	Added
	// Inlined is a callee's code in place of the direct call or jump at Old. All of it
	// has that instruction's unwind rules and exception handler.
	Inlined
	// InlinedCold is the rarely run blocks of an inlined callee, which are placed away from the
	// rest. It has the same Old as its Inlined piece, and OldSize is 0.
	InlinedCold
	// TailCall is a callee's jump to another function, which has become a call. Only an Inline has such pieces.
	TailCall
)

// Piece is a run of output bytes with one origin.
type Piece struct {
	// Old is where it comes from, and New where it is.
	Old vaddr.In
	New vaddr.Out
	// OldSize is the number of input bytes that it replaces, and Size its own.
	OldSize, Size uint32
	Kind          Kind
}

// OldEnd returns the address after the input bytes that the piece replaces.
func (p Piece) OldEnd() vaddr.In { return vaddr.Add(p.Old, p.OldSize) }

// NewEnd returns the address after the piece.
func (p Piece) NewEnd() vaddr.Out { return vaddr.Add(p.New, p.Size) }

// LocalPiece is a Piece whose place is counted from the start of its fragment, which may have no address yet.
type LocalPiece struct {
	Old           vaddr.In
	Offset        vaddr.Offset
	OldSize, Size uint32
	Kind          Kind
}

// At returns the piece as it is in a fragment that starts at an address.
func (p LocalPiece) At(start vaddr.Out) Piece {
	return Piece{Old: p.Old, New: vaddr.At(start, p.Offset), OldSize: p.OldSize, Size: p.Size, Kind: p.Kind}
}

// Local undoes LocalPiece.At.
func (p Piece) Local(start vaddr.Out) LocalPiece {
	return LocalPiece{Old: p.Old, Offset: vaddr.OffsetFrom(start, p.New), OldSize: p.OldSize, Size: p.Size, Kind: p.Kind}
}
