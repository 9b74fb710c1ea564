// Package ingest turns other tools' profiles into postlink's own.
//
// Those profiles count by address, offset or source line, so they mean something only for the build
// that they were recorded on. Ingesting lays them over that same build's graphs. The result is
// "bound": it has blocks, edges and hashes, like a profile from `postlink train`.
//
//	trace of an optimized binary --ToOriginal--> trace --Symbolize--> unbound --Bind--> bound
//
// Package match solves the next problem, which is to fit a bound profile to a later build. So ingest
// trusts offsets and needs the recorded binary, while match trusts hashes and takes any build.
//
// [Replay] and [Accesses] go the opposite way, to export a profile for BOLT.
package ingest

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/describe"
	"github.com/postlink/postlink/engine/internal/profile/ingest/sourcelines"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Fit says what became of the imported counts.
type Fit struct {
	// Placed counts were given to blocks and edges. Rough ones belong to a function whose code has changed,
	// so they tell only how hot it is. Absent ones belong to a function that the binary lacks.
	Placed, Rough, Absent float64
	// Guessed sums the entries and block counts that were made up for each rough function.
	Guessed map[index.FuncID]uint64
}

// Total is the sum of the imported counts.
func (f Fit) Total() float64 { return f.Placed + f.Rough + f.Absent }

// importedPart is an unbound function with the code that its name means. Other tools list
// "f" and "f.cold" apart, so several of these may make up one of our functions.
type importedPart struct {
	*profile.Function
	part index.FuncID
}

// Bind gives each unbound function the graph and hashes that it has in program, with its counts on that graph.
// A function that program lacks, or has no graph for, is returned as it is. model is for the
// functions with index.ManyChecks. names is the name table that came with the functions, or nil.
// readLines is called only if they have line counts.
func Bind(program *cfg.Input, model cfg.BranchModel, functions []profile.Function, names nametable.Table, readLines LineReader, workers parallel.Workers) ([]profile.Function, Fit) {
	x := program.Index
	resolver := newResolver(x, functions, names)
	var kept []profile.Function
	var parts []importedPart
	fit := Fit{Guessed: map[index.FuncID]uint64{}}
	for i := range functions {
		f := &functions[i]
		// A function that could not be instrumented has a hash and its entries, but nothing to bind.
		if f.Bound() || f.Hash != 0 && len(f.Records)+len(f.Lines)+len(f.Accesses) == 0 {
			kept = append(kept, *f)
		} else if part := resolver.find(f.Spelled()); part != index.None {
			parts = append(parts, importedPart{f, part})
		} else {
			kept, fit.Absent = append(kept, *f), fit.Absent+Weight(f)
		}
	}
	slices.SortStableFunc(parts, func(a, b importedPart) int { return cmp.Compare(x.Owner(a.part), x.Owner(b.part)) })
	var groups [][]importedPart
	for start, end := 0, 1; start < len(parts); end++ {
		if end == len(parts) || x.Owner(parts[end].part) != x.Owner(parts[start].part) {
			groups, start = append(groups, parts[start:end]), end
		}
	}

	sources := readLines.of(x, parts)
	hasStacks := slices.ContainsFunc(parts, func(p importedPart) bool { return slices.ContainsFunc(p.Records, isCallOnStack) })
	builders := program.Builders(workers)
	bound, placed := make([]profile.Function, len(groups)), make([]bool, len(groups))
	workers.Each(len(groups), func(worker, i int) {
		builder := &builders[worker]
		if graph, _ := builder.Borrow(x.Owner(groups[i][0].part)); graph != nil {
			b := binder{Builder: builder, graph: graph, resolver: resolver, sources: sources, hasStacks: hasStacks}
			if x.Funcs[graph.Func].Has(index.ManyChecks) {
				b.model = &model
			}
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
	// instructionsPerSample is large so that the estimates from a few samples still differ after rounding.
	instructionsPerSample = 1 << 12
	instructionsPerBranch = 4
)

// binder binds one function.
type binder struct {
	*cfg.Builder
	graph    *cfg.Graph
	resolver *resolver
	sources  sourcelines.Table
	// hasStacks says that the profile's samples have their callers.
	hasStacks bool
	// model is nil for a function whose compiler has put the likely blocks first.
	model *cfg.BranchModel
}

// function returns the bound function, and whether the records fit its code.
func (b *binder) function(parts []importedPart) (profile.Function, bool) {
	counts, fits := b.fromBranches(parts)
	guessed, samplesFit := b.fromSamples(parts, counts == nil)
	switch {
	case guessed == nil && counts == nil:
		return profile.Function{}, fits
	case counts == nil:
		counts = guessed
	case guessed != nil:
		add(counts, guessed)
	}
	counts.Indirect = append(counts.Indirect, b.unplacedCalls(parts, counts, counts == guessed)...)
	f := describe.Function(b.Builder, counts)
	for _, p := range parts {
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
func (b *binder) offsetOf(part index.FuncID) (offset vaddr.Offset) {
	for id, f := range b.Index.Parts(b.graph.Func) {
		if id == part {
			break
		}
		offset = vaddr.Add(offset, f.Size)
	}
	return offset
}

// address returns the address at an offset in a part, or 0 if that is past its end.
func (b *binder) address(part index.FuncID, offset vaddr.Offset) vaddr.In {
	if f := &b.Index.Funcs[part]; uint32(offset) < f.Size {
		return vaddr.At(f.Addr, offset)
	}
	return 0
}

// unplacedCalls handles callees that are recorded without a usable call site. If the function has no direct
// call of one, it is taken for a target of the hottest indirect call. rough says that the branch
// records' offsets did not fit, so that their callees have no site either.
func (b *binder) unplacedCalls(parts []importedPart, counts *cfg.Counts, rough bool) []cfg.CallCount {
	var site vaddr.In
	var siteCount uint64
	direct := map[index.FuncID]bool{}
	for _, call := range b.graph.Calls {
		direct[call.Callee] = true
		if call.Callee == index.None && counts.Blocks[call.Block] > siteCount {
			site, siteCount = call.Addr, counts.Blocks[call.Block]
		}
	}
	if siteCount == 0 {
		return nil
	}
	var calls []cfg.CallCount
	var total float64
	for _, p := range parts {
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
		calls[i].Count = max(toCount(float64(siteCount)*float64(calls[i].Count)/total), 1)
	}
	return calls
}

// toCount rounds an estimate to a count.
func toCount(estimate float64) uint64 {
	if !(estimate > 0) {
		return 0
	}
	return uint64(min(estimate+0.5, 1<<63))
}
