package profile

import (
	"encoding/binary"
	"math"
	"slices"
)

// reader decodes one function's body. After a fault it returns zeros.
type reader struct {
	profile *Profile
	data    []byte
	failed  bool
}

func (r *reader) fail() { r.data, r.failed = nil, true }

func (r *reader) number() uint64 {
	if len(r.data) > 0 && r.data[0] < 0x80 {
		v := r.data[0]
		r.data = r.data[1:]
		return uint64(v)
	}
	v, n := binary.Uvarint(r.data)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.data = r.data[n:]
	return v
}

func (r *reader) small() uint32 {
	v := r.number()
	if v > math.MaxUint32 {
		r.fail()
	}
	return uint32(v)
}

func (r *reader) delta(base uint32) uint32 {
	zigzag := r.small()
	return base + (zigzag>>1 ^ -(zigzag & 1))
}

func (r *reader) u32() uint32 {
	if len(r.data) < 4 {
		r.fail()
		return 0
	}
	v := binary.LittleEndian.Uint32(r.data)
	r.data = r.data[4:]
	return v
}

func (r *reader) below(v uint32, limit int) uint32 {
	if int(v) >= limit {
		r.fail()
	}
	return v
}

func (r *reader) string() string {
	text, ok := r.profile.string(r.small())
	if !ok {
		r.fail()
	}
	return text
}

// list reads a length and makes room for that many elements. Each takes three bytes
// or more in the file, which bounds what a false length can allocate.
func list[T any](r *reader, old []T) []T {
	n := r.number()
	if n > uint64(len(r.data)/3) {
		r.fail()
	}
	if n == 0 || r.failed {
		return old[:0]
	}
	return slices.Grow(old[:0], int(n))[:n]
}

func (r *reader) body(f *Function) {
	f.Blocks = list(r, f.Blocks)
	var end uint32
	for i := range f.Blocks {
		b := Block{Offset: r.delta(end), Size: r.small(), Hash: r.u32(), LooseHash: r.u32(), Count: r.number()}
		f.Blocks[i], end = b, b.Offset+b.Size
	}
	blocks := len(f.Blocks)
	f.Edges = list(r, f.Edges)
	var from uint32
	for i := range f.Edges {
		from = r.below(r.delta(from), blocks)
		f.Edges[i] = Edge{From: from, To: r.below(r.delta(from), blocks), Count: r.number()}
	}
	f.Calls = list(r, f.Calls)
	for i := range f.Calls {
		f.Calls[i] = Call{Block: r.below(r.small(), blocks), Offset: r.small(), Callee: r.string(), CalleeRank: r.small(), Count: r.number()}
	}
	f.Accesses = list(r, f.Accesses)
	for i := range f.Accesses {
		f.Accesses[i] = Access{Offset: r.small(), Symbol: r.string(), SymbolRank: r.small(), SymbolOffset: r.small(), Count: r.number()}
	}
	f.Records = list(r, f.Records)
	for i := range f.Records {
		kind := RecordKind(r.below(r.small(), int(recordKinds)))
		f.Records[i] = Record{Kind: kind, From: r.small(), To: r.small(), Target: r.string(), Count: r.number()}
	}
	f.Lines = list(r, f.Lines)
	for i := range f.Lines {
		f.Lines[i] = Line{Context: r.number(), Line: r.small(), Discriminator: r.small(), Count: r.number()}
	}
}
