package opt

import (
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// joinExclusiveBlocks puts the blocks that lead to an exclusive store right after that of its load. See cfg.ExclusiveBlock.
func joinExclusiveBlocks(f *plan.Function) {
	if len(f.Graph.Exclusive) == 0 {
		return
	}
	followers, follows := map[cfg.BlockID][]cfg.BlockID{}, map[cfg.BlockID]bool{}
	for _, e := range f.Graph.Exclusive {
		followers[e.Load] = append(followers[e.Load], e.Block)
		follows[e.Block] = true
	}
	// A block that holds both a store and the next load must lead, or a ring of such blocks would have no first.
	for load := range followers {
		delete(follows, load)
	}
	var fragments [][]plan.Node
	for _, nodes := range f.Fragments {
		var joined []plan.Node
		for _, node := range nodes {
			if !follows[node.Block] {
				joined = append(joined, node)
			}
			for _, block := range followers[node.Block] {
				if follows[block] {
					joined = append(joined, plan.Node{Block: block})
				}
			}
		}
		if len(joined) > 0 {
			fragments = append(fragments, joined)
		}
	}
	f.Fragments = fragments
}
