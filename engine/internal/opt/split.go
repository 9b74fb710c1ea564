package opt

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// sortForSplit moves to the front those of some cold nodes that must stay in the entry's fragment, and counts them.
//
// Delve takes a function for one range of addresses, and a step that leaves this range runs on to the caller.
// So a Go function gives up only blocks that hold no statement: those that the compiler added to call the runtime.
func sortForSplit(x *index.Index, g *cfg.Graph, cold []plan.Node) (staying int) {
	if !x.Funcs[g.Func].Has(index.HasPCTables) {
		return 0
	}
	const stays, leaves = 0, 1
	rank := make([]int8, len(g.Blocks))
	isImplicit := func(call cfg.Call) bool { return call.Callee != index.None && x.Funcs[call.Callee].Has(index.Implicit) }
	for _, call := range g.Calls {
		if isImplicit(call) {
			rank[call.Block] = leaves
		}
	}
	for _, call := range g.Calls {
		if !isImplicit(call) {
			rank[call.Block] = stays
		}
	}
	slices.SortStableFunc(cold, func(a, b plan.Node) int { return int(rank[a.Block] - rank[b.Block]) })
	for staying < len(cold) && rank[cold[staying].Block] == stays {
		staying++
	}
	return staying
}
