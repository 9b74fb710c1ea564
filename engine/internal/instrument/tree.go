package instrument

import (
	"math"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// arc is an edge of the graph, or another way in or out of a block: from a caller, from the unwinder,
// or by a return. cfg.Exit stands for everything outside the function. With all of these, each block
// is left as often as it is entered.
type arc struct {
	from, to cfg.BlockID
	// edge is the position in the graph's Edges, or -1.
	edge int32
	// heat is a guess of how often it is taken.
	heat  float32
	flags counters.ArcFlags
	// isEntry is for the arc from a caller. countsBlock is for that which stands for all that enters a block past its gate.
	isEntry, countsBlock bool
	// isPointerGate is for a gate before the entry, which direct calls skip.
	isPointerGate bool
}

func (a *arc) has(flags counters.ArcFlags) bool { return a.flags&flags != 0 }

// uncountable is the heat of an arc that has no place for a counter. Being heaviest, such arcs go into
// the tree first. All of them fit, as each joins another block to the outside.
const uncountable = 1e30

// buildArcs lists the graph's edges in their order, then the arc to the entry, and then the others.
func (p *planner) buildArcs() {
	g := p.graph
	p.arcs = p.arcs[:0]
	// The hubs that have an edge to the outside.
	p.marks = flat.Cleared(p.marks, len(g.Blocks))
	for i, edge := range g.Edges {
		a := p.addArc(edge.From, edge.To, p.edgeHeat[i])
		a.edge, a.flags = int32(i), a.flags|counters.IsEdge
		if edge.To == cfg.Exit && edge.From >= g.Hubs() {
			a.heat, p.marks[edge.From] = uncountable, 1
		} else if p.isSharedHub(edge.From) {
			a.flags |= counters.FromOutside | counters.Counted | p.gateFlag(edge.To)
		} else if p.isExclusive(edge.To) {
			a.heat = exclusiveHeat
		}
	}
	entry := p.addArc(cfg.Exit, 0, p.entryHeat)
	entry.isEntry = true
	if p.calls.entries[g.Func] == gatedForAll {
		entry.flags |= p.gateFlag(0)
	}
	if p.calls.entries[g.Func] == gatedForPointers && p.canGate(0) {
		// This gate's count is of no use: the entry's arc follows it.
		p.arcs = append(p.arcs, arc{from: cfg.Exit, to: cfg.Exit, edge: -1, flags: p.gateFlag(0), isPointerGate: true})
	}
	for id := range cfg.BlockID(len(g.Blocks)) {
		block := &g.Blocks[id]
		if block.Has(cfg.LandingPad) {
			p.addArc(cfg.Exit, id, 0)
		}
		if p.isCut(id) {
			p.arcs = append(p.arcs, arc{from: cfg.Exit, to: id, edge: -1, flags: counters.Counted | p.gateFlag(id), countsBlock: true})
		}
		// A call may not return, or return twice: throws, longjmp, exit and fork.
		if block.Has(cfg.HasCall) || p.isSharedHub(id) && p.marks[id] == 0 {
			p.addArc(id, cfg.Exit, uncountable)
		} else if block.Ending == cfg.Stop {
			p.addArc(id, cfg.Exit, p.blockHeat[id])
		}
	}
}

// addArc returns a new arc that is no edge, which stays valid until the next is added.
func (p *planner) addArc(from, to cfg.BlockID, heat float32) *arc {
	a := flat.Extend(&p.arcs)
	a.from, a.to, a.edge, a.heat = from, to, -1, heat
	if to != cfg.Exit && p.isCut(to) {
		a.flags = counters.ToOutside
	}
	return a
}

// isCut reports whether a thread may start or stop counting on its way into a block from another.
func (p *planner) isCut(id cfg.BlockID) bool { return p.roles[id] != plainBlock && p.edgesInto[id] > 0 }

// gateFlag returns the flags of a gate's arc into a block, or none if no gate can stand there.
func (p *planner) gateFlag(id cfg.BlockID) counters.ArcFlags {
	if p.canGate(id) {
		return counters.IsGate | counters.Counted
	}
	return 0
}

// cost returns the time that a counter on the arc would take in all.
func (p *planner) cost(a *arc) float32 {
	// In units of a bare probe.
	const takenJump, savedFlags = 0.5, 4
	if a.heat >= exclusiveHeat || a.has(counters.Counted) {
		return a.heat
	}
	each := float32(1)
	_, _, live, isInline := p.inlinePlace(a)
	if !isInline {
		if _, addsJump := p.placeStub(a); addsJump {
			each += takenJump
		}
		live = p.liveInStub(a)
	}
	if p.prober.CountingSaves(live | p.reserved) {
		each += savedFlags
	}
	return a.heat * each
}

// chooseCounted finds the spanning tree whose counters would cost most, with Kruskal's algorithm, and marks the other arcs as counted.
func (p *planner) chooseCounted() {
	// sets is a union-find forest. Node 0 is the outside, and block n is node n+1.
	p.sets, p.order = flat.Cleared(p.sets, len(p.graph.Blocks)+1), p.order[:0]
	for node := range p.sets {
		p.sets[node] = int32(node)
	}
	find := func(block cfg.BlockID) int32 {
		node := int32(block + 1)
		for p.sets[node] != node {
			p.sets[node] = p.sets[p.sets[node]]
			node = p.sets[node]
		}
		return node
	}
	// Each key is ^cost<<32 | position, so that a sort of integers puts the heaviest arc first.
	// The bits of a float that is not negative sort as its value does.
	for i := range p.arcs {
		p.order = append(p.order, uint64(^math.Float32bits(p.cost(&p.arcs[i])))<<32|uint64(i))
	}
	slices.Sort(p.order)
	for _, key := range p.order {
		a := &p.arcs[uint32(key)]
		from, to := find(a.from), find(a.to)
		if a.has(counters.ToOutside) {
			to = find(cfg.Exit)
		}
		if a.has(counters.Counted) || from == to {
			a.flags |= counters.Counted
		} else {
			p.sets[from] = to
		}
	}
}
