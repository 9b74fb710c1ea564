package amd64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// findings is what the last pass collects, once the values are final.
type findings struct {
	jumps []switchJump
	// misused holds the origins of the switch values that are used for something other than jumping.
	misused []originID
	// indexed marks the arrays of labels that a jump goes through.
	indexed []bool
	// followsPointer says that a jump goes to a pointer from an unknown place, which may be a label.
	followsPointer bool
}

type switchJump struct {
	position int
	value
}

// check goes through the function once more, at the fixed point, and fills in the result from how the values are used.
func (p *prover) check() {
	f := &findings{indexed: make([]bool, len(p.tables))}
	p.findings = f
	for id := range p.firstHub {
		if p.blocks[id].reached {
			p.visit(id)
		}
	}
	// An instruction whose table address reaches a jump will be redirected to a copy of the table, with other
	// entries. So the proof fails if that address is also used for something else.
	redirected, seen := map[int]bool{}, make([]bool, len(p.origins.nodes))
	anySite := make([]vaddr.In, len(p.tables))
	for _, jump := range f.jumps {
		add := func(id tableID, site vaddr.In) {
			t := &p.tables[id]
			d := arch.Dispatch{Jump: p.Insts[jump.position].Addr, Site: site, Table: arch.TableOfOffsets(t.addr)}
			if t.kind == tableTarget {
				d.Table, d.Bound = arch.TableOfAddresses(t.addr), t.bound
			}
			p.result.Dispatches = append(p.result.Dispatches, d)
		}
		p.origins.walk(jump.origin, seen, func(i int) {
			redirected[i], anySite[p.tableOf[i]] = true, vaddr.Add(p.Insts[i].Addr, uint32(p.Insts[i].DispOff))
			add(p.tableOf[i], anySite[p.tableOf[i]])
		})
		for id := range jump.tables.all {
			if anySite[id] != 0 {
				add(id, anySite[id])
			}
		}
	}
	clear(seen)
	for _, id := range f.misused {
		p.origins.walk(id, seen, func(i int) { p.result.Computed = p.result.Computed || redirected[i] })
	}
	if f.followsPointer && p.mayHaveHiddenLabels() {
		p.result.LabelArithmetic = true
	}
}

func (p *prover) checkJump(i int, v value) {
	f := p.findings
	m, _ := p.Insts[i].Memory(p.Code(i))
	switch {
	case v.has(tableTarget) && v.facts&^certain != tableTarget, v.has(computed | tableEntry | unextendedEntry):
		p.result.Computed = true
	case v.has(tableTarget):
		// findTables has listed the jumps that hold the address of their table themselves.
		if !m.indexesWords() {
			f.jumps = append(f.jumps, switchJump{i, v})
		}
	default:
		for id := range v.tables.all {
			f.indexed[id] = f.indexed[id] || v.has(label) && len(p.tables[id].cases) > 1
		}
		// A switch whose first case is not 0 may index from an address before its table. That is no pointer from an unknown place.
		isSwitch := m.indexesWords() && !p.IsWritable(p.absoluteDisp(i).Target)
		f.followsPointer = f.followsPointer || v.has(unknown) && !isSwitch
		// The callee may have added a distance to a label, even if a table lists them all.
		p.result.LabelArithmetic = p.result.LabelArithmetic || v.has(returned)
	}
}

// checkOperands looks at an instruction that neither passes a value on nor is part of a switch.
func (p *prover) checkOperands(i int, s *state) {
	inst := &p.Insts[i]
	if p.roles[i]&takesLabel != 0 && !inst.is(mapOneByte, 0xc7) {
		p.result.LabelArithmetic = true
	}
	if inst.IsNop() {
		return
	}
	m, _ := inst.Memory(p.Code(i))
	p.checkAddress(m, s)
	registers, calculates := inst.calculatesWith(p.Code(i))
	// A narrower operation may have stale bits in its register, which the program ignores.
	if !calculates || !inst.wide() && !p.Absolute || inst.narrow() || inst.opcodeMap == mapOneByte && inst.opcode&1 == 0 {
		return
	}
	kinds := label
	if inst.wide() {
		kinds |= fromSwitch
	}
	for set := registers & s.followed; set != 0; set &= set - 1 {
		if v := s.get(set.First()); inst.wide() || !v.has(unknown) {
			p.checkUse(v, kinds)
		}
	}
	if inst.mod() != 3 && inst.wide() {
		p.checkUse(p.operand(i, s), kinds)
	}
}

func (p *prover) checkAddress(m Memory, s *state) {
	for set := (only(m.Base) | only(m.Index)) & s.followed; set != 0; set &= set - 1 {
		// An interpreter may keep its table of labels in a register that another of its jumps goes through.
		if v := s.get(set.First()); v.has(labelArray) {
			p.checkUse(v, fromSwitch)
		} else {
			p.checkUse(v, fromSwitch|label)
		}
	}
}

// checkUse records a use that values of the given kinds must not have. It ignores a value that arrives only
// along uncertain edges: if such an edge is never taken, what the register holds there means nothing.
func (p *prover) checkUse(v value, kinds facts) {
	if !v.has(kinds) || v.has(unknown) && !v.has(certain) {
		return
	}
	if v.has(kinds & label) {
		p.result.LabelArithmetic = true
	}
	if v.has(kinds & tableTarget) {
		p.result.Computed = true
	}
	p.findings.misused = append(p.findings.misused, v.origin)
}

func (p *prover) mayHaveHiddenLabels() bool {
	inTable := map[int]bool{}
	for id, t := range p.tables {
		if p.findings.indexed[id] || t.kind == tableTarget {
			for _, i := range t.cases {
				inTable[i] = true
			}
		}
	}
	return p.MayHaveHiddenLabels(inTable, func(i int) bool {
		for p.follows(i) && p.Insts[i-1].IsPadding() && p.roles[i]&isBranchedTo == 0 {
			i--
		}
		return p.roles[i]&isBranchedTo != 0 || p.follows(i)
	})
}
