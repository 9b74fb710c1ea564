package instrument

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// No probe may run between an exclusive load and its store (see cfg.ExclusiveBlock). The edges there go into the
// spanning tree before all others that could have a counter, so only a cycle among them leaves one over.

// exclusiveHeat is the heat of such an edge.
const exclusiveHeat = uncountable / 2

func (p *planner) isExclusive(id cfg.BlockID) bool {
	return slices.ContainsFunc(p.graph.Exclusive, func(e cfg.ExclusiveBlock) bool { return e.Block == id })
}

// countAfterStore counts an edge to an exclusive block after the store there. Where that would count other edges
// too, or the store comes later, the counter stays zero, and the rest of the cycle gets the edge's share.
func (p *planner) countAfterStore(a *arc, word uint32) {
	for i, end := p.builder.Instructions(a.to); i < end && p.arcsInto(a.to) == 1; i++ {
		if inst := &p.builder.Listing.Insts[i]; inst.Role == arch.ClosesExclusive {
			rest := p.effectOf(i+1, end)
			p.addCounter(&p.probes[a.to], inst.End(), word, rest.reads|p.liveAfter(a.to)&^rest.kills)
			return
		}
	}
}
