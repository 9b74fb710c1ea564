package instrument

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// The runtime and the counter file must agree on these sizes. This compiles only if they do.
var (
	_ [counters.SiteWords]uint64    = [arch.TargetSiteWords]uint64{}
	_ [counters.ControlWords]uint64 = [arch.ControlWords]uint64{}
)

// planner places one function's probes at a time. Its slices keep their memory from one function to the next.
type planner struct {
	builder      *cfg.Builder
	prober       *arch.Probing
	conventions  *flagConventions
	calls        *callGraph
	tracedSites  []vaddr.In
	foreignSlots []vaddr.In
	graph        *cfg.Graph
	style        arch.ProbeStyle
	result       plan.Function

	// These serve to choose the arcs that are counted.
	arcs                []arc
	blockHeat, edgeHeat []float32
	entryHeat           float32
	isHeader            []bool
	edgesInto, sets     []int32
	order               []uint64

	// These serve to place the gates. gates has the stubs before each block that is not plain. twinRoots are the blocks that gates lead to.
	roles     []blockRole
	gates     []gate
	isOwnHub  []bool
	twinRoots []cfg.BlockID
	marks     []uint8
	visits    []visit

	// blocks has the blocks in their new order, of which the first hotBlocks are one fragment. position has each one's place in it.
	blocks    []plan.Node
	hotBlocks int32
	position  []int32
	// placed has the place of each stub, with its ID. nodes has the blocks and the stubs in order.
	placed  []place
	nodes   []plan.Node
	hasTwin []bool

	// passed is live at every call and exit. reserved is live everywhere, for the unwind rules, which read frameReads.
	passed, reserved arch.Live
	frameReads       uint64
	// live has the flags that are live at the start of each block. The others serve to compute it.
	live                  []arch.Live
	effects               []effect
	lastInto, earlierInto []int32
	gained                []cfg.BlockID

	// probes has those inside each block, and stubProbes those of all stubs.
	probes     [][]plan.Probe
	stubProbes []plan.Probe
	// code holds the content of all the probes.
	code arch.ProbeCode
	// lastCounter is the latest probe that counts, with what it keeps. The next is mostly the same.
	lastCounter arch.ProbeCode
	lastLive    arch.Live
	refs        cfg.RefFinder
	// entryStub is the stub on the arc from a caller, or 0.
	entryStub plan.StubID
	// hasSite says for each of the graph's calls whether its targets are recorded.
	hasSite []bool

	// These serve describe.
	describedBlocks []profile.Block
	describedArcs   []counters.Arc
	describedCalls  []counters.Call
	buffer          []byte
	descriptions    flat.Arena[byte]
}

// plan instruments the graph that the builder has just made. The next call reuses the plan's memory.
func (p *planner) plan(g *cfg.Graph, guide Guide) (*plan.Function, function) {
	p.graph, p.style = g, arch.NativeProbes
	if p.builder.Index.Funcs[g.Func].Has(index.NoRedZone) {
		p.style = arch.GoProbes
	}
	f := function{flags: p.findLiveFlags()}
	p.orderBlocks(guide.Layout)
	p.chooseRoles()
	p.estimate(guide.Counts)
	p.buildArcs()
	p.chooseCounted()

	p.start(guide.Layout)
	// The gates of blocks come first, since other stubs lead to them.
	for _, isBlockCounter := range []bool{true, false} {
		f.counters = 0
		for i := range p.arcs {
			if a := &p.arcs[i]; a.has(counters.Counted) {
				if a.countsBlock == isBlockCounter {
					p.count(a, uint32(f.counters))
				}
				f.counters++
			}
		}
	}
	for i, edge := range g.Edges {
		if p.result.EdgeStubs[i] == 0 && edge.To != cfg.Exit {
			p.result.EdgeStubs[i] = p.gates[edge.To].test
		}
	}
	f.sites = p.recordTargets()
	f.description = p.describe()

	for _, probes := range p.probes {
		if len(probes) > 1 {
			slices.SortStableFunc(probes, func(a, b plan.Probe) int { return int(a.Addr) - int(b.Addr) })
		}
	}
	if p.result.Twin.Entry == nil && p.roles[0] != tracedBlock {
		p.result.Twin.Entry = new(p.entrance(0, true))
	}
	p.arrange(p.addTwin())
	return &p.result, f
}

// start begins a plan with no probes.
func (p *planner) start(layout *plan.Function) {
	g, last := p.graph, &p.result
	p.probes = slices.Grow(p.probes[:0], len(g.Blocks))[:len(g.Blocks)]
	for id := range p.probes {
		p.probes[id] = p.probes[id][:0]
	}
	p.gates, p.twinRoots, p.entryStub = flat.Cleared(p.gates, len(g.Blocks)), p.twinRoots[:0], 0
	p.code.Code, p.code.Links, p.stubProbes, p.lastCounter = p.code.Code[:0], p.code.Links[:0], p.stubProbes[:0], arch.ProbeCode{}
	p.result = plan.Function{
		Graph: g, Align: 16, Fragments: last.Fragments[:0], Probes: p.probes, Stubs: last.Stubs[:0], EdgeStubs: flat.Cleared(last.EdgeStubs, len(g.Edges)),
		Twin: plan.Twin{EdgeStubs: flat.Cleared(last.Twin.EdgeStubs, len(g.Edges)), Tables: last.Twin.Tables[:0]},
	}
	if layout != nil {
		p.result.Align = layout.Align
	}
}

// addCounter appends a probe that adds one to the function's counter number word, before the instruction at addr.
func (p *planner) addCounter(probes *[]plan.Probe, addr vaddr.In, word uint32, live arch.Live) {
	if p.lastCounter.Code == nil || live != p.lastLive {
		before := p.code
		p.code = p.prober.AppendCount(before, p.style, live|p.reserved)
		p.lastCounter, p.lastLive = p.code.Since(before), live
	}
	probe := flat.Extend(probes)
	probe.Addr, probe.ProbeCode, probe.Word = addr, p.lastCounter, word
}

// inlinePlace finds an instruction that runs exactly when an arc is taken: at the end of a source that has no other
// successor, or at the start of a target that has no other predecessor. Without one, the arc needs a stub.
func (p *planner) inlinePlace(a *arc) (id cfg.BlockID, addr vaddr.In, live arch.Live, found bool) {
	g, insts := p.graph, p.builder.Listing.Insts
	if a.from != cfg.Exit && a.from < g.Hubs() {
		block := &g.Blocks[a.from]
		switch _, end := p.builder.Instructions(a.from); block.Ending {
		case cfg.FallThrough, cfg.Jump:
			return a.from, vaddr.Add(block.Addr, block.Body), p.liveAfter(a.from), true
		case cfg.IndirectJump, cfg.Stop:
			return a.from, insts[end-1].Addr, p.liveAfter(a.from) | p.effectOf(end-1, end).reads, true
		}
	}
	if a.to == cfg.Exit || a.countsBlock || a.has(counters.ToOutside|counters.IsGate) || p.arcsInto(a.to) != 1 {
		return 0, 0, 0, false
	}
	// The probe goes after the mark that lets an indirect branch land here, and after any no-ops, which a tracer may patch.
	// But a no-op that has a field is the first half of an address.
	isSkipped := func(inst *arch.Inst) bool {
		return inst.IsBranchMark() || inst.IsNop() && len(g.RefsIn(inst.Addr, inst.End())) == 0
	}
	i, end := p.builder.Instructions(a.to)
	for i+1 < end && isSkipped(&insts[i]) {
		i++
	}
	if isSkipped(&insts[i]) {
		return a.to, insts[i].End(), p.live[a.to], true
	}
	return a.to, insts[i].Addr, p.live[a.to], true
}

// count adds what counts an arc in a word: a gate, a probe in a block, or a stub with a probe.
func (p *planner) count(a *arc, word uint32) {
	if a.isPointerGate {
		p.result.DirectEntry = new(p.entrance(0, false))
		p.result.DirectEntry.Stub = cmp.Or(p.entryStub, p.result.DirectEntry.Stub)
		p.addGate(0, pointerGateRank, word, *p.result.DirectEntry, p.entrance(0, true))
		return
	}
	if a.heat == exclusiveHeat {
		p.countAfterStore(a, word)
		return
	}
	if id, addr, live, found := p.inlinePlace(a); found {
		p.addCounter(&p.probes[id], addr, word, live)
		return
	}
	if a.countsBlock {
		block, twin := plan.Node{Block: a.to}, plan.Node{Block: a.to, Twin: true}
		if a.has(counters.IsGate) {
			p.gates[a.to] = p.addGate(a.to, loopGateRank, word, block, twin)
		} else {
			door := p.addCountingStub(a, word, block, p.placeAt(a.to, loopGateRank))
			p.gates[a.to] = gate{door, door}
		}
		return
	}
	var stub plan.StubID
	if a.has(counters.IsGate) {
		added := p.addGate(a.to, arcRank, word, p.entrance(a.to, false), p.entrance(a.to, true))
		if stub = added.test; a.isEntry {
			p.result.Twin.Entry = &plan.Node{Stub: added.wait}
		}
	} else {
		at, _ := p.placeStub(a)
		stub = p.addCountingStub(a, word, p.entrance(a.to, false), at)
	}
	switch {
	case a.edge >= 0:
		p.result.EdgeStubs[a.edge] = stub
	case a.isEntry:
		p.entryStub = stub
	default:
		if p.result.PadStubs == nil {
			p.result.PadStubs = map[cfg.BlockID]plan.StubID{}
		}
		p.result.PadStubs[a.to] = stub
	}
}

// arcsInto counts the edges into a block, and the arcs from a caller and from the unwinder.
func (p *planner) arcsInto(id cfg.BlockID) int32 {
	arcs := p.edgesInto[id]
	if id == 0 {
		arcs++
	}
	if p.graph.Blocks[id].Has(cfg.LandingPad) {
		arcs++
	}
	return arcs
}

// liveInStub returns the flags that an arc's stub must keep.
func (p *planner) liveInStub(a *arc) arch.Live {
	if a.to == cfg.Exit {
		return p.liveOn(p.graph.Edges[a.edge])
	}
	return p.live[a.to]
}

// addCountingStub adds a stub that holds only an arc's probe.
func (p *planner) addCountingStub(a *arc, word uint32, next plan.Node, at place) plan.StubID {
	g, probes := p.graph, len(p.stubProbes)
	stub, id := p.addStub(at)
	if a.from != cfg.Exit && a.from < g.Hubs() {
		stub.Exit, stub.Origin = g.Edges[a.edge].Addr, vaddr.Add(g.Blocks[a.from].Addr, g.Blocks[a.from].Body)
	} else {
		stub.Origin = g.Blocks[a.to].Addr
		p.addLandingMark(a.to)
	}
	p.addCounter(&p.stubProbes, stub.Origin, word, p.liveInStub(a))
	stub.Probes, stub.Next = p.stubProbes[probes:], next
	return id
}

// addLandingMark starts a stub that indirect branches enter in place of a block, and so needs the block's mark for that.
func (p *planner) addLandingMark(id cfg.BlockID) {
	if first, _ := p.builder.Instructions(id); p.builder.Listing.Insts[first].IsBranchMark() {
		before := p.code
		p.code.Code = p.prober.AppendMark(before.Code, p.builder.Decoder, first)
		p.stubProbes = append(p.stubProbes, plan.Probe{ProbeCode: p.code.Since(before)})
	}
}

// recordTargets gives the indirect calls their sites, and returns how many there are.
func (p *planner) recordTargets() (sites int) {
	l := p.builder.Listing
	p.hasSite = flat.Cleared(p.hasSite, len(p.graph.Calls))
	for n, call := range p.graph.Calls {
		if call.Callee != index.None {
			continue
		}
		i, _ := l.Find(call.Addr)
		if p.callsOtherFile(&l.Insts[i]) {
			continue
		}
		before := p.code
		p.code, p.hasSite[n] = p.prober.AppendRecordTarget(before, p.style, p.builder.Decoder, i, p.mayPassFlags(call, i))
		if p.hasSite[n] {
			probe := plan.Probe{Addr: call.Addr, ProbeCode: p.code.Since(before), Word: uint32(sites * counters.SiteWords)}
			p.probes[call.Block], sites = append(p.probes[call.Block], probe), sites+1
		}
	}
	return sites
}

// callsOtherFile reports whether an indirect call or jump goes through the GOT to a function that no profile of this file could name.
func (p *planner) callsOtherFile(inst *arch.Inst) bool {
	return slices.ContainsFunc(p.refs.In(p.graph, inst.Addr, inst.End()), func(ref index.Ref) bool {
		_, found := slices.BinarySearch(p.foreignSlots, ref.Target)
		return found
	})
}
