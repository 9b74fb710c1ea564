package instrument

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// The runtime and the counter file must agree on the size of a site. This compiles only if they do.
var _ [counters.SiteWords]uint64 = [amd64.TargetSiteWords]uint64{}

// planner places one function's probes at a time. Its slices keep their memory from one function to the next.
type planner struct {
	builder     *cfg.Builder
	conventions *flagConventions
	graph       *cfg.Graph
	style       amd64.ProbeStyle
	result      plan.Function

	// These serve to choose the arcs that are counted.
	arcs                []arc
	blockHeat, edgeHeat []float32
	isHeader            []bool
	edgesInto, sets     []int32
	order               []uint64

	// live has the flags that are live at the start of each block. The others serve to compute it.
	live                  []amd64.FlagSet
	effects               []effect
	lastInto, earlierInto []int32
	gained                []cfg.BlockID

	// probes has those inside each block, and stubProbes those of all stubs.
	probes     [][]plan.Probe
	stubProbes []plan.Probe
	// code and links hold the content of all the probes.
	code  []byte
	links []amd64.Link
	// The new code is the entry's stub if it has one, each block followed by its stubAfter, and then lastStubs.
	nodes, stubAfter, lastStubs []plan.Node
	// hasSite says for each of the graph's calls whether its targets are recorded.
	hasSite []bool

	// These serve describe.
	describedBlocks []profile.Block
	describedArcs   []counters.Arc
	describedCalls  []counters.Call
	buffer          []byte
}

// plan instruments the graph that the builder has just made. The next call reuses the plan's memory.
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
	p.stubAfter, p.nodes, p.lastStubs = flat.Cleared(p.stubAfter, len(g.Blocks)), p.nodes[:0], p.lastStubs[:0]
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

	for id := range g.Hubs() {
		slices.SortStableFunc(p.probes[id], func(a, b plan.Probe) int { return int(a.Addr) - int(b.Addr) })
		p.nodes = append(p.nodes, plan.Node{Block: id})
		if p.stubAfter[id].Stub != 0 {
			p.nodes = append(p.nodes, p.stubAfter[id])
		}
	}
	p.nodes = append(p.nodes, p.lastStubs...)
	p.result.Fragments = [][]plan.Node{p.nodes}
	return &p.result, f
}

// counter returns a probe that adds one to the function's counter number word, before the instruction at addr.
func (p *planner) counter(addr vaddr.In, word uint32, live amd64.FlagSet) plan.Probe {
	code, links := len(p.code), len(p.links)
	p.code, p.links = p.style.AppendCount(p.code, p.links, amd64.CountingChanges(live))
	return plan.Probe{Addr: addr, Code: p.code[code:], Links: p.links[links:], Word: word}
}

// count places an arc's probe where it runs exactly when the arc is taken: at the end of a source that
// has no other successor, at the start of a target that has no other predecessor, or else in a stub.
func (p *planner) count(a arc, word uint32) {
	g, insts := p.graph, p.listing().Insts
	if a.from != cfg.Exit && a.from < g.Hubs() {
		block := &g.Blocks[a.from]
		switch _, end := p.builder.Instructions(a.from); block.Ending {
		case cfg.FallThrough, cfg.Jump:
			p.probes[a.from] = append(p.probes[a.from], p.counter(vaddr.Add(block.Addr, block.Body), word, p.liveAfter(a.from)))
			return
		case cfg.IndirectJump, cfg.Stop:
			p.probes[a.from] = append(p.probes[a.from], p.counter(insts[end-1].Addr, word, p.liveAfter(a.from)))
			return
		}
	}
	if a.to != cfg.Exit && p.arcsInto(a.to) == 1 {
		// The probe goes after the mark that lets an indirect branch land here, and after any no-ops, which a tracer may patch.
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

// addStub makes an arc pass through a new block that holds only its probe.
func (p *planner) addStub(a arc, word uint32) {
	g, l := p.graph, p.listing()
	var stub plan.Stub
	isBranch := a.from != cfg.Exit && a.from < g.Hubs()
	var live amd64.FlagSet
	probes := len(p.stubProbes)
	if isBranch {
		stub.Exit, stub.Origin, live = g.Edges[a.edge].Addr, vaddr.Add(g.Blocks[a.from].Addr, g.Blocks[a.from].Body), p.liveOn(g.Edges[a.edge])
	} else {
		stub.Origin, live = g.Blocks[a.to].Addr, p.live[a.to]
		// The stub becomes the target of an indirect branch, so it needs the block's mark for that.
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
		// A block's last edge is the one that falls through, and goes on doing so.
		p.stubAfter[a.from] = node
		return
	case a.edge < 0 && a.to == 0 && len(p.nodes) == 0:
		p.nodes = append(p.nodes, node)
		return
	case a.edge < 0:
		if p.result.PadStubs == nil {
			p.result.PadStubs = map[cfg.BlockID]plan.StubID{}
		}
		p.result.PadStubs[a.to] = node.Stub
	}
	p.lastStubs = append(p.lastStubs, node)
}

// recordTargets gives the indirect calls their sites, and returns how many there are.
func (p *planner) recordTargets() (sites int) {
	l := p.listing()
	p.hasSite = flat.Cleared(p.hasSite, len(p.graph.Calls))
	for n, call := range p.graph.Calls {
		if call.Callee != index.None {
			continue
		}
		i, _ := l.Find(call.Addr)
		code, links := len(p.code), len(p.links)
		p.code, p.links, p.hasSite[n] = p.style.AppendRecordTarget(p.code, p.links, &l.Insts[i].Inst, l.Code(i))
		if p.hasSite[n] {
			probe := plan.Probe{Addr: call.Addr, Code: p.code[code:], Links: p.links[links:], Word: uint32(sites * counters.SiteWords), IsSite: true}
			p.probes[call.Block], sites = append(p.probes[call.Block], probe), sites+1
		}
	}
	return sites
}

// listing returns the instructions of the function that is being planned.
func (p *planner) listing() *amd64.Listing { return p.builder.Decoder.(*amd64.Listing) }
