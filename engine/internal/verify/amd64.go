package verify

import (
	"debug/elf"
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// amd64Worker is the machine for x86-64.
type amd64Worker struct {
	*worker
	swept *sweep
}

func newAMD64Worker(w *worker) machine {
	if w.in.IsPIC() {
		return amd64Worker{w, &sweep{automaton: automatonForPIC()}}
	}
	return amd64Worker{w, &sweep{automaton: automatonForFixed()}}
}

var amd64Conventions = conventions{
	relative: uint32(elf.R_X86_64_RELATIVE), indirect: uint32(elf.R_X86_64_IRELATIVE),
	shortest: 1, filler: amd64.TrapByte, mark: "endbr64", sframeABI: 3,
}

func (amd64Worker) decode(code []byte) instruction {
	// Nearly all questions are about jumps with no prefix.
	switch {
	case len(code) >= 2 && code[0]>>4 == 7:
		return instruction{size: 2, distance: 2 + uint32(int8(code[1])), condition: uint32(code[0] & 15), kind: conditionalJump, isPlain: true}
	case len(code) >= 6 && code[0] == 0x0f && code[1]>>4 == 8:
		return instruction{size: 6, distance: 6 + binary.LittleEndian.Uint32(code[2:]), condition: uint32(code[1] & 15), kind: conditionalJump, isPlain: true}
	case len(code) >= 2 && code[0] == 0xeb:
		return instruction{size: 2, distance: 2 + uint32(int8(code[1])), kind: directJump, isPlain: true}
	case len(code) >= 5 && code[0] == 0xe9:
		return instruction{size: 5, distance: 5 + binary.LittleEndian.Uint32(code[1:]), kind: directJump, isPlain: true}
	}
	return decodeFully(code)
}

func decodeFully(code []byte) instruction {
	var inst amd64.Inst
	// The decoder is quickest with bytes to spare.
	if !amd64.Decode(code[:cap(code)], &inst) || int(inst.Len) > len(code) {
		return instruction{}
	}
	i := instruction{size: uint32(inst.Len), kind: ordinary}
	switch inst.Flow {
	case amd64.CondJump:
		i.kind, i.distance, i.isPlain, i.condition = conditionalJump, i.size+uint32(inst.Imm(code)), inst.IsPlainJump(), uint32(inst.Cond())
	case amd64.Jump:
		i.kind, i.distance, i.isPlain = directJump, i.size+uint32(inst.Imm(code)), inst.IsPlainJump()
	case amd64.Call:
		i.kind, i.distance, i.isPlain = directCall, i.size+uint32(inst.Imm(code)), inst.Len == amd64.CallSize
	case amd64.IndirectCall:
		i.kind = indirectCall
	case amd64.IndirectJump:
		i.kind = indirectJump
	case amd64.OddBranch:
		i.kind = oddBranch
	case amd64.Return:
		if isPlainReturn(code) {
			i.kind = plainReturn
		}
	default:
		if inst.IsNop() {
			i.kind = nop
		} else if inst.IsEndBranch() {
			i.kind = branchMark
		}
	}
	return i
}

func (w amd64Worker) decodeAdded(code []byte, _ vaddr.Out) instruction { return w.decode(code) }

// mayEnter is true, as a copy has the same instructions at the same distances.
func (amd64Worker) mayEnter(vaddr.In, vaddr.Out) bool { return true }

func (w amd64Worker) keepsMark(old vaddr.In, now vaddr.Out) bool {
	return w.decode(w.in.At(old)).kind != branchMark || w.decode(w.out.At(now)).kind == branchMark
}

func (amd64Worker) survey() error { return nil }

// checkValueFlow has nothing to do, as each address is in one field.
func (amd64Worker) checkValueFlow() error { return nil }

// branchTarget returns where the direct branch at addr leads.
func branchTarget[P vaddr.Place](addr P, inst *amd64.Inst, code []byte) P {
	return addr + P(inst.Len) + P(inst.Imm(code))
}

// stops reports whether the instruction after inst is not run next.
func stops(inst *amd64.Inst) bool {
	return inst.Flow == amd64.Jump || inst.Flow == amd64.IndirectJump || inst.Flow == amd64.Return || inst.Flow == amd64.Trap
}

func (amd64Worker) isPadding(code []byte) bool {
	var inst amd64.Inst
	for len(code) > 0 {
		switch {
		case code[0] == 0:
			code = code[1:]
		case amd64.Decode(code, &inst) && inst.IsPadding():
			code = code[inst.Len:]
		default:
			return false
		}
	}
	return true
}
