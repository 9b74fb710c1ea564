package profile

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

// Weighted is one input of Merge. Its counts are multiplied by Weight.
type Weighted struct {
	Functions []Function
	Weight    uint64
}

// Add returns a+b, or the largest count if that overflows.
func Add(a, b uint64) uint64 {
	sum, carry := bits.Add64(a, b, 0)
	return sum | -carry
}

// Scale returns count*weight, or the largest count if that overflows.
func Scale(count, weight uint64) uint64 {
	high, low := bits.Mul64(count, weight)
	if high != 0 {
		return math.MaxUint64
	}
	return low
}

// Merge adds up profiles, which it leaves unchanged, and sorts the result by
// name. Builds of one function whose graphs differ stay side by side under one
// name: only the binary to be optimized can say how their blocks correspond.
func Merge(inputs []Weighted) []Function {
	type part struct {
		*Function
		weight uint64
	}
	var parts []part
	for _, input := range inputs {
		for i := range input.Functions {
			parts = append(parts, part{&input.Functions[i], input.Weight})
		}
	}
	slices.SortStableFunc(parts, func(a, b part) int { return compareBuild(a.Function, b.Function) })

	var merged []Function
	for _, p := range parts {
		if len(merged) == 0 || compareBuild(&merged[len(merged)-1], p.Function) != 0 {
			merged = append(merged, withoutCounts(p.Function))
		}
		merged[len(merged)-1].add(p.Function, p.weight)
	}
	for i := range merged {
		merged[i].Compact()
	}
	return merged
}

// compareBuild returns 0 for functions whose counts can be added block by block.
func compareBuild(a, b *Function) int {
	if order := compareIdentity(a, b); order != 0 {
		return order
	}
	return slices.CompareFunc(a.Blocks, b.Blocks, func(x, y Block) int {
		return cmp.Or(cmp.Compare(x.Hash, y.Hash), cmp.Compare(x.LooseHash, y.LooseHash))
	})
}

func withoutCounts(f *Function) Function {
	empty := Function{
		Name: f.Name, Rank: f.Rank, File: f.File, FileRank: f.FileRank, Hash: f.Hash, LooseHash: f.LooseHash,
		Sampled: true, Blocks: slices.Clone(f.Blocks), Edges: slices.Clone(f.Edges),
	}
	for i := range empty.Blocks {
		empty.Blocks[i].Count = 0
	}
	for i := range empty.Edges {
		empty.Edges[i].Count = 0
	}
	return empty
}

func (f *Function) add(other *Function, weight uint64) {
	// What one exact run never reached is as cold as it was before the samples were added.
	f.Sampled = f.Sampled && other.Sampled
	f.Entries = Add(f.Entries, Scale(other.Entries, weight))
	for i, block := range other.Blocks {
		f.Blocks[i].Count = Add(f.Blocks[i].Count, Scale(block.Count, weight))
	}
	if slices.EqualFunc(f.Edges, other.Edges, func(a, b Edge) bool { return a.compare(b) == 0 }) {
		for i, edge := range other.Edges {
			f.Edges[i].Count = Add(f.Edges[i].Count, Scale(edge.Count, weight))
		}
	} else {
		f.Edges = sumRepeats(appendScaled(f.Edges, other.Edges, weight), Edge.compare)
	}
	f.Calls = appendScaled(f.Calls, other.Calls, weight)
	f.Accesses = appendScaled(f.Accesses, other.Accesses, weight)
	f.Records = appendScaled(f.Records, other.Records, weight)
	f.Lines = appendScaled(f.Lines, other.Lines, weight)
}

// Compact sorts the function's calls, accesses, records and lines, and adds up repeats.
func (f *Function) Compact() {
	f.Calls = sumRepeats(f.Calls, Call.compare)
	f.Accesses = sumRepeats(f.Accesses, Access.compare)
	f.Records = sumRepeats(f.Records, Record.compare)
	f.Lines = sumRepeats(f.Lines, Line.compare)
}

type counted[T any] interface {
	*T
	count() *uint64
}

func appendScaled[T any, P counted[T]](list, more []T, weight uint64) []T {
	list = append(list, more...)
	for i := len(list) - len(more); i < len(list); i++ {
		count := P(&list[i]).count()
		*count = Scale(*count, weight)
	}
	return list
}

func sumRepeats[T any, P counted[T]](list []T, compare func(a, b T) int) []T {
	slices.SortFunc(list, compare)
	kept := list[:0]
	for i := range list {
		if len(kept) == 0 || compare(kept[len(kept)-1], list[i]) != 0 {
			kept = append(kept, list[i])
			continue
		}
		sum := P(&kept[len(kept)-1]).count()
		*sum = Add(*sum, *P(&list[i]).count())
	}
	return kept
}

func (e *Edge) count() *uint64   { return &e.Count }
func (c *Call) count() *uint64   { return &c.Count }
func (a *Access) count() *uint64 { return &a.Count }
func (r *Record) count() *uint64 { return &r.Count }
func (l *Line) count() *uint64   { return &l.Count }

func (e Edge) compare(o Edge) int {
	return cmp.Or(cmp.Compare(e.From, o.From), cmp.Compare(e.To, o.To))
}

func (c Call) compare(o Call) int {
	if order := cmp.Or(cmp.Compare(c.Block, o.Block), cmp.Compare(c.Offset, o.Offset)); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(c.Callee, o.Callee), cmp.Compare(c.CalleeRank, o.CalleeRank))
}

func (a Access) compare(o Access) int {
	return cmp.Or(cmp.Compare(a.Offset, o.Offset), cmp.Compare(a.Symbol, o.Symbol),
		cmp.Compare(a.SymbolRank, o.SymbolRank), cmp.Compare(a.SymbolOffset, o.SymbolOffset))
}

func (r Record) compare(o Record) int {
	if order := cmp.Or(cmp.Compare(r.Kind, o.Kind), cmp.Compare(r.From, o.From), cmp.Compare(r.To, o.To)); order != 0 {
		return order
	}
	return cmp.Compare(r.Target, o.Target)
}

func (l Line) compare(o Line) int {
	return cmp.Or(cmp.Compare(l.Context, o.Context), cmp.Compare(l.Line, o.Line), cmp.Compare(l.Discriminator, o.Discriminator))
}
