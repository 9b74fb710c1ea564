package amd64

import (
	"encoding/binary"
	"iter"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
)

// This file answers questions about the instructions around one that uses a followed value.

func (isa) PassedSlots(before []byte, slot arch.Path, out []arch.Path) []arch.Path {
	const window = 64
	var inst Inst
	if !inFrame(slot) {
		return out
	}
	for at := max(len(before)-window, 0); at+3 <= len(before); at++ {
		if code := before[at:]; !mayCopyPointer(code) || !Decode(code, &inst) || inst.ignores(slot.Reg, code) {
			continue
		}
		first := len(out)
		out, _, _ = inst.follow(before[at:], slot, out)
		if !slices.ContainsFunc(out[first:], isArgument) {
			out = out[:first]
			continue
		}
		kept := unwritten(before[at+int(inst.Len):])
		out = out[:first+len(slices.DeleteFunc(out[first:], func(p arch.Path) bool {
			return !isArgument(p) || p.Depth != slot.Depth || !kept.Has(p.Reg) || !kept.Has(slot.Reg)
		}))]
	}
	return out
}

// FramePointers need not be given whole instructions.
func (isa) FramePointers(code []byte, base Reg) iter.Seq2[int, arch.FramePointer] {
	return func(yield func(int, arch.FramePointer) bool) {
		var inst Inst
		for at := 0; at+3 <= len(code); at++ {
			if !mayCopyPointer(code[at:]) || !Decode(code[at:], &inst) {
				continue
			}
			to, from := inst.operands()
			m, _ := inst.Memory(code[at:])
			if inst.opcode == LeaOpcode {
				to, from = inst.reg(), m.Base
			}
			if from == base && to < NoReg && to != RSP && !yield(at+int(inst.Len), arch.FramePointer{Reg: to, Offset: int32(m.Disp)}) {
				return
			}
		}
	}
}

// isIndexed reports whether one of the first few instructions adds a pointer and another register, as for an array's element.
func isIndexed(pointer Reg, code []byte) bool {
	const few = 4
	var inst Inst
	for n := 0; n < few && Decode(code, &inst) && inst.Flow == Next; n, code = n+1, code[inst.Len:] {
		if inst.opcodeMap == mapOneByte && inst.operation().kind == kindAdd {
			to, from := inst.operands()
			return to < NoReg && from < NoReg && (to == pointer || from == pointer)
		}
	}
	return false
}

// followFrameIndex appends the path to a stack slot from an index that the instruction adds the frame's register to.
// Unoptimized GCC adds the array's place in steps of their own, so the sum alone points nowhere near the slot:
//
//	lea -16(%rax), %rax; add %rbp, %rax; sub $144, %rax
func (i *Inst) followFrameIndex(previous, code []byte, slot arch.Path, out []arch.Path) []arch.Path {
	if i.opcodeMap != mapOneByte || i.opcode != 0x01 && i.opcode != LeaOpcode {
		return out
	}
	sum, frame := i.operands()
	index := sum
	if m, _ := i.Memory(code); i.opcode == LeaOpcode && m.Disp == 0 && m.Scale == 1 {
		if sum, frame, index = i.reg(), m.Base, m.Index; index == slot.Reg {
			frame, index = index, frame
		}
	}
	if frame != slot.Reg || sum >= NoReg || index >= NoReg {
		return out
	}
	offset := int64(slot.Offsets[0]) - addendFor(index, previous)
	if inElement := offset - addendFor(sum, code[i.Len:]); inElement < 0 || inElement > arch.LargestOffset {
		return out
	}
	slot.Reg, slot.Offsets[0], slot.Age, slot.Stale = sum, int32(offset), 0, true
	return append(out, slot)
}

// addendFor returns the constant in the sum that the first instruction of code leaves in a register, or 0.
func addendFor(r Reg, code []byte) int64 {
	var inst Inst
	if !Decode(code, &inst) || inst.opcodeMap != mapOneByte || !inst.Writes(code).Has(r) {
		return 0
	}
	switch kind := inst.operation().kind; {
	case kind == kindAddress && !inst.RIPRelative():
		m, _ := inst.Memory(code)
		return m.Disp
	case kind == kindAdd && inst.ImmSize > 0:
		return inst.Imm(code)
	case kind == kindSub && inst.ImmSize > 0:
		return -inst.Imm(code)
	}
	return 0
}

// mayCopyPointer matches REX.W and the opcode of lea or of mov. One test of both bytes, which is seldom true, is quicker than two.
func mayCopyPointer(code []byte) bool { return binary.LittleEndian.Uint16(code)&^0x0405 == 0x8948 }

// unwritten returns the registers that keep their values, if code is whole instructions with no branch.
func unwritten(code []byte) RegSet {
	var inst Inst
	kept := allRegs
	for ; len(code) > 0; code = code[inst.Len:] {
		if !Decode(code, &inst) || inst.Flow != Next {
			return 0
		}
		kept &^= inst.Writes(code)
	}
	return kept
}

// testsOrder reports whether the flags of the comparison before code are used to tell less from greater.
func testsOrder(code []byte) bool {
	var inst Inst
	for n := 0; n < lookBack && Decode(code, &inst); n, code = n+1, code[inst.Len:] {
		reads, kills := inst.Flags(code)
		if reads&(CF|SF) != 0 && inst.operation().kind != kindOther {
			return true
		}
		if kills&CF != 0 || inst.Flow != Next && inst.Flow != CondJump {
			break
		}
	}
	return false
}

// Constant returns a number that may be a length.
func (l *Listing) Constant(i int) (value int64, argument int, ok bool) {
	value, ok = l.Insts[i].constant(l.Code(i))
	return value, slices.IndexFunc(arguments[:], l.Insts[i].Writes(l.Code(i)).Has), ok
}

func (i *Inst) constant(code []byte) (int64, bool) {
	legacy, _ := i.demoted()
	i = &legacy
	if i.opcodeMap != mapOneByte {
		return 0, false
	}
	to, from := i.operands()
	switch kind := i.operation().kind; {
	case kind == kindAddress && !i.RIPRelative():
		m, _ := i.Memory(code)
		return m.Disp, m.Base != RSP && m.Base != RBP
	case kind == kindMove:
		return i.Imm(code), from == arch.Immediate && isArgument(arch.Path{Reg: to})
	default:
		return i.Imm(code), from == arch.Immediate && (kind == kindCompare || kind == kindAdd && to != RSP)
	}
}
