package profile

import (
	"math"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// bodyReader decodes the six lists of one function.
type bodyReader struct {
	wire.Reader
	profile *Profile
}

// small reads a number that must fit in 32 bits.
func (r *bodyReader) small() uint32 {
	v := r.Uvarint()
	if v > math.MaxUint32 {
		r.Fail(wire.ErrRange)
	}
	return uint32(v)
}

func (r *bodyReader) offset() vaddr.Offset { return vaddr.Offset(r.small()) }

// delta reads a number that is stored as its signed distance from base.
func (r *bodyReader) delta(base uint32) uint32 {
	zigzag := r.small()
	return base + (zigzag>>1 ^ -(zigzag & 1))
}

// below returns v, which must be less than limit.
func (r *bodyReader) below(v uint32, limit int) uint32 {
	if int(v) >= limit {
		r.Fail(wire.ErrRange)
	}
	return v
}

func (r *bodyReader) string() string {
	text, ok := r.profile.string(r.small())
	if !ok {
		r.Fail(wire.ErrRange)
	}
	return text
}

// list reads a length and returns a slice of that length, in the memory of old if that is enough.
func list[T any](r *bodyReader, old []T) []T {
	const smallestElement = 3
	n := r.CheckCount(r.Uvarint(), smallestElement)
	return slices.Grow(old[:0], n)[:n]
}

func (r *bodyReader) body(f *Function) {
	f.Blocks = list(r, f.Blocks)
	var end uint32
	for i := range f.Blocks {
		b := Block{Offset: vaddr.Offset(r.delta(end)), Size: r.small(), Hash: r.U32(), LooseHash: r.U32(), Count: r.Uvarint()}
		f.Blocks[i], end = b, uint32(b.Offset)+b.Size
	}
	blocks := len(f.Blocks)
	f.Edges = list(r, f.Edges)
	var from uint32
	for i := range f.Edges {
		from = r.below(r.delta(from), blocks)
		f.Edges[i] = Edge{From: from, To: r.below(r.delta(from), blocks), Count: r.Uvarint()}
	}
	f.Calls = list(r, f.Calls)
	for i := range f.Calls {
		f.Calls[i] = Call{Block: r.below(r.small(), blocks), Offset: r.offset(), Callee: r.string(), CalleeRank: r.small(), Count: r.Uvarint()}
	}
	f.Accesses = list(r, f.Accesses)
	for i := range f.Accesses {
		f.Accesses[i] = Access{Offset: r.offset(), Symbol: r.string(), SymbolRank: r.small(), SymbolOffset: r.small(), Count: r.Uvarint()}
	}
	f.Records = list(r, f.Records)
	for i := range f.Records {
		kind := RecordKind(r.below(r.small(), int(recordKinds)))
		f.Records[i] = Record{Kind: kind, From: r.offset(), To: r.offset(), Target: r.string(), Count: r.Uvarint()}
	}
	f.Lines = list(r, f.Lines)
	for i := range f.Lines {
		f.Lines[i] = Line{Context: r.Uvarint(), Line: r.small(), Discriminator: r.small(), Count: r.Uvarint()}
	}
}
