package amd64

import (
	"encoding/binary"
	"iter"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// This file recognizes the short pieces of code that tell the index what a function is for.

// IsJumpThunk matches a retpoline, which starts with a call into itself, and a fence with the jump.
func (isa) IsJumpThunk(code []byte, jumpsIndirectly bool) bool {
	const call, longestFencedJump = 0xe8, 8
	if len(code) >= CallSize && code[0] == call {
		return CallSize+binary.LittleEndian.Uint32(code[1:]) < uint32(len(code))
	}
	if !jumpsIndirectly || len(code) > longestFencedJump {
		return false
	}
	var inst Inst
	for ; Decode(code, &inst); code = code[inst.Len:] {
		if inst.RIPRelative() || inst.IsDirectBranch() {
			return false
		}
	}
	return true
}

// IsFiller reports whether code holds only what is put between functions: NOPs, traps and zeros.
func (isa) IsFiller(code []byte) bool {
	var inst Inst
	for len(code) > 0 {
		switch {
		case code[0] == 0 || code[0] == TrapByte:
			code = code[1:]
		case Decode(code, &inst) && inst.IsNop():
			code = code[inst.Len:]
		default:
			return false
		}
	}
	return true
}

// IsCheckedJumpSlot reports whether a function is one jump padded with traps. Control-flow integrity makes
// tables of these, and checks a function pointer by testing whether it lies in the table.
func (isa) IsCheckedJumpSlot(code []byte, _ func() bool) bool {
	const largest = 16
	if len(code) > largest {
		return false
	}
	var inst Inst
	if Decode(code, &inst) && inst.IsEndBranch() {
		code = code[inst.Len:]
	}
	return Decode(code, &inst) && inst.Flow == Jump && len(code) > int(inst.Len)+1 && code[inst.Len] == TrapByte
}

// IsTypeHash reports whether code is padding except for one instruction with a 32-bit immediate, as kcfi's type hashes are.
func (isa) IsTypeHash(code []byte) bool {
	var inst Inst
	for ; Decode(code, &inst); code = code[inst.Len:] {
		if !inst.IsPadding() {
			return inst.ImmSize == 4 && x86.IsFiller(code[inst.Len:])
		}
	}
	return false
}

// IsTrivialFunction reports whether code runs straight to its return, without using what an argument may point to.
func (isa) IsTrivialFunction(code []byte) bool {
	var inst Inst
	for ; Decode(code, &inst); code = code[inst.Len:] {
		if m, _ := inst.Memory(code); inst.Flow != Next || inst.MayFault(code) && m.Base != RBP {
			return inst.Flow == Return
		}
	}
	return false
}

// StartMayFault reports whether the first instruction of code can raise a signal.
func (isa) StartMayFault(code []byte) bool {
	var inst Inst
	return Decode(code, &inst) && inst.MayFault(code)
}

// AccessesOnePlace reports whether the first instruction of code is a plain load or store with no index register.
func (isa) AccessesOnePlace(code []byte) bool {
	var inst Inst
	Decode(code, &inst)
	m, ok := inst.Memory(code)
	return ok && m.Index == NoReg && inst.Flow == Next
}

// StaticOperand returns the address of a memory operand that has no base register, for the instruction at addr.
func (i *Inst) StaticOperand(code []byte, addr vaddr.In, base vaddr.Base) vaddr.In {
	if i.RIPRelative() {
		return i.RelativeOperand(code, addr).Target
	}
	return vaddr.In(uint64(i.Disp(code)) - uint64(base))
}

// PossibleRelativeFields yields each place in code where a relative field could be, if code is not decoded
// or is data. The targets are where the field leads if it counts from its start, and from its end.
func (isa) PossibleRelativeFields(code []byte, addr vaddr.In) iter.Seq2[vaddr.In, [2]vaddr.In] {
	return func(yield func(vaddr.In, [2]vaddr.In) bool) {
		for at := 0; at+4 <= len(code); at++ {
			site, offset := vaddr.Add(addr, uint32(at)), binary.LittleEndian.Uint32(code[at:])
			// Zeros are padding, and would seem to lead to whatever follows.
			if offset != 0 && !yield(site, [2]vaddr.In{vaddr.Add(site, offset), vaddr.Add(site, offset+4)}) {
				return
			}
		}
	}
}

// PLTEntryAround goes by the size of the entries. Not all linkers fill that in.
func (isa) PLTEntryAround(section *elffile.Section, site vaddr.In) vaddr.In {
	size := uint32(16)
	if section.Entsize == 8 {
		size = 8
	}
	return site - vaddr.In(vaddr.Distance(section.Start(), site)%size)
}
