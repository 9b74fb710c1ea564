package x86

import "slices"

// Dispatch ties an indirect jump to a switch table that it goes through.
type Dispatch struct {
	// Jump is the jump's address, and Site that of a 32-bit field that names the table.
	Jump, Site uint32
	Table      uint32
	// EntrySize is 4 for offsets from the table, and 8 for addresses.
	EntrySize uint32
	// Bound is the number of entries that a check before the jump allows, or 0.
	Bound uint32
}

// TableReader returns the positions of the instructions that the leading
// entries of a table at addr lead to. It returns none for other data.
// The result lasts until the next call.
type TableReader func(addr, entrySize uint32) []int

// lookBack bounds the searches through the instructions that lead to a jump.
const lookBack = 64

// Dispatches finds the function's switches. proved is false if some other
// jump goes to an address that it computes.
func (l *Listing) Dispatches(read TableReader) (found []Dispatch, proved bool) {
	var computed []uint32
	throughRegister := false
	for i := range l.Insts {
		if l.Insts[i].Flow != IndirectJump {
			continue
		}
		source := l.jumpSource(i)
		if d, ok := l.absoluteDispatch(i, source); ok && len(read(d.Table, d.EntrySize)) > 0 {
			found = append(found, d)
		} else if source < 0 {
			throughRegister = true
		} else if l.Insts[source].isArithmetic() && !l.addsLargeConstant(source) {
			throughRegister, computed = true, append(computed, l.Insts[i].Addr)
		}
	}
	if !throughRegister {
		return found, true
	}
	t := l.newTracer(read)
	for _, t.reach = range []reach{toFirstJump, throughCases, throughSwitches} {
		relative := t.relativeDispatches()
		explained := make(map[uint32]bool, len(relative))
		for _, d := range relative {
			explained[d.Jump] = true
		}
		if !slices.ContainsFunc(computed, func(jump uint32) bool { return !explained[jump] }) {
			return append(found, relative...), true
		}
	}
	return found, false
}

// writer returns the last instruction on the straight way to i that writes reg, or -1.
func (l *Listing) writer(i int, reg Reg) int {
	for stop := i - lookBack; i > stop && l.follows(i); {
		i--
		if flow := l.Insts[i].Flow; flow == Call || flow == IndirectCall {
			break
		}
		if l.Insts[i].Writes(l.Code(i)).Has(reg) {
			return i
		}
	}
	return -1
}

// jumpSource returns the instruction that produces the target of the indirect jump i, or -1.
func (l *Listing) jumpSource(i int) int {
	if l.Insts[i].mod() != 3 {
		return i
	}
	for reg, moved := l.Insts[i].rm(), true; moved; {
		if i = l.writer(i, reg); i < 0 {
			break
		}
		_, reg, moved = l.Insts[i].move()
	}
	return i
}

// addsLargeConstant matches a tail call of the large code model, to a 64-bit distance from the GOT.
func (l *Listing) addsLargeConstant(i int) bool {
	_, a, b, ok := l.Insts[i].sum(l.Code(i))
	return ok && slices.ContainsFunc([]Reg{a, b}, func(r Reg) bool {
		writer := l.writer(i, r)
		return writer >= 0 && l.Insts[writer].isMoveImmediate64()
	})
}

// absoluteDispatch matches a load from table(,index,8) behind an unsigned bounds check.
// Without the check, a bias may be folded into the address, which then is not the table's.
func (l *Listing) absoluteDispatch(jump, load int) (Dispatch, bool) {
	if load < 0 || load != jump && (load != jump-1 || !l.Insts[load].isLoad64()) {
		return Dispatch{}, false
	}
	inst := &l.Insts[load]
	m, _ := inst.Memory(l.Code(load))
	if m.Base != NoReg || m.Index == NoReg || m.Scale != 8 || m.Segment || m.Disp <= 0 {
		return Dispatch{}, false
	}
	bound := l.indexBound(load, m.Index)
	return Dispatch{l.Insts[jump].Addr, inst.Addr + uint32(inst.DispOff), uint32(m.Disp), 8, bound}, bound > 0
}

// indexBound returns the number of values that `cmp $n; ja` lets through to instruction i, or 0.
func (l *Listing) indexBound(i int, index Reg) uint32 {
	const above Cond = 7
	writer, branch := l.writer(i, index), i-1
	for ; branch > i-lookBack && l.follows(branch+1) && l.Insts[branch].Flow == Next; branch-- {
	}
	if !l.follows(branch+1) || l.Insts[branch].Flow != CondJump || l.Insts[branch].Cond() != above {
		return 0
	}
	for compare := branch - 1; compare > i-lookBack && l.follows(compare+1); compare-- {
		inst := &l.Insts[compare]
		if limit, ok := inst.comparedLimit(l.Code(compare)); ok {
			direct := writer < compare && inst.mod() == 3 && inst.rm() == index
			if direct || writer > compare && l.Insts[writer].zeroExtends() {
				return limit + 1
			}
			break
		}
		if _, kills := inst.Flags(l.Code(compare)); kills != 0 || inst.Flow != Next {
			break
		}
	}
	return 0
}

// DoesArithmeticOn reports whether the code address that the field at site
// gives may be added to or subtracted from, as in `&&base + offsets[i]`, or be that of data.
func (l *Listing) DoesArithmeticOn(site uint32) bool {
	start := l.holding(site)
	if start < 0 || l.Insts[start].isArithmetic() {
		return true
	}
	arithmetic := false
	t := l.newTracer(nil)
	t.walk(start, values{bases: l.Insts[start].Writes(l.Code(start))}, func(i int, in values) values {
		inst, code := &l.Insts[i], l.Code(i)
		if inst.isArithmetic() {
			operands := inst.Writes(code)
			if m, _ := inst.Memory(code); inst.isLea() {
				operands = only(m.Base) | only(m.Index)
			} else if inst.mod() == 3 && inst.ImmSize == 0 {
				operands = only(inst.reg()) | only(inst.rm())
			}
			arithmetic = arithmetic || operands&in.bases != 0
		} else if inst.accessesThrough(code, in.bases) {
			arithmetic = true
		}
		if inst.Flow == Call || inst.Flow == IndirectCall {
			in.bases &= calleeSaved
		}
		return t.carry(i, in)
	})
	return arithmetic
}

// AddsEntryTo reports whether the address that the field at site gives may have
// one of its own 32-bit entries added to it, as in a table of offsets from itself.
func (l *Listing) AddsEntryTo(site uint32) bool {
	start := l.holding(site)
	if start < 0 {
		return false
	}
	trace := tableTrace{tracer: l.newTracer(nil)}
	table, ok := trace.leaTarget(start)
	if !ok {
		return false
	}
	trace.table = table
	summed := false
	trace.walk(start, values{bases: only(l.Insts[start].reg())}, func(i int, in values) values {
		out := trace.step(i, in)
		summed = summed || out.targets != 0 || l.indexesByEntry(i, in)
		return out
	})
	return summed
}

// indexesByEntry matches a memory operand that adds an entry to its table's address.
func (l *Listing) indexesByEntry(i int, in values) bool {
	m, ok := l.Insts[i].Memory(l.Code(i))
	both := only(m.Base) | only(m.Index)
	return ok && m.Scale == 1 && both&in.bases != 0 && both&in.entries != 0
}
