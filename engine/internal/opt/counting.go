package opt

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// ForCounting is ByProfile for code that is to get probes. Its counts must be those of the
// input's graphs, so nothing is inlined, and no block is kept in the old body, which counts nothing.
func ForCounting(input *cfg.Input, functions []match.Function, workers parallel.Workers) *plan.Plan {
	movable := withGraphs(functions)
	p := &plan.Plan{Functions: make([]plan.Function, len(movable))}
	planners := slices.Repeat([]planner{{scale: scale{countCalls(movable)}, movesAll: true}}, workers.Count())
	workers.Each(len(movable), func(worker, i int) {
		f := &p.Functions[i]
		*f = planners[worker].start(input, movable[i])
		planners[worker].layOut(input.Index, f, &movable[i].Counts)
		f.Calls = planners[worker].remainingCalls(f, nil)
	})
	return p
}
