package instrument

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/cfg"
	"github.com/postlink/postlink/engine/internal/flat"
	"github.com/postlink/postlink/engine/internal/index"
	"github.com/postlink/postlink/engine/internal/x86"
)

// flagConventions lists the functions that depart from the ABI, under which no flag lives across a call.
type flagConventions struct {
	index          *index.Index
	takes, returns []bool
}

// flagUse is what one function's code shows of that.
type flagUse struct {
	takes bool
	// returning are the callees after which it reads flags.
	returning []index.FuncID
}

// newFlagConventions assumes the worst of the code that is not analyzed.
func newFlagConventions(program *cfg.Program) *flagConventions {
	x := program.Index
	c := &flagConventions{x, make([]bool, len(x.Funcs)), make([]bool, len(x.Funcs))}
	for id := range index.FuncID(len(x.Funcs)) {
		if why := program.Stays(x.Owner(id)); why == index.Movable || why == index.OwnSection {
			continue
		}
		c.takes[id] = true
		for _, callee := range worstFlagUse(x, id).returning {
			c.returns[callee] = true
		}
	}
	return c
}

// worstFlagUse stands for the use of a function that has no graph.
func worstFlagUse(x *index.Index, id index.FuncID) flagUse {
	use := flagUse{takes: true}
	for part := range x.Parts(id) {
		for _, ref := range x.RefsOf(part) {
			if ref.Use.IsBranch() && ref.Func != index.None {
				use.returning = append(use.returning, ref.Func)
			}
		}
	}
	return use
}

// learn takes in what the functions just done showed, and returns those that it affects.
func (c *flagConventions) learn(done []index.FuncID, functions []function) (again []index.FuncID) {
	var taking []bool
	for _, id := range done {
		use := &functions[id].flags
		if use.takes && !c.takes[id] {
			if taking == nil {
				taking = make([]bool, len(c.takes))
			}
			c.takes[id], taking[id] = true, true
		}
		for _, callee := range use.returning {
			if !c.returns[callee] {
				c.returns[callee], again = true, append(again, callee)
			}
		}
	}
	for i := 0; taking != nil && i < len(c.index.Refs); i++ {
		if ref := &c.index.Refs[i]; ref.Func != index.None && taking[ref.Func] && ref.Use.IsBranch() {
			again = append(again, c.index.Owner(c.index.RangeAt(ref.Site)))
		}
	}
	slices.Sort(again)
	return slices.Compact(again)
}

// effect is what a run of instructions does to the flags.
type effect struct{ reads, kills x86.FlagSet }

// findLiveFlags computes the flags that are live at the start of each block.
// A call kills none: where the ABI holds, none is live after it anyway.
func (p *planner) findLiveFlags() flagUse {
	g, l := p.graph, &p.builder.Listing
	p.live, p.effects = flat.Cleared(p.live, len(g.Blocks)), flat.Cleared(p.effects, len(g.Blocks))
	for id := range g.Hubs() {
		p.effects[id] = p.effectOf(p.builder.Instructions(id))
	}
	for changed := true; changed; {
		changed = false
		for id := cfg.BlockID(len(g.Blocks)) - 1; id >= 0; id-- {
			live := p.effects[id].reads
			if p.effects[id].kills != x86.AllFlags {
				live |= p.liveAfter(id) &^ p.effects[id].kills
			}
			changed, p.live[id] = changed || live != p.live[id], live
		}
	}
	use := flagUse{takes: p.live[0] != 0}
	for _, call := range g.Calls {
		if call.Callee == index.None {
			continue
		}
		live := p.conventions.returns[g.Func]
		if call.Edge < 0 {
			i, _ := l.Find(call.Addr)
			live = p.liveAt(call.Block, i+1) != 0
		}
		if live {
			use.returning = append(use.returning, call.Callee)
		}
	}
	return use
}

func (p *planner) effectOf(first, end int) (e effect) {
	l := &p.builder.Listing
	for i := first; i < end && e.kills != x86.AllFlags; i++ {
		reads, kills := l.Insts[i].Flags(l.Code(i))
		if l.Insts[i].Flow == x86.Call {
			if callee := p.builder.Index.EntryAt(l.BranchTarget(i)); callee != index.None && p.conventions.takes[callee] {
				reads = x86.AllFlags
			}
		}
		e.reads, e.kills = e.reads|reads&^e.kills, e.kills|kills
	}
	return e
}

// liveAt returns the flags that are live before instruction i of a block.
func (p *planner) liveAt(id cfg.BlockID, i int) x86.FlagSet {
	_, end := p.builder.Instructions(id)
	e := p.effectOf(i, end)
	return e.reads | p.liveAfter(id)&^e.kills
}

func (p *planner) liveAfter(id cfg.BlockID) (live x86.FlagSet) {
	first, end := p.graph.Out(id)
	if first == end && p.conventions.returns[p.graph.Func] {
		return x86.AllFlags
	}
	for _, edge := range p.graph.Edges[first:end] {
		live |= p.liveOn(edge)
	}
	return live
}

func (p *planner) liveOn(edge cfg.Edge) x86.FlagSet {
	if edge.To != cfg.Exit {
		return p.live[edge.To]
	}
	x, block := p.builder.Index, &p.graph.Blocks[edge.From]
	switch target := x.RangeAt(edge.Addr); {
	case p.conventions.returns[p.graph.Func]:
	case target == index.None || x.Funcs[target].Stay == index.OwnSection:
		return 0
	case block.Ending == cfg.FallThrough && block.Has(cfg.HasCall):
		return 0 // after a call that does not return
	case x.EntryAt(edge.Addr) != index.None && !p.conventions.takes[target]:
		return 0
	}
	return x86.AllFlags
}
