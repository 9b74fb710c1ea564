package amd64

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch"
)

// Flow says where execution goes after an instruction.
type Flow = arch.Flow

// The kinds of control flow.
const (
	Next         = arch.Next // includes int3 and syscall
	Call         = arch.Call
	IndirectCall = arch.IndirectCall
	Jump         = arch.Jump
	CondJump     = arch.CondJump
	IndirectJump = arch.IndirectJump
	Return       = arch.Return
	Trap         = arch.Trap // ud0, ud1, ud2, hlt
	// OddBranch is loop, jrcxz, xbegin, a far transfer, or a branch with a 16-bit operand size, on which Intel and AMD disagree.
	OddBranch = arch.OddBranch
)

// Inst is a decoded instruction. Offsets count from its first byte.
type Inst struct {
	Len               uint8
	Flow              Flow
	DispOff, DispSize uint8 // memory displacement or absolute address; size 0 if none
	ImmOff, ImmSize   uint8 // immediate, or a direct branch's relative field; size 0 if none

	opcodeMap opcodeMap
	opcode    uint8
	modrm     uint8     // noModRM if there is none
	rex       uint8     // the REX byte, or the same bits from another prefix, with APX's three more
	prefixes  prefixSet // includes the one that a vector prefix stands for
	vex       uint8     // a vector prefix's extra register in bits 0-3, its vector length in 4-5, and vexV4
}

// noModRM reads as a register form, so that one comparison tells whether ModRM names memory.
const noModRM = 0xc0

const (
	rexB = 1 << iota
	rexX
	rexR
	rexW
	rexB4 // bit 4 of a register's number, as rexB, rexX and rexR are bit 3
	rexX4
	_ // set in every REX byte
	rexR4
)

const vexV4 = 1 << 6

type prefixSet uint8

const (
	prefix66 prefixSet = 1 << iota // operand size
	prefixF3                       // rep
	prefixF2                       // repne, bnd
	prefix67                       // address size
	prefixLock
	prefixFS
	prefixGS
	prefixIgnored // the other segments, which also spell branch hints and notrack
)

// Reg is a general register, numbered as in the encoding.
type Reg = arch.Reg

// The general registers.
const (
	RAX Reg = iota
	RCX
	RDX
	RBX
	RSP
	RBP
	RSI
	RDI
	R8
	R9
	R10
	R11
	R12
	R13
	R14
	R15
	R16 // the first of APX's sixteen

	NoReg = arch.NoReg
)

// Cond is a branch condition, numbered as in the encoding.
type Cond = arch.Cond

// Equal is the condition of je.
const Equal Cond = 4

// Cond returns the condition of a CondJump.
func (i *Inst) Cond() Cond { return Cond(i.opcode & 15) }

// RIPRelative reports whether the displacement counts from the end of the instruction.
func (i *Inst) RIPRelative() bool { return i.modrm&0xc7 == 5 }

// IsPlainJump reports whether a direct jump has no prefix.
func (i *Inst) IsPlainJump() bool { return i.ImmOff == 1 || i.ImmOff == 2 && i.opcodeMap == map0F }

// LeaOpcode stands two bytes before the rip-relative field of a lea.
const LeaOpcode = 0x8d

// IsDirectBranch reports whether the immediate is a target, counted from the end of the instruction.
func (i *Inst) IsDirectBranch() bool {
	if i.Flow == OddBranch {
		return i.ImmSize != 0 && i.opcode != 0xc2 && i.opcode != 0xca // a return's is a byte count
	}
	return i.Flow == Call || i.Flow == Jump || i.Flow == CondJump
}

// Disp returns the displacement field, sign-extended, or 0 if there is none.
func (i *Inst) Disp(code []byte) int64 { return signedField(code[i.DispOff:], i.DispSize) }

// Imm returns the immediate field, sign-extended, or 0 if there is none.
func (i *Inst) Imm(code []byte) int64 { return signedField(code[i.ImmOff:], i.ImmSize) }

func signedField(b []byte, size uint8) int64 {
	switch size {
	case 4:
		return int64(int32(binary.LittleEndian.Uint32(b)))
	case 1:
		return int64(int8(b[0]))
	case 2, 3: // of enter's two immediates, the frame size
		return int64(int16(binary.LittleEndian.Uint16(b)))
	case 8:
		return int64(binary.LittleEndian.Uint64(b))
	}
	return 0
}

// IsNop reports whether i is a one-byte or long NOP, with any padding prefixes.
func (i *Inst) IsNop() bool {
	if i.is(mapOneByte, 0x90) {
		return i.rex&(rexB|rexB4) == 0 && !i.has(prefixF3)
	}
	return i.is(map0F, 0x1f)
}

// IsPadding reports whether i is a NOP or int3.
func (i *Inst) IsPadding() bool { return i.IsNop() || i.is(mapOneByte, TrapByte) }

// IsEndBranch reports whether i is endbr64.
func (i *Inst) IsEndBranch() bool { return i.is(map0F, 0x1e) && i.modrm == 0xfa && i.has(prefixF3) }

func (i *Inst) is(m opcodeMap, opcode uint8) bool { return i.opcode == opcode && i.opcodeMap == m }

// has reports whether i carries any of the prefixes p.
func (i *Inst) has(p prefixSet) bool { return i.prefixes&p != 0 }

func (i *Inst) mod() uint8 { return i.modrm >> 6 }

// digit is ModRM's reg field where it extends the opcode.
func (i *Inst) digit() uint8 { return i.modrm >> 3 & 7 }

func (i *Inst) reg() Reg { return Reg(i.digit() | i.rex&rexR<<1 | i.rex&rexR4>>3) }

// rm is ModRM's second register. It is an operand only if mod is 3.
func (i *Inst) rm() Reg { return i.base(i.modrm) }

// base is the register in the low bits of ModRM, SIB or the opcode.
func (i *Inst) base(field uint8) Reg { return Reg(field&7 | i.rex&rexB<<3 | i.rex&rexB4) }

// vexReg is the extra register of a vector prefix.
func (i *Inst) vexReg() Reg { return Reg(i.vex&15 | i.vex&vexV4>>2) }

// wide reports whether REX.W, or its vector counterpart, is set.
func (i *Inst) wide() bool { return i.rex&rexW != 0 }

// narrow reports whether a legacy instruction's operand size is 16 bits.
func (i *Inst) narrow() bool { return i.has(prefix66) && !i.wide() }
