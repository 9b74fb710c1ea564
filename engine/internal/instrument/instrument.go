// Package instrument puts counters on the edges off a spanning tree of each
// function's graph, and works the other counts out from them.
package instrument

import (
	"errors"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
)

// ErrNothingMoves is for a binary in which no function can be given counters, such as one that hashes all its code.
var ErrNothingMoves = errors.New("has no function that can be moved; see why with 'postlink optimize --shuffle=1'")

// The runtime and the counter file must agree on the size of a site. This compiles only if they do.
var _ [counters.SiteWords]uint64 = [amd64.TargetSiteWords]uint64{}

// Program is the instrumented code of a binary.
type Program struct {
	// Fragments holds one for each function that could be moved, in the input's order.
	Fragments []*emit.Fragment
	// Counters and Sites are the numbers of plain counters and of target sites.
	Counters, Sites int

	index     *index.Index
	functions []function
}

type function struct {
	code            *emit.Code
	counters, sites int
	// description is the graph as the counter file holds it.
	description []byte
	flags       flagUse
}

// Build instruments every function that can be moved.
func Build(program *cfg.Input, workers parallel.Workers) *Program {
	x := program.Index
	p := &Program{index: x, functions: make([]function, len(x.Funcs))}
	conventions := newFlagConventions(program)
	builders, assemblers := program.Builders(workers), emit.Assemblers(x, workers)
	planners := make([]*planner, workers.Count())
	for i := range planners {
		planners[i] = &planner{builder: &builders[i], conventions: conventions}
	}
	var pending []index.FuncID
	for id := range x.Funcs {
		if x.Funcs[id].Parent == index.None {
			pending = append(pending, index.FuncID(id))
		}
	}
	// The few functions that turn out to pass flags to one another are done again.
	for ; len(pending) > 0; pending = conventions.learn(pending, p.functions) {
		workers.Each(len(pending), func(worker, i int) {
			if g, _ := builders[worker].Borrow(pending[i]); g != nil {
				plan, f := planners[worker].plan(g)
				f.code = assemblers[worker].Assemble(plan)
				p.functions[g.Func] = f
			} else if program.Immovable(pending[i]) == index.Movable {
				p.functions[pending[i]].flags = worstFlagUse(x, pending[i])
			}
		})
	}
	for _, f := range p.functions {
		if f.code != nil {
			f.code.Fragments[0].Align = max(f.code.Fragments[0].Align, 16)
			p.Fragments, p.Counters, p.Sites = append(p.Fragments, &f.code.Fragments[0]), p.Counters+f.counters, p.Sites+f.sites
		}
	}
	return p
}

// PlaceCounters puts the counters at addr, and the target sites after them.
func (p *Program) PlaceCounters(addr vaddr.Out) {
	site := addr + 8*uint32(p.Counters)
	for _, f := range p.functions {
		if f.code != nil {
			f.code.FirstCounter, f.code.FirstSite = addr, site
			addr, site = addr+8*uint32(f.counters), site+8*counters.SiteWords*uint32(f.sites)
		}
	}
}
