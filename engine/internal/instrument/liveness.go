package instrument

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// effect is what a run of instructions does to the flags: which it reads before it has set them, and which it sets.
type effect struct{ reads, kills arch.Live }

// findLiveFlags computes the flags that are live at the start of each block.
// A call is taken to set no flag. That is safe, and costs nothing in code that keeps to the ABI, which reads none after a call.
func (p *planner) findLiveFlags() flagUse {
	g, l := p.graph, p.builder.Listing
	p.passed, p.frameReads = p.passedOn(), g.Frame.Reads()
	if p.reserved = p.prober.NamedByFrame(p.frameReads); p.style != arch.GoProbes {
		p.reserved |= p.prober.GoOnly
	}
	p.live, p.effects = flat.Cleared(p.live, len(g.Blocks)), flat.Cleared(p.effects, len(g.Blocks))
	for id := range g.Hubs() {
		p.effects[id] = p.effectOf(p.builder.Instructions(id))
	}
	p.spreadLiveFlags()
	use := flagUse{takes: p.live[0] != 0}
	// Calls are in order, so one pass back through a block serves all of its calls.
	block, next, live := cfg.Exit, 0, arch.Live(0)
	for _, call := range slices.Backward(g.Calls) {
		isRead := p.conventions.returns[g.Func]
		if call.Edge < 0 {
			if call.Block != block {
				block, live = call.Block, p.liveAfter(call.Block)
				_, next = p.builder.Instructions(block)
			}
			i, _ := l.Find(call.Addr)
			e := p.effectOf(i+1, next)
			live, next = e.reads|live&^e.kills, i+1
			isRead = live != 0
			// All flags merely count as live, as at a system call. And a call of another file, such as abort, may not come back.
			if call.Callee == index.None && isRead && live != p.prober.All && !p.callsOtherFile(&l.Insts[i]) {
				use.readsAfterPointer = true
			}
			if call.Callee != index.None && isRead && p.conventions.keepsScratch == nil && isTestedAfter(p.builder.Index, call.Callee, l.Insts[i].End()) {
				use.tested = append(use.tested, call.Callee)
			}
		}
		if isRead && call.Callee != index.None {
			use.returning = append(use.returning, call.Callee)
		}
	}
	return use
}

// spreadLiveFlags carries each flag back along the edges, from where it is read to where it is set.
// A block is visited again only when it gains a flag, so the cost is linear.
func (p *planner) spreadLiveFlags() {
	g := p.graph
	// The edges into each block form a linked list: lastInto has its head, and earlierInto each edge's
	// link. Both hold a position in Edges plus one, so that 0 ends the list.
	p.lastInto, p.earlierInto = flat.Cleared(p.lastInto, len(g.Blocks)), flat.Cleared(p.earlierInto, len(g.Edges))
	for i, edge := range g.Edges {
		if edge.To != cfg.Exit {
			p.earlierInto[i], p.lastInto[edge.To] = p.lastInto[edge.To], int32(i+1)
		}
	}
	gain := func(id cfg.BlockID, flags arch.Live) {
		if flags&^p.live[id] != 0 {
			p.live[id], p.gained = p.live[id]|flags, append(p.gained, id)
		}
	}
	for id := range cfg.BlockID(len(g.Blocks)) {
		gain(id, p.effects[id].reads)
		if p.effects[id].kills != p.prober.All {
			gain(id, p.liveAfter(id)&^p.effects[id].kills)
		}
	}
	for len(p.gained) > 0 {
		id := p.gained[len(p.gained)-1]
		p.gained = p.gained[:len(p.gained)-1]
		for i := p.lastInto[id]; i != 0; i = p.earlierInto[i-1] {
			from := g.Edges[i-1].From
			gain(from, p.live[id]&^p.effects[from].kills)
		}
	}
}

// effectOf is for the instructions from first up to end.
func (p *planner) effectOf(first, end int) (e effect) {
	l := p.builder.Listing
	for i := first; i < end && e.kills != p.prober.All; i++ {
		reads, kills := p.prober.Effect(p.builder.Decoder, i)
		flow := l.Insts[i].Flow
		if flow.IsCall() || flow == arch.Trap {
			reads |= p.passed
		}
		if flow == arch.Call && p.takesFlags(&l.Insts[i]) {
			reads = p.prober.All
		}
		e.reads, e.kills = e.reads|reads&^e.kills, e.kills|kills
	}
	return e
}

// takesFlags reports whether a direct call leads to code that reads flags which were set before.
func (p *planner) takesFlags(call *arch.Inst) bool {
	if callee := p.calleeOf(call); callee != index.None {
		return p.conventions.takes[callee]
	}
	return p.conventions.keepsScratch == nil && p.prober.FollowScratch(p.builder.Index.File, call.Target) == arch.SeenRead
}

// calleeOf returns the function that a direct call enters, or None. The call's field mostly says so, which spares a look-up.
func (p *planner) calleeOf(call *arch.Inst) index.FuncID {
	if refs := p.refs.In(p.graph, call.Addr, call.End()); len(refs) > 0 && refs[0].Target == call.Target && refs[0].Func != index.None {
		return refs[0].Func
	}
	return p.builder.Index.EntryAt(call.Target)
}

// mayPassFlags reports whether flags may be in use at an indirect call or jump, which is instruction i: if they are read
// after it, if some function reads those that come with a pointer to it, or if the last instruction to set them did nothing else.
func (p *planner) mayPassFlags(call cfg.Call, i int) bool {
	const farthest = 64
	l := p.builder.Listing
	first, end := p.builder.Instructions(call.Block)
	e, after := p.effectOf(i, min(end, i+farthest)), p.liveAfter(call.Block)
	if i+farthest < end {
		after = p.prober.All
	}
	if p.conventions.pointersTake || e.reads|after&^e.kills != 0 {
		return true
	}
	for at := i - 1; at >= max(first, i-farthest) && l.Insts[at].Flow == arch.Next; at-- {
		if reads, kills := p.prober.Effect(p.builder.Decoder, at); kills != 0 {
			return p.prober.OnlyCompares(p.builder.Decoder, at)
		} else if reads != 0 {
			break
		}
	}
	return false
}

// liveAfter returns the flags that are live at the end of a block.
func (p *planner) liveAfter(id cfg.BlockID) (live arch.Live) {
	first, end := p.graph.Out(id)
	if first == end && p.conventions.returns[p.graph.Func] {
		return p.prober.All
	}
	if first == end {
		return p.passed
	}
	for _, edge := range p.graph.Edges[first:end] {
		live |= p.liveOn(edge)
	}
	return live
}

// liveOn returns the flags that are live on an edge. If that leaves the function, all are, unless the target is known to read none.
func (p *planner) liveOn(edge cfg.Edge) arch.Live {
	if edge.To != cfg.Exit {
		return p.live[edge.To]
	}
	x, block := p.builder.Index, &p.graph.Blocks[edge.From]
	switch target := x.RangeAt(edge.Addr); {
	case p.conventions.returns[p.graph.Func]:
	case target == index.None || x.Funcs[target].Immovable == index.OutsideText:
		return p.passed
	case block.Ending == cfg.FallThrough && block.Has(cfg.HasCall):
		return p.passed // after a call that does not return
	case x.EntryAt(edge.Addr) != index.None && !p.conventions.takes[target]:
		return p.passed
	}
	return p.prober.All
}
