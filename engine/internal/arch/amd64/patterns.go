package amd64

import (
	"encoding/binary"
	"iter"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// This file recognizes the short pieces of code that tell the index what a function is for.

const (
	// FencedJumpSize is the largest size of a thunk that has only a fence and an indirect jump.
	FencedJumpSize = 8
	// CallFieldOffset is where a direct call with no prefix has its target.
	CallFieldOffset = 1
)

// IsFiller reports whether code holds only what is put between functions: NOPs, traps and zeros.
func IsFiller(code []byte) bool {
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
func IsCheckedJumpSlot(code []byte) bool {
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
func IsTypeHash(code []byte) bool {
	var inst Inst
	for ; Decode(code, &inst); code = code[inst.Len:] {
		if !inst.IsPadding() {
			return inst.ImmSize == 4 && IsFiller(code[inst.Len:])
		}
	}
	return false
}

// IsTrivialFunction reports whether code runs straight to its return, without using what an argument may point to.
func IsTrivialFunction(code []byte) bool {
	var inst Inst
	for ; Decode(code, &inst); code = code[inst.Len:] {
		if m, _ := inst.Memory(code); inst.Flow != Next || inst.MayFault(code) && m.Base != RBP {
			return inst.Flow == Return
		}
	}
	return false
}

// StartMayFault reports whether the first instruction of code can raise a signal.
func StartMayFault(code []byte) bool {
	var inst Inst
	return Decode(code, &inst) && inst.MayFault(code)
}

// AccessesOnePlace reports whether the first instruction of code is a plain load or store with no index register.
func AccessesOnePlace(code []byte) bool {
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
func PossibleRelativeFields(code []byte, addr vaddr.In) iter.Seq2[vaddr.In, [2]vaddr.In] {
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

// PLTEntrySize returns the size of each stub in a PLT section. Not all linkers fill in the section's header.
func PLTEntrySize(section *elffile.Section) uint32 {
	if section.Entsize == 8 {
		return 8
	}
	return 16
}

// JumpTableTarget returns where entry i of a jump table leads. Data starts with the table, which lies at addr.
// It returns 0 for a null entry or one past the data, and vaddr.Limit for an address outside the image.
func JumpTableTarget(data []byte, base vaddr.Base, addr vaddr.In, entrySize, i uint32) vaddr.In {
	if uint64(i+1)*uint64(entrySize) > uint64(len(data)) {
		return 0
	}
	if entrySize == 4 {
		return vaddr.Add(addr, binary.LittleEndian.Uint32(data[4*i:]))
	}
	virtual := binary.LittleEndian.Uint64(data[8*i:])
	if virtual == 0 {
		return 0
	}
	if target, ok := base.In(virtual); ok {
		return target
	}
	return vaddr.Limit
}
