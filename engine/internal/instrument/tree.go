package instrument

import (
	"math"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// arc is an edge of the graph, or another way in or out of a block: from a caller, from the unwinder,
// or by a return. cfg.Exit stands for everything outside the function. With all of these, each block
// is left as often as it is entered.
type arc struct {
	from, to cfg.BlockID
	// edge is the position in the graph's Edges, or -1.
	edge int32
	// weight is a guess of how often it is taken.
	weight  float32
	counted bool
}

// uncountable is the weight of an arc that has no place for a counter. Being heaviest, such arcs go into
// the tree first. All of them fit, as each joins another block to the outside.
const uncountable = 1e30

// buildArcs lists the graph's edges in their order, then the arc to the entry, and then the others.
func (p *planner) buildArcs() {
	g := p.graph
	p.estimate()
	p.arcs = p.arcs[:0]
	for i, edge := range g.Edges {
		a := arc{from: edge.From, to: edge.To, edge: int32(i), weight: p.edgeHeat[i]}
		if edge.To == cfg.Exit && edge.From >= g.Hubs() {
			a.weight = uncountable
		}
		p.arcs = append(p.arcs, a)
	}
	p.arcs = append(p.arcs, arc{from: cfg.Exit, to: 0, edge: -1, weight: 1})
	for id := range g.Hubs() {
		block := &g.Blocks[id]
		if block.Has(cfg.LandingPad) {
			p.arcs = append(p.arcs, arc{from: cfg.Exit, to: id, edge: -1})
		}
		// A call may not return, or return twice: throws, longjmp, exit and fork.
		if block.Has(cfg.HasCall) {
			p.arcs = append(p.arcs, arc{from: id, to: cfg.Exit, edge: -1, weight: uncountable})
		} else if block.Ending == cfg.Stop {
			p.arcs = append(p.arcs, arc{from: id, to: cfg.Exit, edge: -1, weight: p.blockHeat[id]})
		}
	}
}

// estimate guesses how often each block and edge runs for each call, from the order of the code.
func (p *planner) estimate() {
	// A loop, whose header is the target of a backward jump, is taken to run so many trips.
	const trips, hottest = 8, 1e9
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
	p.isHeader, p.blockHeat[0] = isHeader, 1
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
				if taken <= id {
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

// chooseCounted finds the heaviest spanning tree with Kruskal's algorithm, and marks the other arcs as counted.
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
	// Each key is ^weight<<32 | position, so that a sort of integers puts the heaviest arc first.
	// The bits of a float that is not negative sort as its value does.
	for i := range p.arcs {
		p.order = append(p.order, uint64(^math.Float32bits(p.arcs[i].weight))<<32|uint64(i))
	}
	slices.Sort(p.order)
	for _, key := range p.order {
		i := uint32(key)
		from, to := find(p.arcs[i].from), find(p.arcs[i].to)
		p.sets[from], p.arcs[i].counted = to, from == to
	}
}
