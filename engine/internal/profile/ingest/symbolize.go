package ingest

import (
	"cmp"
	"debug/elf"
	"maps"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Symbolize turns a trace's addresses into names and offsets. If it has branches, its samples are ignored, as they tell less.
func Symbolize(x *index.Index, trace *recording.Trace) []profile.Function {
	n := symbolizer{index: x, functions: map[index.FuncID]*profile.Function{}, sampled: len(trace.Branches)+len(trace.Runs) == 0}
	if n.sampled {
		for addr, count := range trace.Samples {
			n.record(addr, profile.Record{Kind: profile.Sample, Count: count})
		}
		for pair, count := range trace.Callers {
			if caller, callee := n.named(pair.From), n.named(pair.To); caller != index.None && callee != index.None {
				n.record(pair.From, profile.Record{Kind: profile.Uses, Target: x.Spell(x.Owner(callee)), Count: count})
			}
		}
	}
	for pair, count := range trace.Branches {
		n.branch(profile.Branch, pair, count)
	}
	for pair, count := range trace.Joins {
		n.branch(profile.Exit, pair, count)
	}
	for pair, count := range trace.Runs {
		if id := n.named(pair.To); id != index.None && id == x.RangeAt(pair.From) {
			n.record(pair.From, profile.Record{Kind: profile.Run, To: vaddr.OffsetFrom(x.Funcs[id].Addr, pair.To), Count: count})
		}
	}
	n.accesses(trace.Accesses)

	functions := make([]profile.Function, 0, len(n.functions))
	for _, id := range slices.Sorted(maps.Keys(n.functions)) {
		n.functions[id].Compact()
		functions = append(functions, *n.functions[id])
	}
	return functions
}

type symbolizer struct {
	index     *index.Index
	functions map[index.FuncID]*profile.Function
	sampled   bool
}

// named returns the range that holds addr, or None if it has no name.
func (n *symbolizer) named(addr vaddr.In) index.FuncID {
	if id := n.index.RangeAt(addr); id != index.None && n.index.NameOf(id) != nil {
		return id
	}
	return index.None
}

func (n *symbolizer) function(id index.FuncID) *profile.Function {
	if n.functions[id] == nil {
		name := n.index.NameOf(id)
		n.functions[id] = &profile.Function{Name: n.index.Text(name), Rank: name.Rank, Sampled: n.sampled}
	}
	return n.functions[id]
}

func (n *symbolizer) record(from vaddr.In, r profile.Record) {
	if id := n.named(from); id != index.None {
		f := n.function(id)
		r.From = vaddr.OffsetFrom(n.index.Funcs[id].Addr, from)
		f.Records = append(f.Records, r)
	}
}

func (n *symbolizer) branch(kind profile.RecordKind, pair recording.Pair, count uint64) {
	r := profile.Record{Kind: kind, Target: profile.Unknown, Count: count}
	if target := n.named(pair.To); target != index.None {
		r.Target, r.To = "", vaddr.OffsetFrom(n.index.Funcs[target].Addr, pair.To)
		if target != n.index.RangeAt(pair.From) {
			r.Target = n.index.Spell(target)
		}
		if r.Target != "" && r.To == 0 {
			n.function(target).Entries = profile.Add(n.function(target).Entries, count)
		}
	}
	n.record(pair.From, r)
}

func (n *symbolizer) accesses(accesses map[recording.Pair]uint64) {
	if len(accesses) == 0 {
		return
	}
	x := n.index
	size := func(name *index.Name) uint64 { return x.File.Symbols.List[name.Symbol].Size }
	objects := slices.DeleteFunc(slices.Clone(x.Names), func(name index.Name) bool {
		return x.File.Symbols.List[name.Symbol].Type() != elf.STT_OBJECT || size(&name) == 0
	})
	slices.SortStableFunc(objects, func(a, b index.Name) int { return cmp.Or(cmp.Compare(a.Addr, b.Addr), cmp.Compare(size(&a), size(&b))) })
	for pair, count := range accesses {
		id, after := n.named(pair.From), sort.Search(len(objects), func(i int) bool { return objects[i].Addr > pair.To })
		if id == index.None || after == 0 || uint64(pair.To-objects[after-1].Addr) >= size(&objects[after-1]) {
			continue
		}
		f, object := n.function(id), &objects[after-1]
		f.Accesses = append(f.Accesses, profile.Access{
			Offset: vaddr.OffsetFrom(x.Funcs[id].Addr, pair.From), Symbol: x.Text(object), SymbolRank: object.Rank,
			SymbolOffset: vaddr.Distance(object.Addr, pair.To), Count: count,
		})
	}
}
