package opt

import (
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
)

const (
	loopAlignment = 16
	// minTrips is how often a loop must go round, for each time that its padding is run through.
	minTrips = 4
	// minCount spares the bytes of code that hardly ran.
	minCount = 1000
)

// entryAlignment starts the most called functions on a cache line, so that
// a call fetches a whole line of their code. The others are not worth the padding.
func entryAlignment(entries, allCalls uint64) uint32 {
	const cacheLine, usual, mostFunctions = 64, 16, 2000
	if entries >= max(allCalls/mostFunctions, minCount) {
		return cacheLine
	}
	return usual
}

// alignLoops aligns the targets of hot backward jumps.
func (p *planner) alignLoops(nodes []emit.Node) {
	g, counts := p.graph, p.counts
	p.back, p.fall = flat.Cleared(p.back, len(nodes)), flat.Cleared(p.fall, len(nodes))
	for from := range nodes {
		for i, end := g.Out(nodes[from].Block); i < end; i++ {
			if g.Edges[i].To == cfg.Exit || g.Edges[i].To >= g.Hubs() {
				continue
			}
			if to := int(p.position[g.Edges[i].To]); to <= from {
				p.back[to] += counts.Edges[i]
			} else if to == from+1 && to < len(nodes) {
				p.fall[to] += counts.Edges[i]
			}
		}
	}
	for i := range nodes {
		if p.back[i] >= minCount && p.back[i]/minTrips >= max(p.fall[i], counts.Entries) {
			nodes[i].Align, nodes[i].MaxPadding = loopAlignment, loopAlignment-1
		}
	}
}
