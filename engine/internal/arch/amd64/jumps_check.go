package amd64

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

// judge goes through the function once more, and looks at what is done with the values.
func (p *prover) judge() {
	f := &findings{indexed: make([]bool, len(p.tables))}
	p.findings = f
	for id := range p.firstHub {
		if p.blocks[id].reached {
			p.visit(id)
		}
	}
	// The sites that reach a jump will name a copy of the table, which is good for nothing else.
	redirected, seen := map[int]bool{}, make([]bool, len(p.origins.nodes))
	anySite := make([]uint32, len(p.tables))
	for _, jump := range f.jumps {
		add := func(id tableID, site uint32) {
			t := &p.tables[id]
			d := Dispatch{Jump: p.Insts[jump.position].Addr, Site: site, Table: t.addr, EntrySize: 4}
			if t.kind == tableTarget {
				d.EntrySize, d.Bound = 8, t.bound
			}
			p.result.Dispatches = append(p.result.Dispatches, d)
		}
		p.origins.walk(jump.origin, seen, func(i int) {
			redirected[i], anySite[p.tableOf[i]] = true, p.Insts[i].Addr+uint32(p.Insts[i].DispOff)
			add(p.tableOf[i], anySite[p.tableOf[i]])
		})
		for _, id := range jump.tables {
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

func (p *prover) judgeJump(i int, v value) {
	f := p.findings
	m, _ := p.Insts[i].Memory(p.Code(i))
	switch {
	case v.has(tableTarget) && v.facts&^certain != tableTarget, v.has(computed | tableEntry | unextendedEntry):
		p.result.Computed = true
	case v.has(tableTarget):
		// findTables has listed the jumps that name their table themselves.
		if !m.indexesWords() {
			f.jumps = append(f.jumps, switchJump{i, v})
		}
	default:
		for _, id := range v.tables {
			f.indexed[id] = f.indexed[id] || id != 0 && v.has(label) && len(p.tables[id].cases) > 1
		}
		// A switch whose first case is not 0 may name an address before its table.
		isSwitch := m.indexesWords() && !p.IsWritable(uint32(m.Disp))
		f.followsPointer = f.followsPointer || v.has(unknown) && !isSwitch
		// The callee may have added a distance to a label, even if a table lists them all.
		p.result.LabelArithmetic = p.result.LabelArithmetic || v.has(returned)
	}
}

// judgeOperands looks at an instruction that neither passes a value on nor is part of a switch.
func (p *prover) judgeOperands(i int, s *state) {
	inst := &p.Insts[i]
	if p.roles[i]&takesLabel != 0 && !inst.is(mapOneByte, 0xc7) {
		p.result.LabelArithmetic = true
	}
	if inst.IsNop() {
		return
	}
	m, _ := inst.Memory(p.Code(i))
	p.judgeAddress(m, s)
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
		if v := s.get(set.first()); inst.wide() || !v.has(unknown) {
			p.judgeUse(v, kinds)
		}
	}
	if inst.mod() != 3 && inst.wide() {
		p.judgeUse(p.operand(i, s), kinds)
	}
}

func (p *prover) judgeAddress(m Memory, s *state) {
	for set := (only(m.Base) | only(m.Index)) & s.followed; set != 0; set &= set - 1 {
		// An interpreter may keep its table of labels in a register that another of its jumps goes through.
		if v := s.get(set.first()); v.has(labelArray) {
			p.judgeUse(v, fromSwitch)
		} else {
			p.judgeUse(v, fromSwitch|label)
		}
	}
}

// judgeUse notes a use that values of the given kinds must not have. A register that
// is dead on a doubtful way may hold anything there, so such a way alone shows nothing.
func (p *prover) judgeUse(v value, kinds facts) {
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

// mayHaveHiddenLabels judges a function that jumps to pointers from memory, which other code may have
// worked out as a label plus a distance. A distance has no relocation, so only the labels' pattern
// tells. A threaded interpreter hands out the address of each handler, and most handlers have no other way in.
// Code with distances hands out a few labels to count from.
func (p *prover) mayHaveHiddenLabels() bool {
	const fewest = 3
	inTable := map[int]bool{}
	for id, t := range p.tables {
		if p.findings.indexed[id] || t.kind == tableTarget {
			for _, i := range t.cases {
				inTable[i] = true
			}
		}
	}
	handedOut, handlers := 0, 0
	for _, i := range p.Labels {
		if inTable[i] {
			continue
		}
		before := i
		for p.follows(before) && p.Insts[before-1].IsPadding() && p.roles[before]&isBranchedTo == 0 {
			before--
		}
		if handedOut++; p.roles[before]&isBranchedTo == 0 && !p.follows(before) {
			handlers++
		}
	}
	return handedOut > 0 && (handedOut < fewest || 2*handlers <= handedOut)
}
