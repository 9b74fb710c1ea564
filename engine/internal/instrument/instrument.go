// Package instrument decides where a program gets its counters.
//
// A profile needs the count of every edge between blocks, but a counter on each would be slow, and
// most are not needed: a block is left as often as it is entered, so the counts depend on each other.
//
//	   | 10               Counting the entry (10) and A->B (3) is enough.
//	   A                  Then A->C is 10 - 3, B->D is 3, C->D is 7,
//	3 / \                 and D returns 10 times.
//	 B   C
//	  \ /
//	   D
//
// In general the edges of any spanning tree can be derived from the others. So the tree is made of
// the edges that are likely to be hot (tree.go, heat.go), and each of the others gets a probe, a few
// instructions that add one to a counter (probes.go). A probe must keep the flags or registers that are
// live (liveness.go, flags.go, scratch.go). Package counters does the subtracting, once the program has run. Threads that run at the
// same time take turns to count (gates.go).
package instrument

import (
	"errors"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// ErrNothingMoves is for a binary in which no function can be given counters, such as one that hashes all its code.
var ErrNothingMoves = errors.New("has no function that can be moved; see why with 'postlink optimize --shuffle=1'")

// Program lists the counters of an instrumented binary.
type Program struct {
	// Counters is the number of plain words, with the runtime's own, and Sites that of target sites.
	Counters, Sites int

	index     *index.Index
	functions []function
}

// function is what is kept of a function once its plan has been assembled.
type function struct {
	counters, sites int
	// description is the graph as the counter file holds it.
	description []byte
	flags       flagUse
}

// Guide is what a profile says of a function. It is zero for one that the profile did not see run.
type Guide struct {
	Counts *cfg.Counts
	// Layout orders the blocks. It keeps none in the old body, and inlines nothing.
	Layout *plan.Function
}

// Build plans the probes of every function that can be moved, and hands each plan to assemble, which must not keep it.
// A function may be handed over again, and then the later plan counts.
func Build(program *cfg.Input, guides map[index.FuncID]Guide, assemble func(worker int, f *plan.Function), workers parallel.Workers) *Program {
	x := program.Index
	p := &Program{Counters: counters.ControlWords, index: x, functions: make([]function, len(x.Funcs))}
	var shared planner
	workers.Run(
		func() { shared.calls = newCallGraph(program) },
		func() { shared.tracedSites, shared.foreignSlots = tracedSites(x), x.ForeignSlots() },
		func() { shared.conventions = newFlagConventions(x, workers) },
	)
	conventions := shared.conventions
	builders := program.Builders(workers)
	planners := make([]*planner, workers.Count())
	for i := range planners {
		planners[i] = new(shared)
		planners[i].builder, planners[i].prober = &builders[i], &x.Arch.Probes
	}
	pending := conventions.allFunctions()
	// The few functions that turn out to pass flags to one another are planned again.
	for ; len(pending) > 0; pending = conventions.learn(pending, p.functions) {
		workers.Each(len(pending), func(worker, i int) {
			if g, _ := builders[worker].Borrow(pending[i]); g != nil {
				planned, f := planners[worker].plan(g, guides[g.Func])
				assemble(worker, planned)
				p.functions[g.Func] = f
			} else {
				p.functions[pending[i]].flags = conventions.useWithoutGraph(pending[i])
			}
		})
	}
	for _, f := range p.functions {
		p.Counters, p.Sites = p.Counters+f.counters, p.Sites+f.sites
	}
	return p
}

// CountersAt returns where each function counts, if the counters start at addr and the target sites follow them.
func (p *Program) CountersAt(addr vaddr.Out) []plan.Counters {
	all := make([]plan.Counters, len(p.functions))
	site := vaddr.Add(addr, counters.WordSize*uint32(p.Counters))
	addr += counters.WordSize * counters.ControlWords
	for i, f := range p.functions {
		all[i] = plan.Counters{FirstCounter: addr, FirstSite: site}
		addr, site = vaddr.Add(addr, counters.WordSize*uint32(f.counters)), vaddr.Add(site, counters.WordSize*counters.SiteWords*uint32(f.sites))
	}
	return all
}
