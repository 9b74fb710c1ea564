package amd64

import (
	"github.com/postlink/postlink/engine/internal/arch"
)

// Access is what an instruction does with its memory operand.
type Access uint8

// The kinds of access.
const (
	NoAccess Access = iota // no memory operand, lea or a NOP
	Read                   // includes prefetches
	Write                  // includes read-modify-write
)

// Access returns what i does with its memory operand. The implied operands of string instructions
// count; the stack slot of a push, pop, call or return does not.
func (i *Inst) Access() Access {
	op := i.operation()
	if i.mod() == 3 && op.traits&impliedMemory == 0 {
		return NoAccess
	}
	return op.access
}

// Memory is the address Base + Index*Scale + Disp.
type Memory struct {
	Base, Index Reg   // NoReg if absent
	Scale       uint8 // 1 without an index
	Disp        int64
	RIP         bool // Disp counts from the end of the instruction
	Segment     bool // the address counts from the base of FS or GS
}

// Memory returns i's memory operand. It returns false if there is none, and also for those that
// Memory cannot describe: implied operands, 32-bit addressing, a vector of indexes, and EVEX's
// scaled one-byte displacement. To learn whether memory is touched at all, ask Access.
func (i *Inst) Memory(code []byte) (Memory, bool) {
	evex := mapEVEX0F <= i.opcodeMap && i.opcodeMap <= mapEVEX6
	if i.mod() == 3 && i.DispSize == 0 || i.has(prefix67) || evex && i.DispSize == 1 || i.isAbsoluteJump() ||
		i.opcodeMap > map0F && i.operation().traits&vectorIndex != 0 {
		return Memory{Base: NoReg, Index: NoReg}, false
	}
	m := Memory{Base: NoReg, Index: NoReg, Scale: 1, Disp: i.Disp(code), Segment: i.has(prefixFS | prefixGS)}
	switch {
	case i.mod() == 3: // a bare address
	case i.RIPRelative():
		m.RIP = true
	case i.modrm&7 != 4:
		m.Base = i.rm()
	default:
		sib := code[i.DispOff-1]
		if sib&7 != 5 || i.mod() != 0 {
			m.Base = i.base(sib)
		}
		if index := Reg(sib>>3&7 | i.rex&rexX<<2 | i.rex&rexX4>>1); index != RSP {
			m.Index, m.Scale = index, 1<<(sib>>6)
		}
	}
	return m, true
}

// RegSet is a set of general registers.
type RegSet = arch.RegSet

const allRegs = ^RegSet(0)

func regSet(regs ...Reg) RegSet {
	var s RegSet
	for _, r := range regs {
		s |= 1 << r
	}
	return s
}

// Writes returns the general registers that i may write, in whole or in part. A call writes only
// RSP: what the callee does is for the caller to assume. System instructions may get too many.
func (i *Inst) Writes(_ []byte) RegSet {
	op := i.operation()
	if i.opcode == 0x90 && op.kind == kindExchange && i.base(0) == RAX {
		return 0 // nop, pause
	}
	// Which traits the next instruction has is too random for branches. Without REX, the byte registers 4 to 7 are AH to BH.
	has := func(trait traitSet) RegSet { return RegSet(oneIf(op.traits&trait != 0)) }
	mask := Reg(31 ^ uint8(has(byteSized))&oneIf(i.rex == 0)*28)
	set := op.implied | has(toReg)<<(i.reg()&mask&31) | has(toRM)&RegSet(oneIf(i.mod() == 3))<<(i.rm()&mask&31) | has(toOpcodeReg)<<(i.base(i.opcode)&mask&31)
	if op.traits&toVexReg != 0 {
		set |= 1 << (i.vexReg() & mask)
	}
	if op.traits&repeatable != 0 && i.has(prefixF2|prefixF3) {
		set |= 1 << RCX
	}
	return set
}

// mayUse reports whether i may read or write any of the general registers. It errs towards true, but does not know
// of those that are only read without being named, as a shift's CL is.
func (i *Inst) mayUse(set RegSet, code []byte) bool {
	// The short forms with no ModRM work on RAX.
	named := RegSet(1)<<(i.reg()&31) | 1<<(i.rm()&31) | RegSet(oneIf(i.modrm == noModRM))<<RAX
	if i.modrm&7 == 4 && i.mod() != 3 {
		sib := code[i.DispOff-1]
		named |= 1<<(i.base(sib)&31) | 1<<(sib>>3&7|i.rex&rexX<<2)
	}
	isPush := i.opcode&^7 == 0x50
	return named&set != 0 || isPush || i.opcodeMap > map0F || i.rex&rexX4 != 0 || i.Writes(code)&set != 0
}

// FlagSet is a set of arithmetic flags.
type FlagSet uint8

// The arithmetic flags.
const (
	CF FlagSet = 1 << iota
	PF
	AF
	ZF
	SF
	OF
	AllFlags = CF | PF | AF | ZF | SF | OF
)

// Flags returns the flags that i may read, and those that it surely overwrites or leaves undefined.
// Both err towards keeping a flag alive. Calls and returns neither read nor kill any.
func (i *Inst) Flags(code []byte) (reads, kills FlagSet) {
	op := i.operation()
	if op.traits&(countedByImm|repeatable) != 0 && i.mayDoNothing(op, code) {
		return op.reads, 0
	}
	return op.reads, op.kills
}

// mayDoNothing reports whether a shift's count is zero, or a string instruction's may be.
func (i *Inst) mayDoNothing(op *operation, code []byte) bool {
	if op.traits&repeatable != 0 {
		return i.has(prefixF2 | prefixF3)
	}
	countMask := uint8(31)
	if i.wide() && op.traits&byteSized == 0 {
		countMask = 63
	}
	return code[i.ImmOff]&countMask == 0
}
