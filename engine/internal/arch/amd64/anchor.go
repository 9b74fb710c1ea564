package amd64

import (
	"bytes"
	"debug/elf"
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// IsAnchor reports whether the code near addr loads the 64-bit distance from addr to the GOT.
// That is how the large code model finds the GOT, and it uses addr for nothing else:
//
//	1: lea    1b(%rip), %rbx
//	   movabs $_GLOBAL_OFFSET_TABLE_-1b, %r11
//	   add    %r11, %rbx
func (isa) IsAnchor(file *elffile.File, addr vaddr.In) bool {
	const nearby = 128
	s := file.SectionAt(addr)
	if s == nil || !s.IsCode() {
		return false
	}
	offset := int(addr - s.Start())
	code := s.Data[max(offset-nearby, 0):min(offset+nearby, len(s.Data))]
	got, named := file.DynamicValue(elf.DT_PLTGOT)
	if slots := file.Section(".got.plt"); !named && slots != nil {
		got = slots.Addr
	}
	return loadsLargeConstant(code, got-vaddr.Virtual(file.Base, addr))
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
