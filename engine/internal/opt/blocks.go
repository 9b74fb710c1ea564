package opt

import (
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/opt/order"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
)

// minColdBytes is the least that is worth a fragment: jumps to one are long, and it needs unwind tables.
const minColdBytes = 16

// planner plans one function at a time. Its slices are scratch space.
type planner struct {
	graph  *cfg.Graph
	counts *cfg.Counts

	// ran lists the blocks that ran, and nodeOf gives each block's position there, or -1.
	ran     []cfg.BlockID
	nodeOf  []int32
	nodes   []order.Node
	edges   []order.Edge
	orderer order.Scratch

	order []emit.Node
	// position and offset give each block's place in order, and in the bytes of its fragment.
	position   []int32
	offset     []uint32
	back, fall []uint64
}

// plan orders the blocks that ran, and sends the others to a cold fragment in their old order.
// The plan lasts until the next call.
func (p *planner) plan(x *index.Index, g *cfg.Graph, counts *cfg.Counts) *emit.Plan {
	p.graph, p.counts = g, counts
	p.ran, p.nodes, p.order, p.nodeOf = p.ran[:0], p.nodes[:0], p.order[:0], flat.Cleared(p.nodeOf, int(g.Hubs()))
	for id := range g.Hubs() {
		if p.nodeOf[id] = -1; id == 0 || counts.Blocks[id] > 0 && !isSeldom(g, counts, id) {
			p.nodeOf[id], p.ran = int32(len(p.ran)), append(p.ran, id)
			p.nodes = append(p.nodes, order.Node{Size: max(1, size(&g.Blocks[id])), Count: max(1, counts.Blocks[id])})
		}
	}
	// One more node stands for all the blocks that never ran.
	p.nodes = append(p.nodes, order.Node{Size: 1})
	for _, node := range p.orderer.OrderBlocks(p.nodes, p.layoutEdges()) {
		if int(node) == len(p.ran) {
			continue
		}
		id := p.ran[node]
		edge, _ := g.Out(id)
		p.order = append(p.order, emit.Node{Block: id, Invert: g.Blocks[id].Ending == cfg.CondJump && counts.Edges[edge+1] > counts.Edges[edge]})
	}
	coldBytes := uint32(0)
	for id := range g.Hubs() {
		if p.nodeOf[id] < 0 {
			p.order, coldBytes = append(p.order, emit.Node{Block: id}), coldBytes+size(&g.Blocks[id])
		}
	}
	p.locate()
	hot := p.order[:len(p.ran)]
	p.alignLoops(hot)
	p.padLoopJumps(x, hot)
	if coldBytes < minColdBytes {
		return &emit.Plan{Graph: g, Fragments: [][]emit.Node{p.order}}
	}
	return &emit.Plan{Graph: g, Fragments: [][]emit.Node{hot, p.order[len(hot):]}}
}

// isSeldom reports whether a block is off the usual path by what it calls, and the counts don't gainsay that.
func isSeldom(g *cfg.Graph, counts *cfg.Counts, id cfg.BlockID) bool {
	const mostShare = 16
	return g.Blocks[id].Has(cfg.CallsCold) && counts.Blocks[id] <= max(counts.Entries, counts.Blocks[id-1])/mostShare
}

func (p *planner) locate() {
	p.position, p.offset = flat.Cleared(p.position, len(p.order)), flat.Cleared(p.offset, len(p.order))
	at := uint32(0)
	for i := range p.order {
		id := p.order[i].Block
		p.position[id], p.offset[id], at = int32(i), at, at+size(&p.graph.Blocks[id])
	}
}

func size(block *cfg.Block) uint32 { return block.Body - block.Dropped + uint32(block.JumpSize) }

// layoutEdges returns the edges from the blocks that ran. A switch that has its hub to itself leads straight to its cases.
func (p *planner) layoutEdges() []order.Edge {
	g, counts := p.graph, p.counts
	p.edges = p.edges[:0]
	for from, id := range p.ran {
		first, end := g.Out(id)
		if g.Blocks[id].Ending == cfg.IndirectJump {
			hub := g.Edges[first].To
			if hub == cfg.Exit || counts.Edges[first] <= counts.Blocks[hub]/2 {
				continue
			}
			first, end = g.Out(hub)
		}
		for i := first; i < end; i++ {
			if to := g.Edges[i].To; to != cfg.Exit && p.nodeOf[to] >= 0 {
				p.edges = append(p.edges, order.Edge{From: int32(from), To: p.nodeOf[to], Count: counts.Edges[i]})
			} else if g.Blocks[id].Ending == cfg.CondJump {
				p.edges = append(p.edges, order.Edge{From: int32(from), To: int32(len(p.ran))})
			}
		}
	}
	return p.edges
}
