package opt

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/memo"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/describe"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// planner lays out one function at a time. Its slices are scratch space.
type planner struct {
	scale  scale
	memo   *memo.Memo
	graph  *cfg.Graph
	counts *cfg.Counts
	// movesAll keeps no block in the old body.
	movesAll bool

	// blocks and edges are the graph as a profile holds it.
	blocks  []profile.Block
	edges   []profile.Edge
	orderer blockOrderer
	keeper  keeper
	calls   []plan.Call
	nodes   []plan.Node

	// position gives each block's place in the new order, and offset estimates its place in the new code.
	position []int32
	offset   []vaddr.Offset
	// These count, by position, how often a block is entered by a backward jump, and by falling through.
	jumpsBack, fallsIn []uint64

	// These are sums over all the functions that this planner has done.
	takenBefore, takenAfter uint64
}

// layOut gives a function its fragments: the hot blocks in their best order, and then the cold ones that can't be kept, in their old order.
func (p *planner) layOut(x *index.Index, f *plan.Function, counts *cfg.Counts) {
	g := f.Graph
	p.graph, p.counts = g, counts
	nodes := p.appendHotBlocks(p.nodes[:0])
	for i := 0; x.Arch.PacksLines && i < len(nodes); i++ {
		nodes[i].Heat = p.scale.heat(counts.Blocks[nodes[i].Block])
	}
	f.Kept = p.keeper.choose(x, f, func(id cfg.BlockID) bool { return p.movesAll || staysWhole(x) || p.isHot(id) })
	hotCount := len(nodes)
	for id := range g.Hubs() {
		if !p.isHot(id) && !f.Keeps(id) {
			nodes = append(nodes, plan.Node{Block: id})
		}
	}
	p.nodes, nodes = nodes, slices.Clone(nodes)
	hot := nodes[:hotCount]
	split, coldBytes := len(hot)+sortForSplit(x, g, nodes[len(hot):]), uint32(0)
	for _, node := range nodes[split:] {
		coldBytes += plan.BlockSize(&g.Blocks[node.Block])
	}
	p.locate(nodes)
	p.alignLoops(hot)
	p.padLoopJumps(x, hot)
	if staysWhole(x) || coldBytes < p.scale.minColdBytes(counts) {
		f.Fragments = [][]plan.Node{nodes}
	} else {
		f.Fragments = [][]plan.Node{nodes[:split], nodes[split:]}
	}
	joinExclusiveBlocks(f)
}

// appendHotBlocks picks the hot blocks, and appends them in their new order.
func (p *planner) appendHotBlocks(out []plan.Node) []plan.Node {
	g, counts := p.graph, p.counts
	p.blocks = p.blocks[:0]
	for id := range cfg.BlockID(len(g.Blocks)) {
		block := profile.Block{Size: g.Blocks[id].Size}
		if p.isHot(id) {
			block.Count = counts.Blocks[id]
		}
		p.blocks = append(p.blocks, block)
	}
	p.edges = describe.AppendEdges(p.edges[:0], g, counts)
	for _, block := range p.orderer.order(p.blocks, p.edges, p.memo) {
		id := cfg.BlockID(block)
		edge, _ := g.Out(id)
		// If the block needs two jumps, the likelier edge should get the first.
		out = append(out, plan.Node{Block: id, Invert: g.Blocks[id].Ending == cfg.CondJump && counts.Edges[edge+1] > counts.Edges[edge]})
	}
	return out
}

// isHot reports whether a block is the entry, or ran. One that calls a function known to be cold, such as
// a panic, must have run fairly often as well, compared with the entry and with the block before it.
func (p *planner) isHot(id cfg.BlockID) bool {
	const coldShare = 16
	switch {
	case id == 0:
		return true
	case p.graph.Blocks[id].Has(cfg.Restarts):
		// A goroutine may wait here while a mock overwrites the bytes after the entry.
		return false
	case p.graph.Blocks[id].Has(cfg.CallsCold):
		return p.counts.Blocks[id] > max(p.counts.Entries, p.counts.Blocks[id-1])/coldShare
	}
	return p.counts.Blocks[id] > 0
}

// locate fills in position and offset. Kept blocks come after all others.
func (p *planner) locate(nodes []plan.Node) {
	blocks := int(p.graph.Hubs())
	p.position, p.offset = flat.Cleared(p.position, blocks), flat.Cleared(p.offset, blocks)
	for id := range p.position {
		p.position[id] = int32(len(nodes))
	}
	at := vaddr.Offset(0)
	for i, node := range nodes {
		p.position[node.Block], p.offset[node.Block] = int32(i), at
		at = vaddr.Add(at, plan.BlockSize(&p.graph.Blocks[node.Block]))
	}
}
