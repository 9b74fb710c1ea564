package placement

import (
	"github.com/postlink/postlink/engine/internal/cfg"
	"github.com/postlink/postlink/engine/internal/emit"
	"github.com/postlink/postlink/engine/internal/layout"
	"github.com/postlink/postlink/engine/internal/profile"
)

// minColdBytes is the least that is worth a fragment: jumps to one are long, and it needs unwind tables.
const minColdBytes = 16

// planBlocks orders the blocks that ran, and sends the others to a cold fragment in their old order.
func planBlocks(g *cfg.Graph, counts *cfg.Counts) *emit.Plan {
	// nodeOf numbers the blocks that ran. One more node stands for all the others.
	nodeOf := make([]int32, g.Hubs())
	var ran []cfg.BlockID
	var nodes []layout.Node
	all := make([]emit.Node, 0, g.Hubs())
	for id := range g.Hubs() {
		if nodeOf[id] = -1; id == 0 || counts.Blocks[id] > 0 {
			nodeOf[id], ran = int32(len(ran)), append(ran, id)
			nodes = append(nodes, layout.Node{Size: max(1, size(&g.Blocks[id])), Count: max(1, counts.Blocks[id])})
		}
	}
	for _, node := range layout.OrderBlocks(append(nodes, layout.Node{Size: 1}), layoutEdges(g, counts, nodeOf, ran)) {
		if int(node) < len(ran) {
			all = append(all, emit.Node{Block: ran[node]})
		}
	}
	coldBytes := uint32(0)
	for id := range g.Hubs() {
		if nodeOf[id] < 0 {
			all, coldBytes = append(all, emit.Node{Block: id}), coldBytes+size(&g.Blocks[id])
		}
	}
	hot := all[:len(ran)]
	for i := range hot {
		if edge, _ := g.Out(hot[i].Block); g.Blocks[hot[i].Block].Ending == cfg.CondJump {
			hot[i].Invert = counts.Edges[edge+1] > counts.Edges[edge]
		}
	}
	alignLoops(g, counts, hot)
	if coldBytes < minColdBytes {
		return &emit.Plan{Graph: g, Fragments: [][]emit.Node{all}}
	}
	return &emit.Plan{Graph: g, Fragments: [][]emit.Node{hot, all[len(ran):]}}
}

func size(block *cfg.Block) uint32 { return block.Body + uint32(block.JumpSize) }

// layoutEdges returns the edges from the blocks that ran. A switch that has its hub to itself leads straight to its cases.
func layoutEdges(g *cfg.Graph, counts *cfg.Counts, nodeOf []int32, ran []cfg.BlockID) (edges []layout.Edge) {
	for from, id := range ran {
		first, end := g.Out(id)
		if g.Blocks[id].Ending == cfg.IndirectJump {
			hub := g.Edges[first].To
			if hub == cfg.Exit || counts.Edges[first] <= counts.Blocks[hub]/2 {
				continue
			}
			first, end = g.Out(hub)
		}
		for i := first; i < end; i++ {
			if to := g.Edges[i].To; to != cfg.Exit && nodeOf[to] >= 0 {
				edges = append(edges, layout.Edge{From: int32(from), To: nodeOf[to], Count: counts.Edges[i]})
			} else if g.Blocks[id].Ending == cfg.CondJump {
				edges = append(edges, layout.Edge{From: int32(from), To: int32(len(ran))})
			}
		}
	}
	return edges
}

// Work estimates the time spent in a function: the bytes of code that it ran.
func Work(g *cfg.Graph, counts *cfg.Counts) (work uint64) {
	for id := range g.Hubs() {
		work = profile.Add(work, profile.Scale(counts.Blocks[id], uint64(size(&g.Blocks[id]))))
	}
	return work
}

// hotCalls returns the calls that were made, with their places in the new code.
func hotCalls(plan *emit.Plan, counts *cfg.Counts) []layout.Call {
	g := plan.Graph
	offsets, at := make([]uint32, g.Hubs()), uint32(0)
	for _, node := range plan.Fragments[0] {
		offsets[node.Block], at = at, at+size(&g.Blocks[node.Block])
	}
	var calls []layout.Call
	for _, call := range g.CallCounts(counts) {
		if block := g.BlockAt(call.Addr); block != cfg.Exit {
			calls = append(calls, layout.Call{To: int32(call.Callee), Offset: offsets[block] + call.Addr - g.Blocks[block].Addr, Count: call.Count})
		}
	}
	return calls
}

// takenJumps counts the direct jumps that are taken in the input, and under the plan.
func takenJumps(plan *emit.Plan, counts *cfg.Counts) (before, after uint64) {
	g := plan.Graph
	for _, nodes := range plan.Fragments {
		for i, node := range nodes {
			ending := g.Blocks[node.Block].Ending
			first, end := g.Out(node.Block)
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
