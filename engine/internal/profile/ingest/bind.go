// Package ingest lays imported counts, which go by offset, address or source
// line, over a binary's graphs. That gives them the hashes by which they
// outlive the build.
package ingest

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Fit says what became of the imported counts.
type Fit struct {
	// Placed were found a place in the binary. Rough belong to a function whose
	// code they do not fit, and say only how hot it is. Absent name no function.
	Placed, Rough, Absent float64
	// Guessed sums the entries and block counts that were made up for each rough function.
	Guessed map[index.FuncID]uint64
}

// Total is the sum of the imported counts.
func (f Fit) Total() float64 { return f.Placed + f.Rough + f.Absent }

// piece is an unbound function with the range that its name means.
type piece struct {
	*profile.Function
	part index.FuncID
}

// Bind returns functions with the unbound ones bound to program. Those that it lacks,
// or has no graph for, stay as they are. names is their name table, or nil.
func Bind(program *cfg.Input, functions []profile.Function, names nametable.Table, workers parallel.Workers) ([]profile.Function, Fit) {
	x := program.Index
	resolver := newResolver(x, functions, names)
	var kept []profile.Function
	var pieces []piece
	fit := Fit{Guessed: map[index.FuncID]uint64{}}
	for i := range functions {
		f := &functions[i]
		if f.Bound() {
			kept = append(kept, *f)
		} else if part := resolver.find(f.Spelled()); part != index.None {
			pieces = append(pieces, piece{f, part})
		} else {
			kept, fit.Absent = append(kept, *f), fit.Absent+Weight(f)
		}
	}
	slices.SortStableFunc(pieces, func(a, b piece) int { return cmp.Compare(x.Owner(a.part), x.Owner(b.part)) })
	var groups [][]piece
	for start, end := 0, 1; start < len(pieces); end++ {
		if end == len(pieces) || x.Owner(pieces[end].part) != x.Owner(pieces[start].part) {
			groups, start = append(groups, pieces[start:end]), end
		}
	}

	sources := readSources(x, pieces)
	hasStacks := slices.ContainsFunc(pieces, func(p piece) bool { return slices.ContainsFunc(p.Records, isCallOnStack) })
	builders := program.Builders(workers)
	bound, placed := make([]profile.Function, len(groups)), make([]bool, len(groups))
	workers.Each(len(groups), func(worker, i int) {
		builder := &builders[worker]
		if graph, _ := builder.Borrow(x.Owner(groups[i][0].part)); graph != nil {
			b := binder{Builder: builder, graph: graph, resolver: resolver, sources: sources, hasStacks: hasStacks}
			bound[i], placed[i] = b.function(groups[i])
		}
	})
	for i, group := range groups {
		if bound[i].Bound() {
			kept = append(kept, bound[i])
		}
		if !placed[i] {
			fit.Guessed[x.Owner(group[0].part)] = bound[i].Total()
		}
		for _, p := range group {
			if !bound[i].Bound() {
				kept = append(kept, *p.Function)
			}
			if placed[i] || !bound[i].Bound() {
				fit.Placed += Weight(p.Function)
			} else {
				fit.Rough += Weight(p.Function)
			}
		}
	}
	return kept, fit
}

// Weight is roughly the number of instructions that an unbound function ran.
func Weight(f *profile.Function) float64 {
	weight := float64(f.Entries)
	for _, r := range f.Records {
		switch r.Kind {
		case profile.Sample:
			weight += float64(r.Count) * instructionsPerSample
		case profile.Heat:
			weight += float64(r.Count)
		case profile.Branch, profile.Exit:
			weight += float64(r.Count) * instructionsPerBranch
		}
	}
	return weight
}

const (
	// instructionsPerSample gives estimates from few samples room to differ as whole numbers.
	instructionsPerSample = 1 << 12
	instructionsPerBranch = 4
)

// binder binds one function.
type binder struct {
	*cfg.Builder
	graph    *cfg.Graph
	resolver *resolver
	sources  sources
	// hasStacks says that the profile's samples have their callers.
	hasStacks bool
}

// function returns the bound function, and whether the records fit its code.
func (b *binder) function(pieces []piece) (profile.Function, bool) {
	counts, fits := b.fromBranches(pieces)
	guessed, samplesFit := b.fromSamples(pieces, counts == nil)
	switch {
	case guessed == nil && counts == nil:
		return profile.Function{}, fits
	case counts == nil:
		counts = guessed
	case guessed != nil:
		add(counts, guessed)
	}
	counts.Indirect = append(counts.Indirect, b.unplacedCalls(pieces, counts, counts == guessed)...)
	f := b.Record(counts)
	for _, p := range pieces {
		for _, access := range p.Accesses {
			access.Offset += b.offsetOf(p.part)
			f.Accesses = append(f.Accesses, access)
		}
	}
	f.Compact()
	return f, fits && samplesFit
}

func add(counts, more *cfg.Counts) {
	counts.Entries = profile.Add(counts.Entries, more.Entries)
	for i, count := range more.Blocks {
		counts.Blocks[i] = profile.Add(counts.Blocks[i], count)
	}
	for i, count := range more.Edges {
		counts.Edges[i] = profile.Add(counts.Edges[i], count)
	}
}

func (b *binder) newCounts() *cfg.Counts {
	return &cfg.Counts{Blocks: make([]uint64, len(b.graph.Blocks)), Edges: make([]uint64, len(b.graph.Edges))}
}

// offsetOf is where a part starts when the function's parts are laid end to end.
func (b *binder) offsetOf(part index.FuncID) (offset uint32) {
	for id, f := range b.Index.Parts(b.graph.Func) {
		if id == part {
			break
		}
		offset += f.Size
	}
	return offset
}

// address is where an offset in a part lies, or 0 if it is past the end.
func (b *binder) address(part index.FuncID, offset uint32) uint32 {
	if f := &b.Index.Funcs[part]; offset < f.Size {
		return f.Addr + offset
	}
	return 0
}

// unplacedCalls gives the callees that no direct call accounts for to the hottest indirect call.
// With rough set, branch records count too, since their offsets were of no use.
func (b *binder) unplacedCalls(pieces []piece, counts *cfg.Counts, rough bool) []cfg.CallCount {
	var site uint32
	var siteCount uint64
	direct := map[index.FuncID]bool{}
	for _, call := range b.graph.Calls {
		if direct[call.Callee] = true; call.Callee == index.None && counts.Blocks[call.Block] > siteCount {
			site, siteCount = call.Addr, counts.Blocks[call.Block]
		}
	}
	if siteCount == 0 {
		return nil
	}
	var calls []cfg.CallCount
	var total float64
	for _, p := range pieces {
		for _, r := range p.Records {
			if r.Kind != profile.Uses && (!rough || r.Kind != profile.Branch || r.To != 0) {
				continue
			}
			if callee := b.resolver.find(r.Target); !direct[callee] && b.Index.Owner(callee) == callee {
				calls, total = append(calls, cfg.CallCount{Addr: site, Callee: callee, Count: r.Count}), total+float64(r.Count)
			}
		}
	}
	for i := range calls {
		calls[i].Count = max(whole(float64(siteCount)*float64(calls[i].Count)/total), 1)
	}
	return calls
}

// whole rounds an estimate to a count.
func whole(estimate float64) uint64 {
	if !(estimate > 0) {
		return 0
	}
	return uint64(min(estimate+0.5, 1<<63))
}
