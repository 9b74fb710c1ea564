package x86

import "slices"

// tracer follows an address forwards from the instruction that loads it.
type tracer struct {
	*Listing
	read  TableReader
	reach reach

	seen    []values
	touched []int
	work    []int
	orphans []int
}

// reach is how far values are followed. Each step costs more, and is needed less often.
type reach uint8

const (
	// toFirstJump stops at the first jump that uses a table.
	toFirstJump reach = iota
	// throughCases goes on into the table's cases, which may hold copies of the jump.
	throughCases
	// throughSwitches goes from any indirect jump to all code that nothing else leads to:
	// a table's address may be loaded before a loop, and pass other switches on its way.
	throughSwitches
)

func (l *Listing) newTracer(read TableReader) *tracer {
	t := &l.tracer
	t.Listing, t.read, t.reach, t.orphans = l, read, toFirstJump, t.orphans[:0]
	if len(t.seen) < len(l.Insts) {
		t.seen, t.touched = make([]values, cap(l.Insts)), t.touched[:0]
	}
	return t
}

// values says which registers may hold a table's address, one of its entries, and their sum.
type values struct {
	bases, entries, targets RegSet
	// spilled has a bit for each stack slot, by number, that may hold the address.
	spilled uint16
}

const calleeSaved RegSet = 1<<RBX | 1<<RBP | 1<<R12 | 1<<R13 | 1<<R14 | 1<<R15

func only(r Reg) RegSet {
	if r == NoReg {
		return 0
	}
	return 1 << r
}

// walk calls step on each instruction that a value from start reaches, until nothing changes.
func (t *tracer) walk(start int, out values, step func(i int, in values) values) {
	for _, i := range t.touched {
		t.seen[i] = values{}
	}
	t.touched = t.touched[:0]
	for i := start; ; out = step(i, t.seen[i]) {
		switch flow := t.Insts[i].Flow; {
		case flow == Jump || flow == CondJump:
			if target, _ := t.Find(t.BranchTarget(i)); target >= 0 {
				t.send(target, out)
			}
		case flow == IndirectJump && t.reach == throughSwitches:
			for _, orphan := range t.orphans {
				t.send(orphan, values{bases: out.bases, spilled: out.spilled})
			}
		}
		if t.follows(i + 1) {
			t.send(i+1, out)
		}
		if len(t.work) == 0 {
			return
		}
		i, t.work = t.work[len(t.work)-1], t.work[:len(t.work)-1]
	}
}

func (t *tracer) send(i int, v values) {
	old := t.seen[i]
	joined := values{old.bases | v.bases, old.entries | v.entries, old.targets | v.targets, old.spilled | v.spilled}
	if joined == old {
		return
	}
	if old == (values{}) {
		t.touched = append(t.touched, i)
	}
	t.seen[i], t.work = joined, append(t.work, i)
}

// carry drops the values that instruction i overwrites, and follows a move.
// A call overwrites none: GCC keeps values in any register that it knows the callee to spare.
func (t *tracer) carry(i int, in values) values {
	kept := ^t.Insts[i].Writes(t.Code(i))
	out := values{in.bases & kept, in.entries & kept, in.targets & kept, in.spilled}
	if to, from, ok := t.Insts[i].move(); ok {
		out.bases |= (in.bases >> from & 1) << to
		out.entries |= (in.entries >> from & 1) << to
		out.targets |= (in.targets >> from & 1) << to
	}
	return out
}

// leaTarget returns the address that instruction i loads, if it is a RIP-relative lea.
func (t *tracer) leaTarget(i int) (uint32, bool) {
	inst := &t.Insts[i]
	if !inst.isLea() || !inst.RIPRelative() || !inst.wide() {
		return 0, false
	}
	return inst.End() + uint32(inst.Disp(t.Code(i))), true
}

// relativeDispatches finds the leas whose address reaches `movslq (base,index,4); add base; jmp`.
// Another lea may give the same address as the end of the array before it, so each is traced alone.
func (t *tracer) relativeDispatches() (found []Dispatch) {
	if t.reach == throughSwitches {
		t.findOrphans()
	}
	for i := range t.Insts {
		table, ok := t.leaTarget(i)
		if !ok {
			continue
		}
		cases := t.read(table, 4)
		if len(cases) == 0 {
			continue
		}
		trace := tableTrace{tracer: t, table: table, cases: cases, leas: []int{i}}
		t.walk(i, values{bases: only(t.Insts[i].reg())}, trace.step)
		if len(trace.jumps) > 0 && t.findsOtherData(i, cases) {
			continue
		}
		for _, jump := range trace.jumps {
			for _, lea := range trace.leas {
				found = append(found, Dispatch{t.Insts[jump].Addr, t.Insts[lea].Addr + uint32(t.Insts[lea].DispOff), table, 4, 0})
			}
		}
	}
	return found
}

// findsOtherData reports whether the table address that a lea loads also serves to find constants, as
// in the assembly of codecs. It looks along the straight way to the jump, and on into the first case.
func (t *tracer) findsOtherData(lea int, cases []int) bool {
	base, next := t.Insts[lea].reg(), cases[0]
	for i := lea + 1; i < len(t.Insts) && (i == cases[0] || t.follows(i)); i++ {
		inst, code := &t.Insts[i], t.Code(i)
		if inst.DispSize > 0 && inst.Disp(code) != 0 && inst.accessesThrough(code, only(base)) {
			return true
		}
		if inst.Flow == Call || inst.Flow == IndirectCall || inst.Writes(code).Has(base) {
			break
		}
		if inst.Flow == IndirectJump && next > 0 {
			i, next = next-1, 0
		}
	}
	return false
}

func (t *tracer) findOrphans() {
	for i := range t.Insts {
		if i > 0 && !t.follows(i) {
			t.orphans = append(t.orphans, i)
		}
	}
}

// tableTrace is the walk from one lea of a table.
type tableTrace struct {
	*tracer
	table       uint32
	cases       []int
	leas, jumps []int
	slots       []Memory
}

func (t *tableTrace) step(i int, in values) values {
	inst, code := &t.Insts[i], t.Code(i)
	out := t.carry(i, in)
	m, _ := inst.Memory(code)
	if to, a, b, ok := inst.sum(code); ok {
		if in.bases.Has(a) && in.entries.Has(b) || in.bases.Has(b) && in.entries.Has(a) {
			out.targets |= only(to)
		}
	} else if to, from, ok := inst.signExtension(); ok && in.entries.Has(from) {
		out.entries |= only(to)
	} else if target, ok := t.leaTarget(i); ok && target == t.table && in.entries != 0 {
		// Unoptimized code loads the address a second time for the addition.
		out.bases |= only(inst.reg())
		if !slices.Contains(t.leas, i) {
			t.leas = append(t.leas, i)
		}
	}
	switch {
	case inst.isLoad32() && m.Disp == 0 && m.Index != NoReg && m.Base != NoReg:
		if in.bases.Has(m.Base) || m.Scale == 1 && in.bases.Has(m.Index) {
			out.entries |= only(inst.reg())
		}
	case inst.isStore64() && in.bases.Has(inst.reg()):
		out.spilled |= t.slot(m, true)
	case inst.isStore64():
		out.spilled &^= t.slot(m, false)
	case inst.isLoad64() && in.spilled&t.slot(m, false) != 0:
		out.bases |= only(inst.reg())
	case inst.Flow == IndirectJump && inst.mod() == 3 && in.targets.Has(inst.rm()):
		if !slices.Contains(t.jumps, i) {
			t.jumps = append(t.jumps, i)
		}
		if t.reach == toFirstJump {
			break
		}
		for _, target := range t.cases {
			t.send(target, values{bases: out.bases, spilled: out.spilled})
		}
	}
	return out
}

// slot returns the bit of a stack slot, or 0 if m is none or has no number.
func (t *tableTrace) slot(m Memory, number bool) uint16 {
	i := slices.Index(t.slots, m)
	if i < 0 {
		if !number || m.Base != RSP && m.Base != RBP || m.Index != NoReg {
			return 0
		}
		i, t.slots = len(t.slots), append(t.slots, m)
	}
	return 1 << i
}
