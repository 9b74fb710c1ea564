package instrument

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Counters that several processors write are slow, and lose updates unless they are locked, which is slower still. So once
// threads or processes run at the same time, they take turns: one counts, and the others run each function's twin, a copy
// with no probes. The choice is made at gates, which lie on every cycle of the program and wherever a pointer leads:
//
//	    first copy                       twin
//	-> test: taking turns? ---- yes ---> wait: my turn, or time to ask? -- yes --> turn: my turn? -- yes --> count
//	   count: time to tick? -- yes -.     |                                        ask
//	   block, with probes           |    block, without                            tick: the runtime decides
//	                                '--------------------------------------------->  '--> either block
//
// A lone thread pays only for the test. Between two gates a thread stays in one copy, so the counts there add up. At a
// gate they need not, so the graph is cut there: what leads to it leaves the function, and its counter is an entry.

// blockRole says how a block is entered from the other blocks of its function.
type blockRole uint8

const (
	plainBlock blockRole = iota
	// gatedBlock is entered through a gate.
	gatedBlock
	// tracedBlock has a place that a tracer may patch, so it has no twin. Every thread enters it through a counter.
	tracedBlock
)

// gate has the two stubs through which a gate is entered.
type gate struct{ test, wait plan.StubID }

// canGate reports whether a gate may stand before a block.
func (p *planner) canGate(id cfg.BlockID) bool {
	isTight := p.calls.tight[p.graph.Func] || id == 0 && p.calls.tightAtEntry[p.graph.Func]
	return id < p.graph.Hubs() && p.prober.FitsGate(p.live[id]|p.reserved) && !p.isExclusive(id) && p.roles[id] != tracedBlock && !isTight
}

// chooseRoles finds the traced blocks, and puts a gate after each and on every loop.
func (p *planner) chooseRoles() {
	g := p.graph
	p.roles = flat.Cleared(p.roles, len(g.Blocks))
	p.findOwnHubs()
	if x := p.builder.Index; x.Funcs[g.Func].Has(index.KeepNops) {
		for id := range g.Hubs() {
			start := g.Blocks[id].Addr
			if id == 0 {
				start -= vaddr.In(x.Funcs[g.Func].PrefixSize)
			}
			if i, _ := slices.BinarySearch(p.tracedSites, start); i < len(p.tracedSites) && p.tracedSites[i] < g.Blocks[id].End() {
				p.roles[id] = tracedBlock
			}
		}
		for _, edge := range g.Edges {
			if p.roles[edge.From] == tracedBlock && edge.To != cfg.Exit && p.canGate(edge.To) {
				p.roles[edge.To] = gatedBlock
			}
		}
	}
	p.gateLoops()
}

// tracedSites returns the places that tracers may patch, in order.
func tracedSites(x *index.Index) (sites []vaddr.In) {
	for _, addr := range x.File.Probes() {
		sites = append(sites, addr)
	}
	for _, refs := range [][]index.Ref{x.Refs, x.Pointers} {
		for i := range refs {
			if refs[i].Use == index.PatchSite {
				sites = append(sites, refs[i].Target)
			}
		}
	}
	slices.Sort(sites)
	return sites
}

// findOwnHubs finds the switches of which the twin can have its own. A table's address must then be taken
// in the block that jumps through it, or a register could carry it past a gate into the other copy.
func (p *planner) findOwnHubs() {
	g, x := p.graph, p.builder.Index
	p.isOwnHub = flat.Cleared(p.isOwnHub, len(g.Blocks))
	if len(g.Tables) == 0 {
		return
	}
	uses, carried := map[vaddr.In]int{}, map[vaddr.In]bool{}
	for _, part := range x.Parts(g.Func) {
		for _, s := range x.SwitchesOf(part) {
			table := x.Tables[s.Table].Addr
			uses[table]++
			carried[table] = carried[table] || g.BlockAt(s.Site) != g.BlockAt(s.Jump)
		}
	}
	for i, t := range g.Tables {
		sharesHub := i > 0 && g.Tables[i-1].Hub == t.Hub || i+1 < len(g.Tables) && g.Tables[i+1].Hub == t.Hub
		// An offset from one copy of a table must not be added to the address of the other.
		p.isOwnHub[t.Hub] = !sharesHub && !carried[t.Addr] && (t.IsAbsolute() || uses[t.Addr] == 1) && !x.Funcs[g.Func].Has(index.KeepNops)
	}
}

// isSharedHub reports whether both copies jump through a hub into the first one. Its edges need gates.
func (p *planner) isSharedHub(id cfg.BlockID) bool { return id >= p.graph.Hubs() && !p.isOwnHub[id] }

// visit is a block on the stack of a depth-first walk, with its edges that are still to be followed.
type visit struct {
	block     cfg.BlockID
	next, end int32
}

// gateLoops puts a gate on each cycle that passes no shared hub. Every cycle has an edge that leads back in a depth-first walk.
func (p *planner) gateLoops() {
	const unseen, open, done = 0, 1, 2
	g := p.graph
	p.marks = flat.Cleared(p.marks, len(g.Blocks))
	enter := func(id cfg.BlockID) {
		first, end := g.Out(id)
		// Neither a call that does not return nor the growing of a stack makes a loop.
		if p.isSharedHub(id) || g.Blocks[id].Has(cfg.EndsInNoReturn|cfg.Restarts) {
			end = first
		}
		p.marks[id], p.visits = open, append(p.visits, visit{id, int32(first), int32(end)})
	}
	for root := range g.Hubs() {
		if p.marks[root] == unseen {
			enter(root)
		}
		for len(p.visits) > 0 {
			top := &p.visits[len(p.visits)-1]
			if top.next == top.end {
				p.marks[top.block], p.visits = done, p.visits[:len(p.visits)-1]
				continue
			}
			from, to := top.block, g.Edges[top.next].To
			top.next++
			switch {
			case to == cfg.Exit || p.marks[to] == done:
			case p.marks[to] == unseen:
				enter(to)
			case p.canGate(to):
				p.roles[to] = gatedBlock
			case p.canGate(from):
				p.roles[from] = gatedBlock
			}
		}
	}
}

// addGate makes the stubs of a gate before a block, which count in a word. They lead to next in the first copy, and to twin.
func (p *planner) addGate(id cfg.BlockID, rank rank, word uint32, next, twin plan.Node) gate {
	first := plan.StubID(len(p.result.Stubs) + 1)
	at := arch.GatePlace{Decoder: p.builder.Decoder, Live: p.live[id] | p.reserved, FrameReads: p.frameReads}
	at.First, at.End = p.builder.Instructions(id)
	stubOf := func(part arch.GatePart) plan.Node { return plan.Node{Stub: first + plan.StubID(part)} }
	// In the order of the parts.
	for i, part := range [...]struct {
		next, taken plan.Node
		place       place
	}{
		arch.GateTest:  {stubOf(arch.GateCount), stubOf(arch.GateWait), p.placeAt(id, rank)},
		arch.GateCount: {next, stubOf(arch.GateTick), p.placeAt(id, rank)},
		arch.GateWait:  {twin, stubOf(arch.GateTurn), p.placeAt(id, rank).inTwin()},
		arch.GateTurn:  {stubOf(arch.GateAsk), stubOf(arch.GateCount), p.placeAfterAll(id).inTwin()},
		arch.GateAsk:   {stubOf(arch.GateTick), plan.Node{}, p.placeAfterAll(id).inTwin()},
		arch.GateTick:  {twin, next, p.placeAfterAll(id).inTwin()},
	} {
		kind := arch.GatePart(i)
		stub, _ := p.addStub(part.place)
		stub.Origin, stub.Next, stub.Taken, stub.Branches = p.graph.Blocks[id].Addr, part.next, part.taken, kind != arch.GateAsk
		probes := len(p.stubProbes)
		// A far call of the twin is an indirect one.
		if kind == arch.GateTest || kind == arch.GateWait && (rank == loopGateRank || id == 0 && p.builder.Index.Spread != index.Near) {
			p.addLandingMark(id)
		}
		before := p.code
		if p.code, stub.Cond = p.prober.AppendGate(before, p.style, kind, at); len(p.code.Code) > len(before.Code) {
			p.stubProbes = append(p.stubProbes, plan.Probe{ProbeCode: p.code.Since(before), Word: word})
		}
		stub.Probes = p.stubProbes[probes:]
	}
	p.twinRoots = append(p.twinRoots, id)
	return gate{stubOf(arch.GateTest).Stub, stubOf(arch.GateWait).Stub}
}

// entrance returns where an edge to a block leads, in the first copy or in the twin.
func (p *planner) entrance(id cfg.BlockID, inTwin bool) plan.Node {
	switch {
	case id == cfg.Exit:
		return plan.Node{Block: cfg.Exit}
	case inTwin:
		return plan.Node{Block: id, Stub: p.gates[id].wait, Twin: true}
	}
	return plan.Node{Block: id, Stub: p.gates[id].test}
}

// addTwin gives a twin to the blocks that the twin's entry or a gate leads to, and says which those are. That leaves out most of what only exceptions reach.
func (p *planner) addTwin() (hasTwin []bool) {
	g, twin := p.graph, &p.result.Twin
	p.hasTwin = flat.Cleared(p.hasTwin, len(g.Blocks))
	reach := func(id cfg.BlockID) {
		if id != cfg.Exit && !p.hasTwin[id] && p.roles[id] != tracedBlock && !p.isSharedHub(id) {
			p.hasTwin[id], p.gained = true, append(p.gained, id)
		}
	}
	reach(0)
	for _, id := range p.twinRoots {
		reach(id)
	}
	for len(p.gained) > 0 {
		id := p.gained[len(p.gained)-1]
		p.gained = p.gained[:len(p.gained)-1]
		for i, end := g.Out(id); i < end; i++ {
			if to := g.Edges[i].To; to != cfg.Exit {
				twin.EdgeStubs[i] = p.gates[to].wait
				reach(to)
			}
		}
	}
	for _, t := range g.Tables {
		twin.Tables = append(twin.Tables, p.hasTwin[t.Hub])
	}
	return p.hasTwin
}
