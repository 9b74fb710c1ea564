package arm64

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// prover proves a function's indirect jumps. With a tracker, it finds the table that is sure to be in the register
// of each dispatch, follows the result to its jump, and follows the labels to see that nothing is added to them.
type prover struct {
	*decoder
	*arch.Context
	result arch.Jumps
	// tableHubs holds the hub of each table that was found. labelHub is that of the labels, or -1.
	tableHubs map[arch.Table]int32
	labelHub  int32
	// labelsAt caches StoredLabels for whole variables. indexed holds the labels of those that a jump's target is loaded from.
	labelsAt map[vaddr.In][]int
	indexed  map[vaddr.In]bool
	// jumps holds the jumps to the targets of each group of dispatches, by its leader.
	jumps map[valueID][]vaddr.In
	// followsPointer says that a jump goes to a pointer from an unknown place, which may be a label.
	followsPointer bool
}

// switchSite is a dispatch that starts at a position, with its table once that is known.
type switchSite struct {
	dispatch
	first int
	bound uint32
	// hub is -1 until then.
	hub int32
}

type dispatchPart struct {
	*switchSite
	isLoad, isSum bool
}

func (d *decoder) ProveJumps(c *arch.Context) arch.Jumps {
	p := &prover{
		decoder: d, Context: c, labelHub: -1, tableHubs: map[arch.Table]int32{},
		labelsAt: map[vaddr.In][]int{}, indexed: map[vaddr.In]bool{}, jumps: map[valueID][]vaddr.In{},
	}
	sites := d.findSwitchSites()
	d.tracker.solve(d, p, c.Labels)
	for _, site := range sites {
		jumps := p.jumps[d.tracker.leaderOf(valueID(site.first+dispatchLength))]
		p.result.Computed = p.result.Computed || site.hub < 0 || len(jumps) == 0
		for _, jump := range jumps {
			p.result.Dispatches = append(p.result.Dispatches, arch.Dispatch{Jump: jump, Site: d.addr(site.first), Table: site.format, Bound: site.bound})
		}
	}
	if p.result.Computed {
		p.result.Dispatches = nil
	}
	p.result.LabelArithmetic = p.result.LabelArithmetic || p.followsPointer && p.mayHaveHiddenLabels()
	return p.result
}

// findSwitchSites lists the dispatches, and fills in parts.
func (d *decoder) findSwitchSites() (sites []*switchSite) {
	d.parts = flat.Cleared(d.parts, len(d.words))
	for _, adr := range d.notable {
		for i := max(int(adr)-1, 0); i <= int(adr) && d.words[adr].isADR(); i++ {
			if s, ok := d.dispatchAt(i); ok {
				site := &switchSite{dispatch: s, first: i, hub: -1}
				for n := range dispatchLength {
					d.parts[i+n] = dispatchPart{site, d.words[i+n] == s.load, n == dispatchLength-1}
				}
				sites = append(sites, site)
			}
		}
	}
	return sites
}

func (p *prover) returns(i int) likelihood {
	if callee, ok := p.calleeOrSlot(i); ok && p.NeverReturns(callee) {
		return never
	}
	return surely
}

// calleeOrSlot returns the target of the call i, or the word that its block loads the target from, as code does with -fno-plt.
func (p *prover) calleeOrSlot(i int) (vaddr.In, bool) {
	if inst := &p.listing.Insts[i]; inst.Flow == arch.Call {
		return inst.Target, true
	}
	load := p.writer(i, p.words[i].rn())
	if load < 0 {
		return 0, false
	}
	a, isAccess := p.words[load].access()
	if !isAccess || !a.isLoad || !a.isWord() || a.count != 1 || a.index != noReg || a.base == noReg || a.writesBack {
		return 0, false
	}
	page := p.writer(load, a.base)
	if page < 0 || !p.words[page].loadsPage(p.addr(page)) || slices.Max(p.tracker.blockAt[page+1:i+1]) != 0 {
		return 0, false
	}
	return p.target(page) + vaddr.In(a.offset), true
}

func (*prover) seesOnlyAddresses() bool { return false }

func (p *prover) likelySource() int32 { return -1 }

func (p *prover) leave(*state) {}

func (p *prover) valueIn(s *state, r Reg) *value { return &p.tracker.values[s.get(r)] }

func (p *prover) step(i int, s *state) bool {
	word, t := p.words[i], &p.tracker
	if part := p.parts[i]; part.switchSite != nil {
		p.stepDispatch(i, part, s)
		return true
	}
	if p.listing.Insts[i].Flow == arch.IndirectJump {
		p.jump(i, s)
		return true
	}
	if t.isFinal && word.concerns()&concerns(s.known|s.replaced) != 0 {
		p.checkUses(word, s)
	}
	if len(p.Labels) > 0 {
		p.stepWithLabels(i, s)
	}
	return len(p.Labels) > 0
}

func (p *prover) stepDispatch(i int, part dispatchPart, s *state) {
	kind := spent
	if part.isSum {
		kind = switchTarget
	}
	if part.isLoad {
		table := p.valueIn(s, part.load.rn())
		if table.kind == address && part.hub < 0 && !p.tracker.isFinal {
			p.findCases(part.switchSite, table.addr)
		}
		p.result.Computed = p.result.Computed || p.tracker.isFinal && (table.kind != address || table.addr != part.format.Addr)
	}
	s.set(p.words[i].rd(), p.tracker.define(i, kind, p.addr(part.first)), true)
	s.replaced |= only(p.words[i].rd())
}

func (p *prover) findCases(site *switchSite, table vaddr.In) {
	site.format.Addr, site.bound = table, p.indexBound(site.first, site.load.rm(), p.tracker.cameFrom)
	if _, known := p.tableHubs[site.format]; !known {
		p.tableHubs[site.format] = -1
		if cases := p.Cases(site.format, site.bound); len(cases) > 0 {
			p.tableHubs[site.format] = p.tracker.addHub(cases)
		}
	}
	site.hub = p.tableHubs[site.format]
}

// jump sends the state on to all that the indirect jump i may lead to.
func (p *prover) jump(i int, s *state) {
	t, r := &p.tracker, p.words[i].rn()
	switch v := p.valueIn(s, r); {
	case v.kind == switchTarget && t.isFinal:
		p.jumps[t.leaderOf(s.get(r))] = append(p.jumps[t.leaderOf(s.get(r))], p.addr(i))
	case v.kind == switchTarget:
		p.jumpToCases(s.get(r), s)
	case t.isFinal:
		p.result.Computed = p.result.Computed || s.computed.Has(r)
		p.followsPointer = p.followsPointer || v.kind == unknown
	case len(p.Labels) > 0 && (v.kind == label || !p.leavesFrame(i)):
		if p.labelHub < 0 {
			p.labelHub = t.addHub(p.Labels)
		}
		t.propagate(p.labelHub, s, surely)
	}
}

// jumpToCases is for a jump to the target of any dispatch in a group. Compilers let several share a jump.
func (p *prover) jumpToCases(target valueID, s *state) {
	t := &p.tracker
	for member := range t.group(target) {
		if hub := p.parts[int(member)-1].hub; hub >= 0 {
			t.propagate(hub, s, surely)
		}
	}
}

// checkUses fails the proof if an instruction calculates with a label, or uses what a dispatch has left, as that will differ.
func (p *prover) checkUses(word Inst, s *state) {
	reads, _ := word.registers()
	if reads &= s.known | s.replaced; reads == 0 || word.isCopy(s) {
		return
	}
	p.result.Computed = p.result.Computed || reads&s.replaced != 0
	a, isAccess := word.access()
	for ; reads != 0; reads &= reads - 1 {
		switch r := reads.First(); p.valueIn(s, r).kind {
		case switchTarget, spent:
			p.result.Computed = true
		case label:
			// A label may be stored, chosen, tested for null, signed or put in a vector. A narrower operation ignores what it does not need.
			isPassedOn := isAccess && r != a.base && r != a.index || word.isConditionalSelect() || word.isZeroBranch() ||
				word.isPointerAuthentication() || word.class() == floatOrVector
			p.result.LabelArithmetic = p.result.LabelArithmetic || !isPassedOn
		}
	}
}

// stepWithLabels is the tracker's step for a function that has labels, which may be taken, or loaded from variables.
func (p *prover) stepWithLabels(i int, s *state) {
	word, t := p.words[i], &p.tracker
	kind, variable := p.labelSource(word, s)
	t.step(i, s)
	if p.listing.Insts[i].Flow.IsCall() {
		s.computed |= only(0) // the callee may have added a distance to a label
	}
	if made := &t.values[i+1]; kind == unknown && s.get(word.rd()) == valueID(i+1) && made.kind == address {
		if position, _ := p.Find(made.addr); position > 0 {
			kind = label
		}
	}
	if kind != unknown && word.rd() != 31 {
		s.set(word.rd(), t.define(i, kind, variable), false)
	}
}

// labelSource returns the kind of an instruction's result, if that is a label from a variable or another register, or points at labels.
func (p *prover) labelSource(word Inst, s *state) (kind valueKind, variable vaddr.In) {
	if !s.known.Has(word.rn()) && !s.known.Has(word.rm()) {
		return unknown, 0
	}
	from := p.valueIn(s, word.rn())
	a, isAccess := word.access()
	switch isPointer := from.kind == page || from.kind == address || from.kind == inLabels; {
	case word.isConditionalSelect() && (from.kind == label || p.valueIn(s, word.rm()).kind == label):
		return label, 0
	case word.is(0xff000000, opAddRegister):
		for _, v := range []*value{from, p.valueIn(s, word.rm())} {
			if (v.kind == address || v.kind == inLabels) && len(p.labelsIn(v.addr)) > 0 {
				return inLabels, v.addr
			}
		}
	case !isAccess || !isPointer || !a.isLoad || !a.isWord() || a.base == noReg:
	case a.index == noReg && from.kind != inLabels:
		if len(p.StoredLabels(from.addr+vaddr.In(a.offset), false)) > 0 {
			return label, 0
		}
	case len(p.labelsIn(from.addr)) > 0:
		p.indexed[from.addr] = true
		return label, 0
	}
	return unknown, 0
}

func (p *prover) labelsIn(variable vaddr.In) []int {
	labels, known := p.labelsAt[variable]
	if !known {
		labels = p.StoredLabels(variable, true)
		p.labelsAt[variable] = labels
	}
	return labels
}

func (p *prover) mayHaveHiddenLabels() bool {
	inTable := map[int]bool{}
	for variable := range p.indexed {
		for _, i := range p.labelsAt[variable] {
			inTable[i] = len(p.labelsAt[variable]) > 1
		}
	}
	return p.MayHaveHiddenLabels(inTable, func(i int) bool {
		for p.follows(i) && p.listing.Insts[i-1].IsPadding() && p.tracker.cameFrom[i] == 0 {
			i--
		}
		return p.tracker.cameFrom[i] != 0 || p.follows(i)
	})
}
