package opt

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/opt/order"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Order returns the order of a plan's fragments.
// Functions that call each other often become neighbours, and their cold fragments follow in the same order.
func Order(p *plan.Plan) (result plan.Order) {
	if p.Shuffle != 0 {
		return shuffledOrder(p)
	}
	nodes, total, last := make([]order.Node, len(p.Functions)), 0, index.None
	for i := range p.Functions {
		f := &p.Functions[i]
		nodes[i], total, last = order.Node{Size: f.Size, Count: f.Work}, total+len(f.Calls), max(last, f.Graph.Func)
	}
	const stays = -1
	nodeOf := slices.Repeat([]int32{stays}, int(last)+1)
	for i := range p.Functions {
		nodeOf[p.Functions[i].Graph.Func] = int32(i)
	}
	calls := make([]order.Call, 0, total)
	for i := range p.Functions {
		for _, call := range p.Functions[i].Calls {
			if call.Callee <= last && nodeOf[call.Callee] != stays {
				calls = append(calls, order.Call{From: int32(i), To: nodeOf[call.Callee], Offset: call.Offset, Count: call.Count})
			}
		}
	}
	for _, i := range order.OrderFunctions(nodes, calls) {
		appendFragments(&result, p, i)
	}
	return result
}

// appendFragments adds a function's first fragment to the hot code, and any others to the cold.
func appendFragments(o *plan.Order, p *plan.Plan, function int32) {
	o.Hot = append(o.Hot, plan.FragmentID{Function: function})
	for i := 1; i < len(p.Functions[function].Fragments); i++ {
		o.Cold = append(o.Cold, plan.FragmentID{Function: function, Fragment: int32(i)})
	}
}
