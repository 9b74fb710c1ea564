// Package match lays a profile over a binary's functions.
package match

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/cfg"
	"github.com/postlink/postlink/engine/internal/index"
	"github.com/postlink/postlink/engine/internal/parallel"
	"github.com/postlink/postlink/engine/internal/profile"
)

// Function is a function that the profile saw run.
type Function struct {
	ID index.FuncID
	// Graph is nil if the function must stay where it is, for the reason in Stay.
	Graph *cfg.Graph
	Stay  index.Reason
	// Counts has only Entries if there is no graph.
	Counts cfg.Counts
}

// Result is a profile in the binary's terms.
type Result struct {
	// Functions is in the order of their IDs.
	Functions []Function
	// Total is the sum of the profile's counts, and Matched that of those which were used.
	Total, Matched uint64
}

// Profile matches each function of the profile by name, if its code is the same.
func Profile(program *cfg.Program, p *profile.Profile, workers parallel.Workers) (*Result, error) {
	x, builders := program.Index, program.Builders(workers)
	found := make([]Function, p.Len())
	weights := make([]uint64, p.Len())
	err := workers.Try(p.Len(), func(worker, i int) error {
		recorded, err := p.Function(i)
		if err != nil {
			return err
		}
		weights[i] = recorded.Entries
		for _, block := range recorded.Blocks {
			weights[i] = profile.Add(weights[i], block.Count)
		}
		f := &found[i]
		if f.ID = named(x, recorded.Name, recorded.Rank); f.ID == index.None || x.Funcs[f.ID].Hash != recorded.Hash {
			f.ID = index.None
			return nil
		}
		f.Counts.Entries = recorded.Entries
		if f.Graph, f.Stay = builders[worker].Build(f.ID); f.Graph != nil && !attach(x, f, &recorded) {
			f.ID = index.None
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	result := &Result{}
	taken := make([]bool, len(x.Funcs))
	for i, f := range found {
		result.Total = profile.Add(result.Total, weights[i])
		if f.ID != index.None && !taken[f.ID] {
			taken[f.ID] = true
			result.Functions, result.Matched = append(result.Functions, f), profile.Add(result.Matched, weights[i])
		}
	}
	slices.SortFunc(result.Functions, func(a, b Function) int { return int(a.ID - b.ID) })
	return result, nil
}

func named(x *index.Index, name string, rank uint32) index.FuncID {
	if n := x.Ranked(name, rank); n != nil {
		return x.EntryAt(n.Addr)
	}
	// mold makes local what other linkers leave global.
	if n := x.Ranked(name, rank^1); n != nil && rank <= 1 {
		return x.EntryAt(n.Addr)
	}
	return index.None
}

// attach copies the counts, if the two graphs are the same.
func attach(x *index.Index, f *Function, recorded *profile.Function) bool {
	g, counts := f.Graph, &f.Counts
	if len(recorded.Blocks) != len(g.Blocks) {
		return false
	}
	counts.Sampled = recorded.Sampled
	counts.Blocks, counts.Edges = make([]uint64, len(g.Blocks)), make([]uint64, len(g.Edges))
	edges := recorded.Edges
	for id := range cfg.BlockID(len(g.Blocks)) {
		counts.Blocks[id] = recorded.Blocks[id].Count
		left, exit := counts.Blocks[id], -1
		for i, end := g.Out(id); i < end; i++ {
			if g.Edges[i].To == cfg.Exit {
				exit = i
				continue
			}
			if len(edges) == 0 || edges[0].From != uint32(id) || edges[0].To != uint32(g.Edges[i].To) {
				return false
			}
			counts.Edges[i], left, edges = edges[0].Count, left-min(left, edges[0].Count), edges[1:]
		}
		if exit >= 0 {
			counts.Edges[exit] = left
		}
	}
	calls := g.Calls
	for _, call := range recorded.Calls {
		addr := g.Blocks[call.Block].Addr + call.Offset
		i := slices.IndexFunc(calls, func(c cfg.Call) bool { return c.Addr == addr })
		if i < 0 || calls[i].Callee != index.None {
			continue
		}
		if callee := named(x, call.Callee, call.CalleeRank); callee != index.None {
			counts.Indirect = append(counts.Indirect, cfg.CallCount{Addr: addr, Callee: callee, Count: call.Count})
		}
	}
	return true
}
