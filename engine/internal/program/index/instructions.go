package index

import (
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// This file has the small questions about instructions, so that most passes need not know the architecture.

// List decodes all parts of a function into listing, and reports whether it could.
func (x *Index) List(id FuncID, listing *amd64.Listing) bool {
	listing.Reset(x.File)
	for _, part := range x.Parts(id) {
		if !listing.Append(part.Addr, x.File.Offset(part.Addr), part.Size) {
			return false
		}
	}
	return true
}

// rangeListing decodes single ranges, and remembers the last.
type rangeListing struct {
	last    *Func
	listing amd64.Listing
}

// of returns the instructions of a range, up to the first bytes that are none.
func (l *rangeListing) of(x *Index, id FuncID) *amd64.Listing {
	if f := &x.Funcs[id]; f != l.last {
		l.last = f
		l.listing.Reset(x.File)
		l.listing.Append(f.Addr, x.File.Offset(f.Addr), f.Size)
	}
	return &l.listing
}

// isFiller reports whether code holds only what linkers and assemblers put between functions.
func isFiller(code []byte) bool { return amd64.IsFiller(code) }

// isAnchor reports whether the large code model takes addr only to work out where the GOT is.
func (x *Index) isAnchor(addr vaddr.In) bool { return amd64.IsAnchor(x.File, addr) }

// mayFault reports whether the instruction at addr can raise a signal.
func (b *builder) mayFault(addr vaddr.In) bool { return amd64.StartMayFault(b.File.At(addr)) }
