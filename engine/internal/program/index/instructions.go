package index

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// NewDecoder returns a decoder for the binary.
func (x *Index) NewDecoder() arch.Decoder { return x.Arch.NewDecoder(x.File) }

// List decodes all parts of a function, and reports whether it could.
func (x *Index) List(id FuncID, d arch.Decoder) bool {
	d.Reset()
	for _, part := range x.Parts(id) {
		if !d.Append(part.Range()) {
			return false
		}
	}
	return true
}

// CallsIndirectly reports whether any part of a function has an indirect call.
func (x *Index) CallsIndirectly(id FuncID) bool {
	for _, part := range x.Parts(id) {
		if part.Has(callsIndirectly) {
			return true
		}
	}
	return false
}

// rangeListing decodes single ranges, and remembers the last.
type rangeListing struct {
	last    *Func
	decoder arch.Decoder
}

// of returns a decoder with the instructions of a range, up to the first bytes that are none.
func (l *rangeListing) of(x *Index, id FuncID) arch.Decoder {
	if l.decoder == nil {
		l.decoder = x.NewDecoder()
	}
	if f := &x.Funcs[id]; f != l.last {
		l.last = f
		l.decoder.Reset()
		l.decoder.Append(f.Range())
	}
	return l.decoder
}

// isAnchor reports whether the code takes addr for a purpose that the old address still serves.
func (x *Index) isAnchor(addr vaddr.In) bool { return x.Arch.IsAnchor(x.File, addr) }

// mayFault reports whether the instruction at addr can raise a signal.
func (b *builder) mayFault(addr vaddr.In) bool { return b.Arch.StartMayFault(b.File.At(addr)) }
