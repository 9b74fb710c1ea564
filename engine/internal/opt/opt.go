// Package opt decides, from a profile, what the new code is to be.
//
// A compiler without a profile leaves code that runs all the time among code that never does. That wastes
// instruction cache and TLB entries, and makes the usual path jump. So for each function that ran, this package
// orders the blocks so that the usual path falls through, moves those that never ran to a cold fragment,
// aligns hot loops, and inlines small callees. Then it orders the functions so that callers lie near their callees.
//
// The result is a plan.Plan, and nothing is assembled here. The search for a good order is in opt/order, and inlining in opt/inline.
package opt

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/memo"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/opt/inline"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

const (
	// minSavedBranches is inline.Policy.MinSaved.
	minSavedBranches = 0.5
	// A byte of inlined code must save one taken branch for every callsPerByte calls in the whole profile.
	callsPerByte = 4e6
)

// ByProfile plans the functions that have a graph. The memo may be nil.
func ByProfile(input *cfg.Input, functions []match.Function, known *memo.Memo, workers parallel.Workers) *plan.Plan {
	movable := withGraphs(functions)
	allCalls := countCalls(movable)
	callees := movable
	if input.KeepsCalls {
		callees = nil
	}
	price := input.Index.Arch.InlinedBytePrice * float64(allCalls) / callsPerByte
	inliner := inline.New(input.Index, callees, inline.Policy{MinSaved: minSavedBranches, BytePrice: price}, workers)

	p := &plan.Plan{Functions: make([]plan.Function, len(movable))}
	planners := slices.Repeat([]planner{{scale: scale{allCalls}, memo: known}}, workers.Count())
	workers.Each(len(movable), func(worker, i int) {
		g, counts, planner := movable[i].Graph, &movable[i].Counts, &planners[worker]
		f := &p.Functions[i]
		*f = planner.start(input, movable[i])
		f.Inlines, f.Resumed = inliner.Choose(g, counts), inliner.Resumed(g.Func)
		planner.layOut(input.Index, f, counts)
		f.Size, f.Calls = entrySize(input.Index, f), planner.remainingCalls(f, inliner)
		planner.countTakenJumps(f)
	})
	for i := range planners {
		p.TakenBefore, p.TakenAfter = p.TakenBefore+planners[i].takenBefore, p.TakenAfter+planners[i].takenAfter
	}
	return p
}

// start returns a function's plan with what does not depend on the order of its blocks.
func (p *planner) start(input *cfg.Input, f *match.Function) plan.Function {
	align := leastAlignment(input.Index)
	if !input.Index.Arch.PacksLines {
		align = max(align, p.scale.entryAlignment(&f.Counts))
	}
	return plan.Function{Graph: f.Graph, Align: align, Work: Work(f.Graph, &f.Counts)}
}

func countCalls(functions []*match.Function) (calls uint64) {
	for _, f := range functions {
		calls = profile.Add(calls, f.Counts.Entries)
	}
	return calls
}

func withGraphs(functions []match.Function) (movable []*match.Function) {
	for i := range functions {
		if functions[i].Graph != nil {
			movable = append(movable, &functions[i])
		}
	}
	return movable
}
