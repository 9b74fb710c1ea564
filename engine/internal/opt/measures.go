package opt

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/opt/order"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
)

// Work estimates the time spent in a function: the bytes of code that it ran.
func Work(g *cfg.Graph, counts *cfg.Counts) (work uint64) {
	for id, count := range counts.Blocks[:g.Hubs()] {
		if count > 0 {
			work = profile.Add(work, profile.Scale(count, uint64(size(&g.Blocks[id]))))
		}
	}
	return work
}

// hotCalls returns the calls that are still made, with their places in the new code.
func (p *planner) hotCalls(in *inliner) []order.Call {
	g := p.graph
	made := g.CallCounts(p.counts)
	calls := make([]order.Call, 0, len(made))
	for _, call := range made {
		block := g.BlockAt(call.Addr)
		if block == cfg.Exit {
			continue
		}
		if b := in.bodyOf(call.Callee); b != nil && isInlined(p.order[p.position[block]].Inlines, call.Addr) {
			call.Callee = b.onward
		}
		if call.Callee != index.None {
			calls = append(calls, order.Call{To: int32(call.Callee), Offset: p.offset[block] + call.Addr - g.Blocks[block].Addr, Count: call.Count})
		}
	}
	return calls
}

func isInlined(inlines []emit.Inline, addr uint32) bool {
	_, found := slices.BinarySearchFunc(inlines, addr, func(i emit.Inline, addr uint32) int { return int(i.Addr) - int(addr) })
	return found
}

// takenJumps counts the direct jumps that are taken in the input, and under the plan.
func takenJumps(plan *emit.Plan, counts *cfg.Counts) (before, after uint64) {
	g := plan.Graph
	for _, nodes := range plan.Fragments {
		for i := range nodes {
			ending := g.Blocks[nodes[i].Block].Ending
			first, end := g.Out(nodes[i].Block)
			for edge := first; edge < end && ending != cfg.IndirectJump; edge++ {
				if edge == first && ending != cfg.FallThrough {
					before += counts.Edges[edge]
				}
				if i+1 == len(nodes) || nodes[i+1].Block != g.Edges[edge].To {
					after += counts.Edges[edge]
				}
			}
		}
	}
	return before, after
}
