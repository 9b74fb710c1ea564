package amd64

import (
	"bytes"
	"debug/elf"
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// IsAnchor reports whether the code near addr loads the 64-bit distance from addr to the GOT.
// That is how the large code model finds the GOT, and it uses addr for nothing else:
//
//	1: lea    1b(%rip), %rbx
//	   movabs $_GLOBAL_OFFSET_TABLE_-1b, %r11
//	   add    %r11, %rbx
func (a isa) IsAnchor(file *elffile.File, addr vaddr.In) bool {
	const nearby = 128
	s := file.SectionAt(addr)
	if s == nil || !s.IsCode() {
		return false
	}
	offset := int(addr - s.Start())
	code := s.Data[max(offset-nearby, 0):min(offset+nearby, len(s.Data))]
	return loadsLargeConstant(code, uint64(a.GOTBase(file))-uint64(addr))
}

// GOTBase returns the value of _GLOBAL_OFFSET_TABLE_.
func (isa) GOTBase(file *elffile.File) vaddr.In {
	if got, named := file.DynamicValue(elf.DT_PLTGOT); named {
		return file.Address(got)
	}
	if slots := file.Section(".got.plt"); slots != nil {
		return slots.Start()
	}
	return 0
}

// DistancesFrom goes by the movabs instructions whose numbers would fit in a shorter one. A compiler writes those only for the linker to fill in.
func (isa) DistancesFrom(base vaddr.In, file *elffile.File, r vaddr.InRange, out []arch.Reference) []arch.Reference {
	var inst Inst
	for addr, code := r.Start, file.At(r.Start); Decode(code, &inst) && vaddr.Add(addr, uint32(inst.Len)) <= r.End; addr, code = vaddr.Add(addr, uint32(inst.Len)), code[inst.Len:] {
		if distance := inst.Imm(code); inst.isMoveImmediate64() && distance == int64(int32(distance)) {
			operand := arch.Operand{Site: vaddr.Add(addr, uint32(inst.ImmOff)), Target: vaddr.Add(base, uint32(distance)), Field: arch.Abs64}
			out = append(out, arch.Reference{Operand: operand, Purpose: arch.ToHold, Lead: inst.ImmOff, Fixed: true})
		}
	}
	return out
}

// loadsLargeConstant reports whether code holds the bytes of a movabs of the value.
func loadsLargeConstant(code []byte, value uint64) bool {
	at := bytes.Index(code, binary.LittleEndian.AppendUint64(nil, value))
	var move Inst
	for start := at - 2; start >= max(at-3, 0); start-- { // after REX, or REX2
		if Decode(code[start:], &move) && move.isMoveImmediate64() && start+int(move.ImmOff) == at {
			return true
		}
	}
	return false
}
