// Package opt decides which blocks go where: their order, the split
// into hot and cold, the alignment, and the order of the functions.
package opt

import (
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/opt/order"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
)

// Text is the new code, assembled and in order. Every function's entry is in Hot.
type Text struct {
	Hot, Cold []*emit.Fragment
	// TakenBefore and TakenAfter count the jumps that are taken inside the moved functions.
	TakenBefore, TakenAfter uint64
}

// ByProfile lays out the functions that have a graph.
func ByProfile(p *cfg.Input, functions []match.Function, workers parallel.Workers) *Text {
	x, movable := p.Index, withGraphs(functions)
	var calls uint64
	for _, f := range movable {
		calls = profile.Add(calls, f.Counts.Entries)
	}
	inliner := newInliner(p, movable, minSaved, float64(calls)/callsPerByte, workers)
	placed := make([]placedFunction, len(movable))
	assemblers, planners := emit.Assemblers(x, workers), make([]planner, workers.Count())
	workers.Each(len(movable), func(worker, i int) {
		f := movable[i]
		plan := planners[worker].plan(x, f.Graph, &f.Counts)
		inliner.apply(plan, &f.Counts)
		placed[i] = placedFunction{code: assemblers[worker].Assemble(plan), calls: planners[worker].hotCalls(inliner), work: Work(f.Graph, &f.Counts)}
		placed[i].takenBefore, placed[i].takenAfter = takenJumps(plan, &f.Counts)
	})

	text := &Text{}
	for _, i := range orderFunctions(x, placed) {
		f := &placed[i]
		text.TakenBefore, text.TakenAfter = text.TakenBefore+f.takenBefore, text.TakenAfter+f.takenAfter
		hot := &f.code.Fragments[0]
		hot.Align = max(hot.Align, entryAlignment(movable[i].Counts.Entries, calls))
		if text.Hot = append(text.Hot, hot); len(f.code.Fragments) > 1 {
			text.Cold = append(text.Cold, &f.code.Fragments[1])
		}
	}
	return text
}

func withGraphs(functions []match.Function) (movable []*match.Function) {
	for i := range functions {
		if functions[i].Graph != nil {
			movable = append(movable, &functions[i])
		}
	}
	return movable
}

type placedFunction struct {
	code *emit.Code
	// calls have function IDs as To.
	calls                         []order.Call
	work, takenBefore, takenAfter uint64
}

func orderFunctions(x *index.Index, placed []placedFunction) []int32 {
	nodes := make([]order.Node, len(placed))
	// nodeOf is offset by one, so that 0 is a function that stays.
	nodeOf := make([]int32, len(x.Funcs))
	total := 0
	for i, f := range placed {
		total += len(f.calls)
		nodes[i] = order.Node{Size: f.code.Fragments[0].Size(), Count: f.work}
		nodeOf[f.code.Func] = int32(i + 1)
	}
	calls := make([]order.Call, 0, total)
	for i, f := range placed {
		for _, call := range f.calls {
			if call.From, call.To = int32(i), nodeOf[call.To]-1; call.To >= 0 {
				calls = append(calls, call)
			}
		}
	}
	return order.OrderFunctions(nodes, calls)
}
