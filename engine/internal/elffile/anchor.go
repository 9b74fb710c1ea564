package elffile

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
)

// IsAnchor reports whether the code near addr loads the 64-bit distance from addr to
// the GOT. The large code model finds the GOT so, and uses addr for nothing else.
func (f *File) IsAnchor(addr uint32) bool {
	const reach = 128
	s := f.SectionAt(addr)
	if s == nil || !s.IsCode() {
		return false
	}
	offset := int(addr - s.Start())
	code := s.Data[max(offset-reach, 0):min(offset+reach, len(s.Data))]
	got, named := f.DynamicValue(elf.DT_PLTGOT)
	if slots := f.Section(".got.plt"); !named && slots != nil {
		got = slots.Addr
	}
	return amd64.LoadsLargeConstant(code, got-uint64(addr))
}
