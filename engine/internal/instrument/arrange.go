package instrument

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// place says where a node goes. The new code is sorted by it, and nodes with the same place keep the order in which they were made.
type place struct {
	fragment uint8
	rank     rank
	// position is that of the block which the node belongs to.
	position int32
}

// The fragments. Those with no node are left out.
const (
	hotFragment = iota
	coldFragment
	twinOffset
)

// rank orders the nodes at one block.
type rank uint8

const (
	stubRank rank = iota
	pointerGateRank
	arcRank
	loopGateRank
	blockRank
	afterRank
	ranks
)

type placedNode struct {
	place
	node plan.Node
}

func (at place) inTwin() place {
	at.fragment += twinOffset
	return at
}

// orderBlocks takes the order of the blocks from a layout, or if that is nil from the input.
func (p *planner) orderBlocks(layout *plan.Function) {
	p.blocks, p.placed = p.blocks[:0], p.placed[:0]
	if layout == nil {
		for id := range p.graph.Hubs() {
			p.blocks = append(p.blocks, plan.Node{Block: id})
		}
		p.hotBlocks = int32(len(p.blocks))
	} else {
		for _, nodes := range layout.Fragments {
			p.blocks = append(p.blocks, nodes...)
		}
		p.hotBlocks = int32(len(layout.Fragments[0]))
	}
	p.position = flat.Cleared(p.position, len(p.blocks))
	for i := range p.blocks {
		// Probes would upset that padding.
		p.position[p.blocks[i].Block], p.blocks[i].PadJump = int32(i), false
	}
}

// following returns the block that comes right after one, or cfg.Exit.
func (p *planner) following(id cfg.BlockID) cfg.BlockID {
	next := p.position[id] + 1
	if next == p.hotBlocks || int(next) == len(p.blocks) {
		return cfg.Exit
	}
	return p.blocks[next].Block
}

func (p *planner) placeAt(id cfg.BlockID, rank rank) place {
	if p.position[id] >= p.hotBlocks {
		return place{coldFragment, rank, p.position[id]}
	}
	return place{hotFragment, rank, p.position[id]}
}

// placeAfterAll returns the end of a block's fragment.
func (p *planner) placeAfterAll(id cfg.BlockID) place {
	at := p.placeAt(id, stubRank)
	at.position = int32(len(p.blocks))
	return at
}

// placeStub returns the place for an arc's stub, and whether the stub adds a taken jump to the arc there.
func (p *planner) placeStub(a *arc) (at place, addsJump bool) {
	g := p.graph
	isBranch := a.from != cfg.Exit && a.from < g.Hubs()
	switch {
	case a.isEntry:
		return p.placeAt(0, arcRank), false
	case isBranch && a.to != cfg.Exit && p.following(a.from) == a.to:
		return p.placeAt(a.from, afterRank), false
	case isBranch && !p.fallsThrough(a.from) && a.heat >= p.edgeHeat[p.otherEdge(a)]:
		return p.placeAt(a.from, afterRank), false
	case a.to == cfg.Exit:
		return p.placeAfterAll(a.from), true
	case a.to != 0 && a.heat > 0 && a.heat >= p.heatFallingInto(a.to):
		return p.placeAt(a.to, stubRank), p.heatFallingInto(a.to) > 0
	case isBranch && p.position[a.from] >= p.hotBlocks:
		return p.placeAfterAll(a.from), true
	}
	return p.placeAfterAll(a.to), true
}

// otherEdge returns the position of the other edge of the conditional jump that an arc leaves by.
func (p *planner) otherEdge(a *arc) int {
	first, end := p.graph.Out(a.from)
	return first + end - 1 - int(a.edge)
}

// fallsThrough reports whether one of a block's edges leads to the next block.
func (p *planner) fallsThrough(id cfg.BlockID) bool {
	first, end := p.graph.Out(id)
	next := p.following(id)
	return next != cfg.Exit && slices.ContainsFunc(p.graph.Edges[first:end], func(edge cfg.Edge) bool { return edge.To == next })
}

// heatFallingInto returns how often a block other than the entry is entered from the one before.
func (p *planner) heatFallingInto(id cfg.BlockID) (heat float32) {
	before := p.blocks[p.position[id]-1].Block
	for i, end := p.graph.Out(before); i < end && p.following(before) == id; i++ {
		if p.graph.Edges[i].To == id {
			heat += p.edgeHeat[i]
		}
	}
	return heat
}

func (p *planner) put(node plan.Node, at place) { p.placed = append(p.placed, placedNode{at, node}) }

func (p *planner) addStub(stub plan.Stub, at place) plan.StubID {
	p.result.Stubs = append(p.result.Stubs, stub)
	id := plan.StubID(len(p.result.Stubs))
	p.put(plan.Node{Stub: id}, at)
	return id
}

// arrange sorts the nodes into the plan's fragments.
func (p *planner) arrange() {
	p.sortPlaced()
	p.nodes = slices.Grow(p.nodes[:0], len(p.placed))
	start, loopStart := 0, -1
	for i, n := range p.placed {
		p.nodes = append(p.nodes, n.node)
		// A loop starts at its gate, which takes over the block's alignment.
		switch {
		case n.rank == loopGateRank && loopStart < 0:
			loopStart = i
		case n.rank == blockRank && loopStart >= 0:
			gate, block := &p.nodes[loopStart], &p.nodes[i]
			gate.Align, gate.MaxPadding, block.Align, loopStart = block.Align, block.MaxPadding, 0, -1
		}
		if i+1 < len(p.placed) && p.placed[i+1].fragment == n.fragment {
			continue
		}
		if n.fragment >= twinOffset && p.result.Twin.FirstFragment == 0 {
			p.result.Twin.FirstFragment = len(p.result.Fragments)
		}
		p.result.Fragments, start = append(p.result.Fragments, p.nodes[start:]), i+1
	}
}

// sortPlaced is a counting sort, which is stable and takes a tenth of the time of one that compares.
func (p *planner) sortPlaced() {
	positions := len(p.blocks) + 1
	bucket := func(at place) int { return (int(at.fragment)*positions+int(at.position))*int(ranks) + int(at.rank) }
	p.starts = flat.Cleared(p.starts, 2*twinOffset*positions*int(ranks))
	for i := range p.placed {
		p.starts[bucket(p.placed[i].place)]++
	}
	sum := int32(0)
	for i, count := range p.starts {
		p.starts[i], sum = sum, sum+count
	}
	sorted := slices.Grow(p.spare[:0], len(p.placed))[:len(p.placed)]
	for _, n := range p.placed {
		start := &p.starts[bucket(n.place)]
		sorted[*start] = n
		*start++
	}
	p.placed, p.spare = sorted, p.placed
}
