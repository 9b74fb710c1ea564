package arm64

import (
	"github.com/postlink/postlink/engine/internal/arch"
)

// only returns the set of one register, which is empty for noReg.
func only(r Reg) arch.RegSet { return arch.RegSet(uint64(1) << r) }

// access is a plain load or store of one or two registers.
type access struct {
	base, index Reg
	// regs[1] is noReg unless it is a pair, and either is for the zero register.
	regs [2]Reg
	// size is the number of bytes for each register.
	size uint8
	// offset is added to base for the access. change is added to base afterwards, if that is written back.
	offset, change          int32
	count                   uint8
	isLoad, isVector        bool
	writesBack, scalesIndex bool
}

// hasPageOffset matches the loads and stores with an unsigned, scaled offset, which may be the rest of an address.
func (i Inst) hasPageOffset() bool { return i.is(0x3b000000, 0x39000000) }

// scale returns the logarithm of the size that a load or store of one register accesses.
func (i Inst) scale() uint32 {
	if i.bit(26) && i.bit(23) {
		return 4
	}
	return i.bits(30, 2)
}

// access describes a plain load or store. A prefetch is a load into no register, and a literal has no base.
func (i Inst) access() (a access, ok bool) {
	ok = a.describe(i)
	return a, ok
}

// describe is Inst.access in place. Copying so many small fields straight after they were written takes longer than finding them.
func (a *access) describe(i Inst) bool {
	*a = access{}
	a.base, a.index, a.regs[0], a.regs[1], a.count, a.isVector = i.rn(), noReg, i.rd(), noReg, 1, i.bit(26)
	const postIndex, preIndex = 1, 3
	var mode uint32
	switch {
	case i.isLiteralLoad():
		a.base, a.isLoad, a.size = noReg, true, 4<<i.bits(30, 2)
		if !a.isVector && i.bit(31) {
			a.size = 4
			if i.bit(30) {
				a.regs[0] = noReg
			}
		}
	case i.is(0x3a000000, 0x28000000) && i.bits(30, 2) != 3 && (a.isVector || !i.bit(30) || i.bit(22)):
		a.regs[1], a.count, a.isLoad, a.size = i.ra(), 2, i.bit(22), 4<<i.bits(31, 1)
		if a.isVector {
			a.size = 4 << i.bits(30, 2)
		}
		a.offset, mode = i.signed(15, 7)*int32(a.size), i.bits(23, 2)
	case i.hasPageOffset():
		a.offset = int32(i.bits(10, 12) << i.scale())
		a.describeSingle(i)
	case i.is(0x3b200000, 0x38000000):
		a.offset, mode = i.signed(12, 9), i.bits(10, 2)
		a.describeSingle(i)
	case i.is(0x3b200c00, 0x38200800):
		a.index, a.scalesIndex = orZero(i.rm()), i.bit(12) && i.scale() > 0
		a.describeSingle(i)
	default:
		return false
	}
	if a.writesBack = mode == postIndex || mode == preIndex; a.writesBack {
		a.change = a.offset
	}
	if mode == postIndex {
		a.offset = 0
	}
	if !a.isVector {
		a.regs[0], a.regs[1] = min(orZero(a.regs[0]), noReg), min(orZero(a.regs[1]), noReg)
	}
	return true
}

func (a *access) describeSingle(i Inst) {
	a.size, a.isLoad = 1<<i.scale(), i.bit(22) || i.bit(23) && !a.isVector
	if i.is(0xc4c00000, 0xc0800000) {
		a.regs[0] = noReg
	}
}

// isStructureAccess matches ld1 to ld4 and st1 to st4.
func (i Inst) isStructureAccess() bool { return i.is(0x3e000000, 0x0c000000) }

// isWord reports whether each register is a general one that is loaded or stored whole.
func (a *access) isWord() bool { return a.size == 8 && !a.isVector }

// registers returns the general registers that the instruction may read, and those that it may write.
// Both err towards too many. What a callee does is not counted.
func (i Inst) registers() (reads, writes arch.RegSet) {
	d, n, m := only(orZero(i.rd())), only(orZero(i.rn())), only(orZero(i.rm()))
	switch i.class() {
	case dataImmediate:
		return i.immediateRegisters(d, n, m)
	case dataRegister:
		return i.dataRegisters(d, n, m)
	case loadOrStore:
		return i.accessRegisters(d, m)
	case branchOrSystem:
		return i.branchRegisters(d, n, m)
	case floatOrVector:
		return i.vectorRegisters(d, n)
	case scalable, reserved:
		return i.scalableRegisters(d, n, m)
	}
	return 0, 0
}

// scalableRegisters is for SVE and SME, of which only a few groups have general registers besides those of an address.
func (i Inst) scalableRegisters(d, n, m arch.RegSet) (reads, writes arch.RegSet) {
	const selectors = 0xff << 8 // of a slice of the matrix, or of a predicate
	if i.class() == reserved && i.bit(31) || i.is(0xff20c000, 0x25204000) {
		reads = selectors
	}
	switch top := i >> 24; {
	case i.is(0xffa0f000, 0x04205000): // addvl, addpl
		return only(i.rm()), only(i.rd())
	case top == 0x04 || top == 0x05 || top == 0x25 || top == 0xc0:
		return reads | d | n | m | only(i.rn()), d
	case i.bit(31):
		return reads | only(i.rn()) | m, 0
	}
	return 0, 0
}

func (i Inst) immediateRegisters(d, n, m arch.RegSet) (reads, writes arch.RegSet) {
	switch setsFlags := i.bit(29); i.bits(23, 3) {
	case 0, 1: // adr, adrp
		return 0, d
	case 2, 3: // add, sub, and those with tags, min and max
		if setsFlags || i.is(0x00c00000, 0x00c00000) {
			return only(i.rn()), d
		}
		return only(i.rn()), only(i.rd())
	case 4: // logical
		if setsFlags && i.bit(30) {
			return n, d
		}
		return n, only(i.rd())
	case 5: // movz, movn, movk
		if i.isMoveKeep() {
			return d, d
		}
		return 0, d
	case 6: // bit fields
		if i.bits(29, 2) == 1 {
			return n | d, d
		}
		return n, d
	}
	return n | m, d
}

func (i Inst) dataRegisters(d, n, m arch.RegSet) (reads, writes arch.RegSet) {
	switch {
	case i.is(0x1f200000, 0x0b200000), i.is(0x1fe0e000, 0x1a002000), i.is(0xfffffc00&^0x001f0000, 0x9ac01000): // extended add and sub, addpt, irg
		if i.bit(29) {
			return only(i.rn()) | m, d
		}
		return only(i.rn()) | m, only(i.rd())
	case i.isConditionalCompare() && i.bit(11), i.is(0x3fe00000, 0x3a000000) && i.bits(10, 3) != 0: // with an immediate; rmif, setf
		return n, 0
	case i.isConditionalCompare():
		return n | m, 0
	case i.isPointerAuthentication():
		return d | only(i.rn()), d
	case i.is(0x5fe00000, 0x5ac00000): // one source
		return n, d
	case i.is(0x1f000000, 0x1b000000): // three
		return n | m | only(orZero(i.ra())), d
	}
	return n | m, d
}

func (i Inst) accessRegisters(d, m arch.RegSet) (reads, writes arch.RegSet) {
	base := only(i.rn())
	if a := new(access); a.describe(i) {
		reads = only(a.base) | only(a.index)
		if a.writesBack {
			writes = base
		}
		switch data := only(a.regs[0]) | only(a.regs[1]); {
		case a.isVector:
			return reads, writes
		case a.isLoad:
			return reads, writes | data
		default:
			return reads | data, writes
		}
	}
	second := only(orZero(i.ra()))
	switch {
	case i.isCopyOrFill():
		return base | d | m, base | d | m
	case i.isStructureAccess():
		if i.bit(23) {
			return base | m, base
		}
		return base, 0
	case i.isExclusive() && i.bit(22), i.is(0x3fe00000, 0x08c00000): // ldxr, ldar
		return base, d | second
	case i.isExclusive():
		return base | d | second, m
	case i.is(0x3fe00000, 0x08800000): // stlr
		return base | d, 0
	case i.is(0x3fa00000, 0x08a00000): // cas
		return base | d | m, m
	case i.is(0x3f200c00, 0x38200000) && !i.is(0xffe09c00, 0xf8209000) && !i.is(0xffe0fc00, 0xf820a000): // the other atomics, but for those of 64 bytes
		return base | m, d
	}
	// What is left is rare, and may use a run of registers from each number on.
	all := base | only(i.rd()) | d*0xff | m*3 | second
	return all, all
}

func (i Inst) branchRegisters(d, n, m arch.RegSet) (reads, writes arch.RegSet) {
	switch {
	case i.isZeroBranch(), i.isBitBranch():
		return d, 0
	case i.isCompareBranch():
		return d | m, 0
	case i.is(0xfc000000, 0x94000000):
		return 0, only(lr)
	case i.is(0xfeff0000, 0xd63f0000):
		return n | i.modifier(), only(lr)
	case i.is(0xfe000000, 0xd6000000):
		return n | i.modifier(), 0
	case i.isSystemCall():
		return 0, only(0) | only(1)
	case i.isHint():
		changed := i.hintRegister()
		return changed, changed
	case i.isSystem() && i.bit(22): // a pair
		return d * 3, d * 3
	case i.isSystem() && i.bit(21):
		return 0, d
	case i.isSystem():
		return d, 0
	}
	return 0, 0
}

// modifier returns the second register of an indirect branch that checks a signature with one.
func (i Inst) modifier() arch.RegSet { return only(i.rd()) * arch.RegSet(i.bits(24, 1)) }

// hintRegister returns the register that a hint signs, checks, strips or sets.
func (i Inst) hintRegister() arch.RegSet {
	switch number := i.bits(5, 7); {
	case number == 7 || number&^7 == 24:
		return only(lr)
	case number&^7 == 8:
		return only(ip1)
	case number == 40: // chkfeat
		return only(ip0)
	}
	return 0
}

func (i Inst) vectorRegisters(d, n arch.RegSet) (reads, writes arch.RegSet) {
	switch {
	case i.is(0x7f20fc00, 0x1e200000), i.is(0x7f200000, 0x1e000000): // conversions, and fmov
		if operation := i.bits(16, 3); operation&6 == 2 || operation == 7 {
			return n, 0
		}
		return 0, d
	case i.is(0xbfe0ec00, 0x0e000c00): // dup, ins
		return n, 0
	case i.is(0xbfe0ec00, 0x0e002c00): // smov, umov
		return 0, d
	}
	return 0, 0
}

func (i Inst) isMoveZero() bool              { return i.is(0x7f800000, 0x52800000) }
func (i Inst) isMoveKeep() bool              { return i.is(0x7f800000, 0x72800000) }
func (i Inst) isConditionalCompare() bool    { return i.is(0x3fe00000, 0x3a400000) }
func (i Inst) isConditionalSelect() bool     { return i.is(0x7fe00c00, 0x1a800000) }
func (i Inst) isPointerAuthentication() bool { return i.is(0xffff8000, 0xdac10000) }

// isMove matches mov between two registers, neither of which is the stack pointer.
func (i Inst) isMove() bool { return i.is(0x7fe0ffe0, 0x2a0003e0) }

// movedBits returns the immediate of movz or movk, in its place.
func (i Inst) movedBits() uint64 { return uint64(i.bits(5, 16)) << (16 * i.bits(21, 2)) }

// immediateSum matches add and sub with an immediate, also those that set the flags, and returns what is added.
func (i Inst) immediateSum() (addend int32, ok bool) {
	addend = int32(i.bits(10, 12) << (12 * i.bits(22, 1)))
	if i.bit(30) {
		addend = -addend
	}
	return addend, i.is(0x1f800000, 0x11000000)
}

// isRegisterSum matches add and sub of two registers, also those that set the flags.
func (i Inst) isRegisterSum() bool { return i.is(0x1f000000, 0x0b000000) }

// addsPageOffset matches the add that may complete an address.
func (i Inst) addsPageOffset() bool { return i.is(0xffc00000, 0x91000000) }

// setsZero matches a movz of 0.
func (i Inst) setsZero() bool { return i.is(0x7fffffe0, 0x52800000) }

// comparedConstant matches cmp with an immediate.
func (i Inst) comparedConstant() (constant int32, ok bool) {
	addend, ok := i.immediateSum()
	return -addend, ok && i.bit(29) && i.rd() == 31
}

// setsFlags errs towards false for the vector instructions.
func (i Inst) setsFlags() bool {
	_, isSum := i.immediateSum()
	isLogical := i.is(0x7f800000, 0x72000000) || i.is(0x7f000000, 0x6a000000)
	return (isSum || i.isRegisterSum() || i.is(0x1fe00000, 0x1a000000)) && i.bit(29) || isLogical || i.isConditionalCompare() || i.is(0xff203c00, 0x1e202000)
}

// testedFlags returns the condition that a branch, a selection or a conditional comparison tests.
func (i Inst) testedFlags() (c arch.Cond, ok bool) {
	if i.isFlagBranch() {
		return arch.Cond(i & 15), true
	}
	return arch.Cond(i.bits(12, 4)), i.isConditionalCompare() || i.is(0x3fe00800, 0x1a800000)
}
