package cfg

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
)

// An atomic operation may be a loop of an exclusive load, a test, and an exclusive store that fails if another
// thread came between. It is sure to succeed at last only if the two lie close together, with no other access
// to memory between them. So the blocks from one to the other must stay together, and can hold no probe.

// ExclusiveBlock is a block that is entered after the exclusive load in block Load, and that holds its store or leads to that.
type ExclusiveBlock struct{ Block, Load BlockID }

// findExclusiveBlocks fills in the graph's list of them, in which those of one load are in the order in which they run.
func (b *Builder) findExclusiveBlocks() {
	// No compiler puts more branches than this between the two.
	const longest = 4
	g := b.graph
	if !slices.ContainsFunc(b.Listing.Insts, func(inst arch.Inst) bool { return inst.Role == arch.OpensExclusive }) {
		return
	}
	isListed := make([]bool, len(g.Blocks))
	// follow lists the successors of a block that lead to the store, and reports whether there are any.
	var follow func(from, load BlockID, depth int) bool
	follow = func(from, load BlockID, depth int) (leadsToStore bool) {
		for edge, end := g.Out(from); edge < end && depth < longest; edge++ {
			to, before := g.Edges[edge].To, len(g.Exclusive)
			if to <= 0 || to >= g.Hubs() {
				continue
			}
			first, _ := b.exclusiveRoles(to)
			if first != arch.ClosesExclusive && (first != arch.Ordinary || g.Blocks[to].Has(HasCall) || !follow(to, load, depth+1)) {
				continue
			}
			if leadsToStore = true; !isListed[to] {
				isListed[to], g.Exclusive = true, slices.Insert(g.Exclusive, before, ExclusiveBlock{to, load})
			}
		}
		return leadsToStore
	}
	for id := range g.Hubs() {
		if _, last := b.exclusiveRoles(id); last == arch.OpensExclusive {
			follow(id, id, 0)
		}
	}
}

// exclusiveRoles returns the first and the last of a block's instructions that open or close an exclusive access.
func (b *Builder) exclusiveRoles(id BlockID) (first, last arch.Role) {
	for i, end := b.Instructions(id); i < end; i++ {
		if role := b.Listing.Insts[i].Role; role == arch.OpensExclusive || role == arch.ClosesExclusive {
			first, last = cmp.Or(first, role), role
		}
	}
	return first, last
}
