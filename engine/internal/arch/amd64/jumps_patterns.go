package amd64

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
)

// This file looks back from an indirect jump, through code that falls through to it, for patterns that need no data flow.

// lookBack bounds the searches through the instructions that lead to a jump.
const lookBack = 64

// writer returns the last instruction that writes reg in the code that falls through to i. It returns -1 if there is none, or a call comes first.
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

// addsLargeConstant matches how the large code model works out the target of a tail call: the GOT's address plus a 64-bit constant.
func (l *Listing) addsLargeConstant(i int) bool {
	_, a, b, ok := l.Insts[i].sum(l.Code(i))
	return ok && slices.ContainsFunc([]Reg{a, b}, func(r Reg) bool {
		writer := l.writer(i, r)
		return writer >= 0 && l.Insts[writer].isMoveImmediate64()
	})
}

// absoluteDispatch matches a jump to a word loaded from table(,index,8), after an unsigned bounds check.
// Without the check, the address may not be the table's: for cases that start at 5, it may be table-40.
func (l *Listing) absoluteDispatch(jump, load int) (arch.Dispatch, bool) {
	if load < 0 || load != jump && (load != jump-1 || !l.Insts[load].isLoad64()) {
		return arch.Dispatch{}, false
	}
	inst := &l.Insts[load]
	m, _ := inst.Memory(l.Code(load))
	if !m.indexesWords() {
		return arch.Dispatch{}, false
	}
	bound, table := l.indexBound(load, m.Index), l.absoluteDisp(load)
	return arch.Dispatch{Jump: l.Insts[jump].Addr, Site: table.Site, Table: arch.TableOfAddresses(table.Target), Bound: bound}, bound > 0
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
