// Package asm turns a plan into machine code that has no address yet.
//
// Where a function goes depends on the sizes of all functions, and its size depends on which of its jumps
// are short. This package breaks that circle as an object file does. Each fragment is assembled on its own
// from offset 0: a jump inside it is short if it reaches, and any jump out of it is near. Every field that needs
// an address is listed as a fixup, for rewrite/link to fill in.
//
// A function goes through three steps: its nodes become a flat list of slots (slots.go), each slot gets its
// closing jumps and its offset (jumps.go), and the bytes are written (encode.go). Only jumps are encoded
// anew. All other instructions are copied from the input.
package asm

import (
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// Code is an assembled function.
type Code struct {
	Func index.FuncID
	// Fragments are those of the plan. The first starts with the entry.
	Fragments []Fragment
	// DirectEntry is where the new code calls the function, and TwinEntry where twins do. The zero value is the usual entry.
	DirectEntry, TwinEntry Position
	// Forwarding is the room at the old entry for a jump to the new one.
	Forwarding cfg.Forwarding
	// RelayUnwind holds the unwind rules for a relay, if that room is enough only for a short jump (see link.Options), or for a far jump there.
	RelayUnwind *unwind.Description
	*Extras
}

// Extras is what most functions lack. Those share one empty value, which must not be changed.
type Extras struct {
	// Tables are the function's jump tables. The new code gets copies, since the old code must stay runnable.
	Tables []Table
	// Labels, Pads and Resumed are the blocks that are entered by address from elsewhere: by a computed goto,
	// by an exception, and by an inlined copy of the function. Each list is sorted by old address.
	Labels, Pads, Resumed []Symbol
	// Kept is the code that goes on running in the old body. Rejoins are the fields of its jumps to the new code, with their targets.
	Kept    []vaddr.InRange
	Rejoins []Symbol
	// Inlines are the copies of other functions in this one.
	Inlines []Inline
}

var noExtras Extras

// stored returns a lasting copy.
func (e *Extras) stored() *Extras {
	if len(e.Tables)+len(e.Labels)+len(e.Pads)+len(e.Resumed)+len(e.Kept)+len(e.Rejoins)+len(e.Inlines) == 0 {
		return &noExtras
	}
	return new(*e)
}

// Fragment is one contiguous run of a function's new code.
type Fragment struct {
	Code *Code
	// Number is the fragment's position in Code.Fragments.
	Number int32
	Align  uint32
	// IsTwin says that the fragment belongs to the function's twin.
	IsTwin bool
	// PrefixSize bytes must stand right before the fragment. They are those before the function's old entry, such as a type hash.
	PrefixSize uint8
	Bytes      []byte
	// Pieces say where each of the bytes came from.
	Pieces []addrmap.LocalPiece
	Unwind unwind.Description
	// HotRuns are the bytes that have some heat, in order.
	HotRuns []HotRun
	Fixups  Fixups
}

// HotRun is bytes of a fragment that have one plan.Node.Heat.
type HotRun struct {
	Start, End vaddr.Offset
	Heat       uint8
}

// Size returns the number of bytes, without the prefix.
func (f *Fragment) Size() uint32 { return uint32(len(f.Bytes)) }

// IsEntry reports whether the fragment starts with its function's entry.
func (f *Fragment) IsEntry() bool { return f.Number == 0 }

// MostTableBytes bounds the size of the function's jump tables, with their padding. They all count for its entry's fragment.
func (f *Fragment) MostTableBytes() (size uint64) {
	for i := 0; f.IsEntry() && i < len(f.Code.Tables); i++ {
		t := &f.Code.Tables[i]
		size += uint64(t.CopiedEntrySize()) * uint64(len(t.Cases)+1)
	}
	return size
}

// Position is a place in a function's new code.
type Position struct {
	Fragment int32
	Offset   vaddr.Offset
}

// Symbol says where the code of an old address is now.
type Symbol struct {
	Old vaddr.In
	New Position
}

// Inline is an addrmap.Inline with no address yet.
type Inline struct {
	Callee  index.FuncID
	Call    vaddr.InRange
	Pieces  []InlinePiece
	Returns []Position
	Rets    []Ret
}

// Ret is an addrmap.Ret with no address yet.
type Ret struct {
	Addr        vaddr.In
	First, Last Position
}

// InlinePiece is a piece of an inlined copy, in one of the caller's fragments.
type InlinePiece struct {
	Fragment int32
	addrmap.LocalPiece
}

// Table is a jump table with its new targets.
type Table struct {
	index.Table
	Cases []Case
	// IsTwin says that it is the twin's own copy.
	IsTwin bool
}

// Case is an entry of a jump table. It leads to New, or if it Leaves the new code, to whatever was at Exit.
type Case struct {
	New    Position
	Exit   vaddr.In
	Leaves bool
}
