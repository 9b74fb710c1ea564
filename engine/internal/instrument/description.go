package instrument

import (
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
)

// The description in a counter file says what each counter stands for. Numbers
// are varints, and hashes are fixed in width.
//
//	description: version, hash version, n, n × function
//	function:    address in the instrumented image, name, rank, file, file rank,
//	             hash, loose hash, counters, sites, graph as a string
//	graph:       n, n × (size, hash, loose hash),
//	             n, n × (source - last source, (target - source) × 4 + arcCounted + arcIsEdge),
//	             n, n × (block - last block, offset, callee + 2 | indirectCall | unrecordedCall, arc + 1)
//
// A source or target of -1 is the outside. Counters and sites follow the order of the arcs and calls.
const descriptionVersion = 1

const (
	arcCounted = 1 << iota
	arcIsEdge
)

const (
	indirectCall = iota
	unrecordedCall
	firstCallee
)

func appendNumber[T ~int | ~int32 | ~uint32](out []byte, n T) []byte {
	return binary.AppendUvarint(out, uint64(n))
}

func appendString[T string | []byte](out []byte, text T) []byte {
	return append(appendNumber(out, len(text)), text...)
}

func (p *planner) describe() []byte {
	g := p.graph
	out := appendNumber(p.buffer[:0], len(g.Blocks))
	for _, block := range p.builder.ProfileBlocks() {
		out = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(appendNumber(out, block.Size), block.Hash), block.LooseHash)
	}
	out = appendNumber(out, len(p.arcs))
	last := cfg.BlockID(0)
	for _, a := range p.arcs {
		head := int64(a.to-a.from) << 2
		if a.counted {
			head |= arcCounted
		}
		if a.edge >= 0 {
			head |= arcIsEdge
		}
		out, last = binary.AppendVarint(binary.AppendVarint(out, int64(a.from-last)), head), a.from
	}
	out, last = appendNumber(out, len(g.Calls)), 0
	for i, call := range g.Calls {
		callee := call.Callee + firstCallee
		if p.hasSite[i] {
			callee = indirectCall
		}
		out, last = appendNumber(appendNumber(out, call.Block-last), call.Addr-g.Blocks[call.Block].Addr), call.Block
		out = appendNumber(appendNumber(out, callee), call.Edge+1)
	}
	p.buffer = out
	return slices.Clone(out)
}

// Description returns the counter file's description. The code must have been placed.
func (p *Program) Description(linker *emit.Linker) []byte {
	x, size := p.index, len(p.index.File.Symbols.Strings)
	for _, f := range p.functions {
		size += len(f.description) + 64
	}
	out := appendNumber(appendNumber(appendNumber(make([]byte, 0, size), descriptionVersion), profile.HashVersion), len(p.functions))
	for i, f := range p.functions {
		id := index.FuncID(i)
		var known profile.Function
		if x.NameOf(id) != nil && x.Funcs[id].Parent == index.None {
			known = cfg.Identify(x, id)
		}
		out = appendNumber(out, linker.Resolve(&index.Ref{Target: x.Funcs[id].Addr, Func: id, Use: index.Address}))
		out = appendNumber(appendString(appendNumber(appendString(out, known.Name), known.Rank), known.File), known.FileRank)
		out = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(out, known.Hash), known.LooseHash)
		out = appendString(appendNumber(appendNumber(out, f.counters), f.sites), f.description)
	}
	return out
}

// reader reads a description. After the first fault it returns zeros.
type reader struct {
	data []byte
	bad  bool
}

func (r *reader) check(ok bool) bool {
	if !ok {
		r.bad, r.data = true, nil
	}
	return ok
}

// below reads a number that must be less than limit.
func (r *reader) below(limit int) int {
	value, n := binary.Uvarint(r.data)
	if !r.check(n > 0 && value < uint64(limit)) {
		return 0
	}
	r.data = r.data[n:]
	return int(value)
}

func (r *reader) number() uint32 { return uint32(r.below(1 << 32)) }

// count reads the length of a list whose items take a byte or more.
func (r *reader) count() int { return r.below(len(r.data)) }

func (r *reader) signed() int {
	zigzag := r.below(1 << 40)
	return zigzag>>1 ^ -(zigzag & 1)
}

func (r *reader) bytes() []byte {
	n := r.count()
	if !r.check(n <= len(r.data)) {
		return nil
	}
	data := r.data[:n]
	r.data = r.data[n:]
	return data
}

func (r *reader) hash() uint64 {
	if !r.check(len(r.data) >= 8) {
		return 0
	}
	hash := binary.LittleEndian.Uint64(r.data)
	r.data = r.data[8:]
	return hash
}
