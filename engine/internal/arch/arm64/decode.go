package arm64

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Inst is an instruction.
type Inst uint32

const instSize = 4

// instAt returns the instruction that starts code, or a trap if there are too few bytes.
func instAt(code []byte) Inst {
	if len(code) < instSize {
		return 0
	}
	return Inst(binary.LittleEndian.Uint32(code))
}

// Reg is a general register. Number 31 is the stack pointer: where an instruction means zero by it, it is NoReg.
type Reg = arch.Reg

// The registers that have a role.
const (
	ip0, ip1          Reg = 16, 17
	fp, lr, sp, noReg Reg = 29, 30, 31, arch.NoReg
)

// Whole instructions.
const (
	nop        Inst = 0xd503201f
	ret        Inst = 0xd65f03c0
	pacIASP    Inst = 0xd503233f
	pacIBSP    Inst = 0xd503237f
	autIA1716  Inst = 0xd503219f
	pacM       Inst = 0xd50324ff
	dsbSY      Inst = 0xd5033f9f
	isb        Inst = 0xd5033fdf
	sb         Inst = 0xd50330ff
	lldFiller  Inst = 0xd4d4d4d4
	moldFiller Inst = 0xd4207d00
)

// class is the top level of the encoding.
type class uint8

const (
	unallocated class = iota
	reserved          // udf, and with the top bit SME
	scalable          // SVE
	dataImmediate
	branchOrSystem
	loadOrStore
	dataRegister
	floatOrVector
)

var classes = [16]class{
	reserved, unallocated, scalable, unallocated, loadOrStore, dataRegister, loadOrStore, floatOrVector,
	dataImmediate, dataImmediate, branchOrSystem, branchOrSystem, loadOrStore, dataRegister, loadOrStore, floatOrVector,
}

func (i Inst) class() class { return classes[i>>25&15] }

// is reports whether the bits under a mask have a value.
func (i Inst) is(mask, value Inst) bool { return i&mask == value }

func (i Inst) bit(n uint) bool { return i>>n&1 != 0 }

// bits returns so many bits from the lowest on, and signed the same as a signed number.
func (i Inst) bits(lowest, count uint) uint32  { return uint32(i) >> lowest & (1<<count - 1) }
func (i Inst) signed(lowest, count uint) int32 { return int32(i<<(32-lowest-count)) >> (32 - count) }

// These are the places of register numbers. rd is also that of a loaded or stored register, and ra that of a pair's second.
func (i Inst) rd() Reg { return Reg(i & 31) }
func (i Inst) rn() Reg { return Reg(i >> 5 & 31) }
func (i Inst) ra() Reg { return Reg(i >> 10 & 31) }
func (i Inst) rm() Reg { return Reg(i >> 16 & 31) }

// orZero is for a place in which number 31 is the zero register.
func orZero(r Reg) Reg { return r + (r+1)>>5 }

// is64 reports whether a data-processing instruction works on whole registers.
func (i Inst) is64() bool { return i.bit(31) }

// flow returns where execution goes next. It reports false for a word that is no instruction, or that is of
// a class with branches and is not known: nothing could then be said about its addresses.
func (i Inst) flow() (flow arch.Flow, ok bool) {
	switch i.class() {
	case branchOrSystem:
		return i.branchFlow()
	case reserved:
		if i.bit(31) {
			return arch.Next, true
		}
		return arch.Trap, i>>16 == 0
	case unallocated:
		return arch.Trap, false
	}
	// These sign or check the return address with the address of the signing instruction (FEAT_PAuth_LR).
	if i.is(0x7f800000, 0x73800000) || i.is(0xffff8000, 0xdac18000) {
		return arch.OddBranch, true
	}
	return arch.Next, true
}

func (i Inst) branchFlow() (arch.Flow, bool) {
	switch {
	case i.is(0xfc000000, 0x14000000):
		return arch.Jump, true
	case i.is(0xfc000000, 0x94000000):
		return arch.Call, true
	case i.branchesAlways(), i == pacM:
		return arch.OddBranch, true
	case i.isFlagBranch(), i.isZeroBranch(), i.isBitBranch():
		return arch.CondJump, true
	case i.isSystem(), i.isSystemCall():
		return arch.Next, true
	case i.is(0xff000000, 0xd4000000):
		return arch.Trap, true
	case i.is(0xfeff0000, 0xd61f0000):
		return arch.IndirectJump, true
	case i.is(0xfeff0000, 0xd63f0000):
		return arch.IndirectCall, true
	case i.is(0xfffffc1f, 0xd65f0000), i.is(0xfffffbff, 0xd65f0bff):
		return arch.Return, true
	case i.is(0xfe000000, 0xd6000000), i.is(0xff000000, 0x55000000), i.isCompareBranch():
		return arch.OddBranch, true
	}
	return arch.Trap, false
}

func (i Inst) isFlagBranch() bool    { return i.is(0xff000000, 0x54000000) } // b.cond, bc.cond
func (i Inst) branchesAlways() bool  { return i.is(0xff00000e, 0x5400000e) } // b.al, which has no opposite
func (i Inst) isZeroBranch() bool    { return i.is(0x7e000000, 0x34000000) } // cbz, cbnz
func (i Inst) isBitBranch() bool     { return i.is(0x7e000000, 0x36000000) } // tbz, tbnz
func (i Inst) isCompareBranch() bool { return i.is(0x7e000000, 0x74000000) } // FEAT_CMPBR
func (i Inst) isSystem() bool        { return i.is(0xff800000, 0xd5000000) }
func (i Inst) isSystemCall() bool    { return i.is(0xffe00000, 0xd4000000) }
func (i Inst) isHint() bool          { return i.is(0xfffff01f, 0xd503201f) }
func (i Inst) isBTI() bool           { return i.is(0xffffff3f, 0xd503241f) }
func (i Inst) isFiller() bool        { return i == 0 || i == lldFiller }
func (i Inst) isADR() bool           { return i.is(0x9f000000, 0x10000000) }
func (i Inst) isADRP() bool          { return i.is(0x9f000000, 0x90000000) }
func (i Inst) isLiteralLoad() bool   { return i.is(0x3b000000, 0x18000000) }

// distance returns how far from itself a direct branch, an adr or a literal load leads.
func (i Inst) distance() (bytes int32, ok bool) {
	switch {
	case i.is(0x7c000000, 0x14000000):
		return i.signed(0, 26) * instSize, true
	case i.isFlagBranch(), i.isZeroBranch(), i.isLiteralLoad():
		return i.signed(5, 19) * instSize, true
	case i.isBitBranch():
		return i.signed(5, 14) * instSize, true
	case i.isCompareBranch():
		return i.signed(5, 9) * instSize, true
	case i.isADR():
		return i.adrImmediate(), true
	}
	return 0, false
}

func (i Inst) adrImmediate() int32 { return i.signed(5, 19)<<2 | int32(i.bits(29, 2)) }

const pageSize = 4096

// target returns the address that the instruction at addr holds by itself, which for an adrp is a page.
// It is vaddr.Limit or more if it is none of the image.
func (i Inst) target(addr vaddr.In) vaddr.In {
	if !i.isADRP() {
		distance, _ := i.distance()
		return addr + vaddr.In(distance)
	}
	// It reaches 4 GiB either way, as to a symbol with a fixed value, so the sum must not wrap around.
	page := int64(addr&^(pageSize-1)) + int64(i.adrImmediate())*pageSize
	return vaddr.In(min(uint64(page), vaddr.Limit))
}

// The kinds of condition. A Cond has its kind in the top two bits. Below those, a test of the flags has their code.
// A test of a register has the number of the bit, or for a test for zero 32 if it is 64 bits wide; then the register; then 1 to test for "not zero".
const (
	onFlags, onFlagsConsistently, onZero, onBit arch.Cond = 0 << 14, 1 << 14, 2 << 14, 3 << 14
	condKind                                              = 3 << 14

	equal, higher, lowerOrSame arch.Cond = 0, 8, 9
)

// cond returns the condition of a conditional jump.
func (i Inst) cond() arch.Cond {
	if i.isFlagBranch() {
		return arch.Cond(i.bits(4, 1))*onFlagsConsistently | arch.Cond(i&15)
	}
	c := arch.Cond(i.bits(31, 1)<<11 | uint32(i.rd())<<1 | i.bits(24, 1))
	if i.isZeroBranch() {
		return onZero | c
	}
	return onBit | c | arch.Cond(i.bits(19, 5))<<6
}

// describe fills in what the stages know of the instruction at addr.
func (i Inst) describe(addr vaddr.In, inst *arch.Inst) (ok bool) {
	*inst = arch.Inst{Addr: addr, Len: instSize}
	f := i.form()
	switch {
	case f.concerns&isNotable == 0, f.concerns&takesAddress != 0:
		return true
	case f.flow == arch.Next || i.branchesAlways():
		if inst.Flow, ok = i.flow(); inst.Flow == arch.Next || inst.Flow == arch.Trap {
			inst.Role = i.role()
		}
		return ok
	case f.flow == arch.CondJump:
		inst.Cond = i.cond()
	}
	inst.Flow, inst.Target = f.flow, addr+vaddr.In(int32(i<<(f.above&31))>>(f.unused&31)*instSize)
	return true
}

func (i Inst) role() arch.Role {
	switch {
	case i.isExclusive() && i.bit(22):
		return arch.OpensExclusive
	case i.isExclusive(), i.is(0xfffff0ff, 0xd503305f): // clrex
		return arch.ClosesExclusive
	case i.isFiller():
		return arch.Filler
	case !i.isHint():
	case i == nop:
		return arch.Nop
	case i.isBTI():
		return arch.BranchMark
	case i == pacIASP || i == pacIBSP:
		return arch.SigningMark
	}
	return arch.Ordinary
}

// isExclusive matches ldxr and stxr in all their forms, but not casp, which shares that of a pair.
func (i Inst) isExclusive() bool {
	return i.is(0x3f800000, 0x08000000) && (!i.bit(21) || i.bit(31)) || i.is(0xbfa00000, 0x89000000)
}

func (isa) Decode(code []byte, addr vaddr.In) (inst arch.Inst, ok bool) {
	ok = instAt(code).describe(addr, &inst)
	return inst, ok && len(code) >= instSize
}
