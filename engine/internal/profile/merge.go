package profile

import (
	"cmp"
	"maps"
	"math"
	"math/bits"
	"slices"
	"strings"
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

// Merge returns the Sum of profiles.
func Merge(inputs []Weighted) []Function {
	var sum Sum
	for _, input := range inputs {
		sum.Add(input.Functions, input.Weight)
	}
	return sum.Functions()
}

// Sum adds up profiles one at a time, in memory that grows only with the result. Builds of one
// function whose graphs differ stay side by side under one name: only the binary to be
// optimized can say how their blocks correspond. The zero value is ready to use.
type Sum struct {
	builds map[identity][]*Function
	// texts has a copy of each string, because an input's strings point into its file, which may be unmapped.
	texts map[string]string
}

type identity struct {
	name, file      string
	rank, fileRank  uint32
	hash, looseHash uint64
}

// Add adds a profile with its counts multiplied by weight. The sum keeps no reference to it.
func (s *Sum) Add(functions []Function, weight uint64) {
	if s.builds == nil {
		s.builds, s.texts = make(map[identity][]*Function, len(functions)), make(map[string]string, len(functions))
	}
	for i := range functions {
		f := &functions[i]
		total := s.buildOf(f)
		total.add(f, weight)
		for i := len(total.Calls) - len(f.Calls); i < len(total.Calls); i++ {
			s.own(&total.Calls[i].Callee)
		}
		for i := len(total.Accesses) - len(f.Accesses); i < len(total.Accesses); i++ {
			s.own(&total.Accesses[i].Symbol)
		}
		for i := len(total.Records) - len(f.Records); i < len(total.Records); i++ {
			s.own(&total.Records[i].Target)
		}
	}
}

func (s *Sum) buildOf(f *Function) *Function {
	key := identity{f.Name, f.File, f.Rank, f.FileRank, f.Hash, f.LooseHash}
	builds := s.builds[key]
	if i := slices.IndexFunc(builds, func(build *Function) bool { return compareBuild(build, f) == 0 }); i >= 0 {
		return builds[i]
	}
	s.own(&key.name)
	s.own(&key.file)
	build := withoutCounts(f)
	build.Name, build.File = key.name, key.file
	s.builds[key] = append(builds, &build)
	return &build
}

// own makes text the sum's copy of it.
func (s *Sum) own(text *string) {
	owned, ok := s.texts[*text]
	if !ok {
		owned = strings.Clone(*text)
		s.texts[owned] = owned
	}
	*text = owned
}

// Functions returns the sum, sorted by name. Nothing may be added afterwards.
func (s *Sum) Functions() []Function {
	var functions []Function
	for _, build := range slices.SortedFunc(slices.Values(slices.Concat(slices.Collect(maps.Values(s.builds))...)), compareBuild) {
		build.Compact()
		functions = append(functions, *build)
	}
	return functions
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
	// The sum counts as sampled only if all inputs are: an exact run still shows which blocks are cold.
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
	f.Calls = appendScaled(makeRoom(f.Calls, len(other.Calls), Call.compare), other.Calls, weight)
	f.Accesses = appendScaled(makeRoom(f.Accesses, len(other.Accesses), Access.compare), other.Accesses, weight)
	f.Records = appendScaled(makeRoom(f.Records, len(other.Records), Record.compare), other.Records, weight)
	f.Lines = appendScaled(makeRoom(f.Lines, len(other.Lines), Line.compare), other.Lines, weight)
}

// AddRecord adds a record, in no particular order.
func (f *Function) AddRecord(r Record) { f.Records = append(makeRoom(f.Records, 1, Record.compare), r) }

// AddLine adds a line, in no particular order.
func (f *Function) AddLine(l Line) { f.Lines = append(makeRoom(f.Lines, 1, Line.compare), l) }

// makeRoom makes room for more elements. If the list is full it first adds up its repeats, so that memory
// grows only with the distinct elements. It then doubles the room, so that it does not sort often.
func makeRoom[T any, P counted[T]](list []T, more int, compare func(a, b T) int) []T {
	if len(list)+more <= cap(list) {
		return list
	}
	list = sumRepeats[T, P](list, compare)
	return slices.Grow(list, len(list)+more)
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
