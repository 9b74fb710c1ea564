package opt

import (
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

const (
	loopAlignment = 16
	// minTrips is how often a loop must go round for each time that the NOPs before it run.
	minTrips = 4
	// minCount is how often code must have run to be worth any padding.
	minCount = 1000
	// maxPaddedLoop is the size of the largest loop that gains from padLoopJumps.
	maxPaddedLoop = 256
)

// alignLoops aligns the targets of hot backward jumps.
func (p *planner) alignLoops(hot []plan.Node) {
	g, counts := p.graph, p.counts
	p.jumpsBack, p.fallsIn = flat.Cleared(p.jumpsBack, len(hot)), flat.Cleared(p.fallsIn, len(hot))
	for from := range hot {
		for i, end := g.Out(hot[from].Block); i < end; i++ {
			if g.Edges[i].To == cfg.Exit || g.Edges[i].To >= g.Hubs() {
				continue
			}
			if to := int(p.position[g.Edges[i].To]); to <= from {
				p.jumpsBack[to] += counts.Edges[i]
			} else if to == from+1 && to < len(hot) {
				p.fallsIn[to] += counts.Edges[i]
			}
		}
	}
	for i := range hot {
		if p.jumpsBack[i] >= minCount && p.scale.isWarm(p.jumpsBack[i]) && p.jumpsBack[i]/minTrips >= max(p.fallsIn[i], counts.Entries) {
			hot[i].Align, hot[i].MaxPadding = loopAlignment, loopAlignment-1
		}
	}
}

// padLoopJumps keeps the jumps of small hot loops off the boundaries of arch.Traits.JumpWindow, which some processors
// can't cache decoded. Go's compiler pads all jumps so, and the graph has dropped those NOPs, since the code
// moves. This puts them back only where they gain more than their bytes cost.
func (p *planner) padLoopJumps(x *index.Index, hot []plan.Node) {
	g := p.graph
	if !x.Funcs[g.Func].Has(index.DroppableNops) || x.Arch.JumpWindow == 0 {
		return
	}
	for latch := range hot {
		for edge, end := g.Out(hot[latch].Block); edge < end; edge++ {
			if !p.closesSmallLoop(hot, latch, edge) {
				continue
			}
			for at := int(p.position[g.Edges[edge].To]); at <= latch; at++ {
				hot[at].PadJump = true
				if block := &g.Blocks[hot[at].Block]; block.Ending == cfg.CondJump {
					hot[at].CompareSize = x.Arch.FusedSize(x.File.At(block.Addr)[:block.Body])
				}
			}
		}
	}
}

// closesSmallLoop reports whether an edge from the block at position latch is a hot jump back to an aligned block close by.
func (p *planner) closesSmallLoop(hot []plan.Node, latch, edge int) bool {
	header := p.graph.Edges[edge].To
	if header == cfg.Exit || header >= p.graph.Hubs() || int(p.position[header]) > latch {
		return false
	}
	return p.counts.Edges[edge] >= minCount && hot[p.position[header]].Align != 0 && vaddr.Distance(p.offset[header], p.offset[hot[latch].Block]) <= maxPaddedLoop
}
