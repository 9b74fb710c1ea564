package opt

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/opt/inline"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Work estimates the time spent in a function, as the number of bytes of code that it executed.
func Work(g *cfg.Graph, counts *cfg.Counts) (work uint64) {
	for id, count := range counts.Blocks[:g.Hubs()] {
		if count > 0 {
			work = profile.Add(work, profile.Scale(count, uint64(plan.BlockSize(&g.Blocks[id]))))
		}
	}
	return work
}

// entrySize estimates the size of a function's first fragment.
func entrySize(x *index.Index, f *plan.Function) (size uint32) {
	for _, node := range f.Fragments[0] {
		size += plan.BlockSize(&f.Graph.Blocks[node.Block])
	}
	for _, call := range f.Inlines {
		for i := range call.Body.Cold {
			size += call.Body.Steps[i].NewSize(&x.Arch.Traits)
		}
	}
	return size
}

// remainingCalls returns the calls that the function just laid out still makes after inlining.
func (p *planner) remainingCalls(f *plan.Function, inliner *inline.Inliner) []plan.Call {
	g, calls := p.graph, p.calls[:0]
	for call := range g.CallCounts(p.counts) {
		block := g.BlockAt(call.Addr)
		if block == cfg.Exit {
			continue
		}
		if f.InlinesCall(block, call.Addr) {
			call.Callee = inliner.CalledInstead(call.Callee)
		}
		if call.Callee != index.None {
			calls = append(calls, plan.Call{Callee: call.Callee, Offset: p.offset[block] + vaddr.OffsetFrom(g.Blocks[block].Addr, call.Addr), Count: call.Count})
		}
	}
	p.calls = calls
	return slices.Clone(calls)
}

// countTakenJumps adds up the direct jumps that the function takes, in the input and under its plan.
func (p *planner) countTakenJumps(f *plan.Function) {
	g := f.Graph
	var before, after uint64
	for _, nodes := range f.Fragments {
		for i, node := range nodes {
			ending := g.Blocks[node.Block].Ending
			if ending == cfg.IndirectJump {
				continue
			}
			first, end := g.Out(node.Block)
			for edge := first; edge < end; edge++ {
				if edge == first && ending != cfg.FallThrough {
					before += p.counts.Edges[edge]
				}
				if i+1 == len(nodes) || nodes[i+1].Block != g.Edges[edge].To {
					after += p.counts.Edges[edge]
				}
			}
		}
	}
	p.takenBefore, p.takenAfter = p.takenBefore+before, p.takenAfter+after
}
