package opt

import (
	"github.com/postlink/postlink/engine/internal/opt/order"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Order returns the order of a plan's fragments, given the size of each function's first fragment.
// Functions that call each other often become neighbours, and their cold fragments follow in the same order.
func Order(p *plan.Plan, sizes []uint32) (result plan.Order) {
	if p.Shuffle != 0 {
		return shuffledOrder(p)
	}
	nodes := make([]order.Node, len(p.Functions))
	nodeOf := make(map[index.FuncID]int32, len(p.Functions))
	total := 0
	for i := range p.Functions {
		f := &p.Functions[i]
		nodes[i], nodeOf[f.Graph.Func] = order.Node{Size: sizes[i], Count: f.Work}, int32(i)
		total += len(f.Calls)
	}
	calls := make([]order.Call, 0, total)
	for i := range p.Functions {
		for _, call := range p.Functions[i].Calls {
			if callee, moves := nodeOf[call.Callee]; moves {
				calls = append(calls, order.Call{From: int32(i), To: callee, Offset: call.Offset, Count: call.Count})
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
