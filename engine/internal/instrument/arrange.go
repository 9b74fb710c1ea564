package instrument

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// place says where a stub goes: in which fragment, at which block's position, and at what rank there. The fields are packed
// in that order, with room for the stub's ID below them. So a sort of integers orders the stubs, and equal places keep their order.
type place uint64

const rankShift, positionShift, fragmentShift = 28, 31, 62

func placeIn(fragment int, position int32, r rank) place {
	return place(fragment)<<fragmentShift | place(position)<<positionShift | place(r)<<rankShift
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
)

func (at place) inTwin() place { return at + twinOffset<<fragmentShift }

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
		return placeIn(coldFragment, p.position[id], rank)
	}
	return placeIn(hotFragment, p.position[id], rank)
}

// placeAfterAll returns the end of a block's fragment.
func (p *planner) placeAfterAll(id cfg.BlockID) place {
	return placeIn(int(p.placeAt(id, stubRank)>>fragmentShift), int32(len(p.blocks)), stubRank)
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

// addStub returns a new stub, which stays valid until the next is added.
func (p *planner) addStub(at place) (*plan.Stub, plan.StubID) {
	stub := flat.Extend(&p.result.Stubs)
	id := plan.StubID(len(p.result.Stubs))
	p.placed = append(p.placed, at|place(id))
	return stub, id
}

// arrange merges the stubs with the blocks into the plan's fragments. hasTwin says which blocks have a second copy.
func (p *planner) arrange(hasTwin []bool) {
	slices.Sort(p.placed)
	p.nodes = slices.Grow(p.nodes[:0], len(p.placed)+2*len(p.blocks))
	stubs := p.placed
	putStubsBefore := func(end place) {
		for ; len(stubs) > 0 && stubs[0] < end; stubs = stubs[1:] {
			flat.Extend(&p.nodes).Stub = plan.StubID(stubs[0] % (1 << rankShift))
		}
	}
	for fragment := range 2 * twinOffset {
		start, isTwin := len(p.nodes), fragment >= twinOffset
		first, end := int32(0), p.hotBlocks
		if fragment%twinOffset == coldFragment {
			first, end = end, int32(len(p.blocks))
		}
		for position := first; position < end; position++ {
			if isTwin && !hasTwin[p.blocks[position].Block] {
				continue
			}
			putStubsBefore(placeIn(fragment, position, loopGateRank))
			loopStart := len(p.nodes)
			putStubsBefore(placeIn(fragment, position, blockRank))
			p.nodes = append(p.nodes, p.blocks[position])
			gate, block := &p.nodes[loopStart], &p.nodes[len(p.nodes)-1]
			block.Twin = isTwin
			// A loop starts at its gate, which takes over the block's alignment.
			if gate != block {
				gate.Align, gate.MaxPadding, block.Align = block.Align, block.MaxPadding, 0
			}
		}
		putStubsBefore(placeIn(fragment, int32(len(p.blocks)), afterRank))
		if len(p.nodes) == start {
			continue
		}
		if isTwin && p.result.Twin.FirstFragment == 0 {
			p.result.Twin.FirstFragment = len(p.result.Fragments)
		}
		p.result.Fragments = append(p.result.Fragments, p.nodes[start:])
	}
}
