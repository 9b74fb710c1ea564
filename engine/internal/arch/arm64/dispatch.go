package arm64

import (
	"github.com/postlink/postlink/engine/internal/arch"
)

// dispatch is the three instructions in which a compiler works out where a switch leads. Clang has the first two the other way round.
//
//	ldrb w1, [table, index, uxtw]       an entry has 1, 2 or 4 bytes
//	adr  x2, origin
//	add  x1, x2, w1, sxtb #2
//	br   x1                             perhaps later
type dispatch struct {
	// load and sum are the instructions, and format is the table without its address.
	load, sum Inst
	format    arch.Table
	// origin is the register of the adr.
	origin Reg
}

const dispatchLength = 3

// dispatchAt matches the instructions from i on.
func (d *decoder) dispatchAt(i int) (s dispatch, ok bool) {
	if i+dispatchLength > len(d.words) || d.words[i].isADR() == d.words[i+1].isADR() || !d.follows(i+1) || !d.follows(i+2) {
		return s, false
	}
	adr := i + 1
	s.load, s.sum = d.words[i], d.words[i+2]
	if d.words[i].isADR() {
		adr, s.load = i, d.words[i+1]
	}
	s.origin, s.format.Origin = d.words[adr].rd(), d.target(adr)
	a, isAccess := s.load.access()
	switch position, _ := d.Find(s.format.Origin); {
	case !isAccess, !a.isLoad, a.isVector, a.index == noReg, a.size > 4, a.scalesIndex != (a.size > 1), position < 0:
	case s.sum.rn() != s.origin, s.sum.rm() != a.regs[0], s.origin == a.regs[0], s.origin == 31, s.sum.rd() == 31:
	case adr == i && (s.origin == a.base || s.origin == a.index):
	case s.sum.is(0xffe00000, opAddRegister|1<<21): // extends the entry
		s.format.EntrySize, s.format.Shift, s.format.IsUnsigned = a.size, uint8(s.sum.bits(10, 3)), !s.sum.bit(15)
		ok = s.sum.bits(13, 2) == s.load.scale()
	case s.sum.is(0xffe00000, opAddRegister):
		s.format.EntrySize, s.format.Shift, s.format.IsUnsigned = a.size, uint8(s.sum.bits(10, 6)), !s.load.bit(23)
		ok = s.load.bits(22, 2) != 3
	}
	return s, ok && s.format.Shift <= 2
}

// replacement returns the instructions that do the same with a copy of the table, whose entries have four bytes and
// count from the table. They load the copy's address themselves, so it does not matter how the old address got to its register.
func (s *dispatch) replacement() []byte {
	const loadSignedWord, extension = 0xb8a01800, 7 << 13
	table, entry, index := s.origin, s.load.rd(), s.load.rm()
	if table == index {
		table, entry = entry, table
	}
	return appendInsts(nil,
		opADRP|Inst(table),
		opAddImmediate.withRegisters(table, table, 0),
		(loadSignedWord|s.load&extension).withRegisters(entry, table, index),
		opAddRegister.withRegisters(s.sum.rd(), table, entry))
}

// indexBound returns the number of values that a comparison lets through to instruction i, or 0.
// It is good evidence of a table's length, but no proof. cameFrom holds a jump to each instruction, plus one.
func (d *decoder) indexBound(i int, index Reg, cameFrom []int32) uint32 {
	isChecked := false
	for range lookBack {
		skipsIf := higher
		// A call before a jump's target is mostly that of a default case that never returns.
		if d.follows(i) && !d.listing.Insts[i-1].IsPadding() && d.listing.Insts[i-1].Flow != arch.Call || cameFrom[i] == 0 {
			i--
		} else {
			i, skipsIf = int(cameFrom[i])-1, lowerOrSame
		}
		if i < 0 {
			break
		}
		word, inst := d.words[i], &d.listing.Insts[i]
		_, writes := word.registers()
		switch limit, compares := word.comparedConstant(); {
		case inst.Flow == arch.CondJump && inst.Cond == skipsIf:
			isChecked = true
		case inst.Flow != arch.Next:
			return 0
		case isChecked && compares && limit >= 0 && d.areAlike(i, index, word.rn()):
			return uint32(limit) + 1
		case writes.Has(index) && word.isMove():
			index = word.rm()
		case writes.Has(index), isChecked && word.setsFlags():
			return 0
		}
	}
	return 0
}

// areAlike reports whether two registers are the same at instruction i, or one has just been copied to the other.
func (d *decoder) areAlike(i int, a, b Reg) bool {
	if a == b {
		return true
	}
	last := max(d.writer(i, a), d.writer(i, b))
	return last >= 0 && d.words[last].isMove() && only(d.words[last].rd())|only(d.words[last].rm()) == only(a)|only(b)
}
