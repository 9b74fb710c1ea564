package instrument

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// planner places one function's probes at a time. Its slices are scratch space.
type planner struct {
	builder     *cfg.Builder
	conventions *flagConventions
	graph       *cfg.Graph
	style       amd64.ProbeStyle

	arcs                []arc
	blockHeat, edgeHeat []float32
	isHeader            []bool
	// entering counts the edges into each block.
	entering, sets []int32
	order          []uint64
	live           []amd64.FlagSet
	effects        []effect
	// These serve spreadLiveFlags.
	lastInto, earlierInto []int32
	gained                []cfg.BlockID

	// probes holds each block's, and inline the stub that follows each block.
	probes        [][]plan.Probe
	inline        []plan.Node
	entry, others []plan.Node
	stubProbes    []plan.Probe
	// hasSite runs parallel to the graph's calls.
	hasSite []bool
	result  plan.Function
	code    []byte
	links   []amd64.Link

	// These serve describe.
	describedArcs  []counters.Arc
	describedCalls []counters.Call
	buffer         []byte
}

// plan instruments the builder's last graph. The plan lasts until the next call.
func (p *planner) plan(g *cfg.Graph) (*plan.Function, function) {
	p.graph, p.style = g, amd64.NativeProbes
	if p.builder.Index.Funcs[g.Func].Has(index.NoRedZone) {
		p.style = amd64.GoProbes
	}
	f := function{flags: p.findLiveFlags()}
	p.buildArcs()
	p.chooseCounted()

	p.probes = slices.Grow(p.probes[:0], len(g.Blocks))[:len(g.Blocks)]
	for id := range p.probes {
		p.probes[id] = p.probes[id][:0]
	}
	p.inline, p.entry, p.others = flat.Cleared(p.inline, len(g.Blocks)), p.entry[:0], p.others[:0]
	p.code, p.links, p.stubProbes = p.code[:0], p.links[:0], p.stubProbes[:0]
	p.result = plan.Function{Graph: g, Align: 16, Probes: p.probes, Stubs: p.result.Stubs[:0], EdgeStubs: flat.Cleared(p.result.EdgeStubs, len(g.Edges))}
	for _, a := range p.arcs {
		if a.counted {
			p.count(a, uint32(f.counters))
			f.counters++
		}
	}
	f.sites = p.recordTargets()
	f.description = p.describe()

	nodes := p.entry
	for id := range g.Hubs() {
		slices.SortStableFunc(p.probes[id], func(a, b plan.Probe) int { return int(a.Addr) - int(b.Addr) })
		if nodes = append(nodes, plan.Node{Block: id}); p.inline[id].Stub != 0 {
			nodes = append(nodes, p.inline[id])
		}
	}
	p.entry = append(nodes, p.others...)
	p.result.Fragments = [][]plan.Node{p.entry}
	return &p.result, f
}

// counter returns a probe that adds one. It changes all flags but the carry.
func (p *planner) counter(addr, word uint32, live amd64.FlagSet) plan.Probe {
	code, links := len(p.code), len(p.links)
	p.code, p.links = p.style.AppendCount(p.code, p.links, live&^amd64.CF != 0)
	return plan.Probe{Addr: addr, Code: p.code[code:], Links: p.links[links:], Word: word}
}

// count puts an arc's counter in its source or target, if either has no other such arc, or else in a stub.
func (p *planner) count(a arc, word uint32) {
	g, insts := p.graph, p.builder.Listing.Insts
	if a.from != cfg.Exit && a.from < g.Hubs() {
		block := &g.Blocks[a.from]
		switch _, end := p.builder.Instructions(a.from); block.Ending {
		case cfg.FallThrough, cfg.Jump:
			p.probes[a.from] = append(p.probes[a.from], p.counter(block.Addr+block.Body, word, p.liveAfter(a.from)))
			return
		case cfg.IndirectJump, cfg.Stop:
			p.probes[a.from] = append(p.probes[a.from], p.counter(insts[end-1].Addr, word, p.liveAfter(a.from)))
			return
		}
	}
	if a.to != cfg.Exit && p.waysInto(a.to) == 1 {
		// What marks a branch target, and what other tools patch, stays at the start.
		i, end := p.builder.Instructions(a.to)
		for i+1 < end && (insts[i].IsEndBranch() || insts[i].IsNop()) {
			i++
		}
		addr := insts[i].Addr
		if insts[i].IsEndBranch() || insts[i].IsNop() {
			addr = insts[i].End()
		}
		p.probes[a.to] = slices.Insert(p.probes[a.to], 0, p.counter(addr, word, p.live[a.to]))
		return
	}
	p.addStub(a, word)
}

func (p *planner) waysInto(id cfg.BlockID) int32 {
	ways := p.entering[id]
	if id == 0 {
		ways++
	}
	if p.graph.Blocks[id].Has(cfg.LandingPad) {
		ways++
	}
	return ways
}

func (p *planner) addStub(a arc, word uint32) {
	g, l := p.graph, &p.builder.Listing
	var stub plan.Stub
	isBranch := a.from != cfg.Exit && a.from < g.Hubs()
	var live amd64.FlagSet
	probes := len(p.stubProbes)
	if isBranch {
		stub.Exit, stub.Origin, live = g.Edges[a.edge].Addr, g.Blocks[a.from].Addr+g.Blocks[a.from].Body, p.liveOn(g.Edges[a.edge])
	} else {
		stub.Origin, live = g.Blocks[a.to].Addr, p.live[a.to]
		if first, _ := p.builder.Instructions(a.to); l.Insts[first].IsEndBranch() {
			p.stubProbes = append(p.stubProbes, plan.Probe{Code: l.Code(first)[:l.Insts[first].Len]})
		}
	}
	p.stubProbes = append(p.stubProbes, p.counter(stub.Origin, word, live))
	stub.Probes = p.stubProbes[probes:]
	p.result.Stubs = append(p.result.Stubs, stub)
	node := plan.Node{Block: a.to, Stub: plan.StubID(len(p.result.Stubs))}
	if a.edge >= 0 {
		p.result.EdgeStubs[a.edge] = node.Stub
	}
	switch {
	case isBranch && (int(a.edge)+1 == len(g.Edges) || g.Edges[a.edge+1].From != a.from):
		p.inline[a.from] = node
		return
	case a.edge < 0 && a.to == 0 && len(p.entry) == 0:
		p.entry = append(p.entry, node)
		return
	case a.edge < 0:
		if p.result.PadStubs == nil {
			p.result.PadStubs = map[cfg.BlockID]plan.StubID{}
		}
		p.result.PadStubs[a.to] = node.Stub
	}
	p.others = append(p.others, node)
}

// recordTargets gives the indirect calls their sites, and returns how many there are.
func (p *planner) recordTargets() (sites int) {
	l := &p.builder.Listing
	p.hasSite = flat.Cleared(p.hasSite, len(p.graph.Calls))
	for n, call := range p.graph.Calls {
		if call.Callee != index.None {
			continue
		}
		i, _ := l.Find(call.Addr)
		code, links := len(p.code), len(p.links)
		if p.code, p.links, p.hasSite[n] = p.style.AppendRecordTarget(p.code, p.links, &l.Insts[i].Inst, l.Code(i)); p.hasSite[n] {
			probe := plan.Probe{Addr: call.Addr, Code: p.code[code:], Links: p.links[links:], Word: uint32(sites * counters.SiteWords), IsSite: true}
			p.probes[call.Block], sites = append(p.probes[call.Block], probe), sites+1
		}
	}
	return sites
}
