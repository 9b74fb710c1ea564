package verify

import (
	"debug/elf"
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// isAnchor reports whether a movabs near the input's addr loads the distance from there to the GOT.
// The large code model finds the GOT so (x86-64 psABI, "Position-Independent Function Prologue").
func (w amd64Worker) isAnchor(addr vaddr.In) bool {
	const reach, moveSize = 128, 10
	s := w.in.SectionAt(addr)
	if s == nil || !s.IsCode() {
		return false
	}
	got, named := w.in.DynamicValue(elf.DT_PLTGOT)
	if slots := w.in.Section(".got.plt"); !named && slots != nil {
		got = slots.Addr
	}
	offset := int(addr - s.Start())
	for code := s.Data[max(offset-reach, 0):min(offset+reach, len(s.Data))]; len(code) >= moveSize; code = code[1:] {
		// REX.W is the same bit in the payload of REX2.
		if code[0]&8 != 0 && code[1]&^7 == 0xb8 && binary.LittleEndian.Uint64(code[2:]) == got-w.in.virtual(addr) {
			return true
		}
	}
	return false
}
