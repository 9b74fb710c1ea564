package instrument

import (
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// estimate says how often each block and edge runs, for the choice of counters. The counts are from an earlier run, and may be nil.
func (p *planner) estimate(counts *cfg.Counts) {
	p.guess()
	if counts == nil {
		return
	}
	// The guess still orders what never ran.
	const guessShare = 1e-6
	p.entryHeat = float32(counts.Entries) + guessShare
	for id, count := range counts.Blocks {
		p.blockHeat[id] = float32(count) + guessShare*p.blockHeat[id]
	}
	for i, count := range counts.Edges {
		p.edgeHeat[i] = float32(count) + guessShare*p.edgeHeat[i]
	}
}

// guess estimates how often each block and edge runs for each call, from the order of the code.
func (p *planner) guess() {
	// A loop, whose header is the target of a backward jump, is taken to run so many trips.
	const trips, hottest, unlikely = 8, 1e9, 0.01
	g := p.graph
	p.blockHeat, p.edgeHeat = flat.Cleared(p.blockHeat, len(g.Blocks)), flat.Cleared(p.edgeHeat, len(g.Edges))
	p.edgesInto = flat.Cleared(p.edgesInto, len(g.Blocks))
	isHeader := flat.Cleared(p.isHeader, len(g.Blocks))
	for _, edge := range g.Edges {
		if edge.To != cfg.Exit {
			p.edgesInto[edge.To]++
			isHeader[edge.To] = isHeader[edge.To] || edge.To <= edge.From && edge.From < g.Hubs()
		}
	}
	p.isHeader, p.blockHeat[0], p.entryHeat = isHeader, 1, 1
	for id := range cfg.BlockID(len(g.Blocks)) {
		heat := max(p.blockHeat[id], 0.01)
		if isHeader[id] {
			heat = min(heat*trips, hottest)
		}
		p.blockHeat[id] = heat
		first, end := g.Out(id)
		for i := first; i < end; i++ {
			share, to := 1/float32(end-first), g.Edges[i].To
			if taken := g.Edges[first].To; g.Blocks[id].Ending == cfg.CondJump && taken != cfg.Exit {
				// Backward jumps are mostly taken; compilers let the likelier path fall through.
				share = 0.375
				switch other := g.Edges[first+1].To; {
				case p.isUnlikely(id, taken):
					share = unlikely
				case other != cfg.Exit && p.isUnlikely(id, other):
					share = 1 - unlikely
				case taken <= id:
					share = 1 - 1.0/trips
				}
				if i > first {
					share = 1 - share
				}
			}
			p.edgeHeat[i] = heat * share
			if to > id {
				p.blockHeat[to] += p.edgeHeat[i]
			}
		}
	}
}

// isUnlikely reports whether a block reports a failure, or was split off by the compiler while the one that leads to it was not.
func (p *planner) isUnlikely(from, id cfg.BlockID) bool {
	g := p.graph
	whole := p.builder.Index.Funcs[g.Func].Range()
	return g.Blocks[id].Has(cfg.EndsInNoReturn|cfg.CallsCold) || whole.Has(g.Blocks[from].Addr) && !whole.Has(g.Blocks[id].Addr)
}
