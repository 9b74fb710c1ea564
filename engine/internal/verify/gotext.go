package verify

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// checkGoTextView covers section header 0, which Go's tools take for .text if it has that name. It must then
// start with the real one, and hold each byte of the new code at the distance that it has in memory.
func (c *checker) checkGoTextView() error {
	// The ELF view clears that header.
	var view elf.Section64
	if _, err := binary.Decode(c.out.Data[c.out.Header.Shoff:], binary.LittleEndian, &view); err != nil {
		return err
	}
	text := c.out.Section(".text")
	if text == nil || view.Name != text.Section64.Name {
		return nil
	}
	isMissed := func(p elf.Prog64) bool {
		return elf.ProgFlag(p.Flags)&elf.PF_X != 0 && !slices.Contains(c.tableLoads, p) &&
			(p.Vaddr-p.Off != view.Addr-view.Off || p.Vaddr < view.Addr || p.Vaddr+p.Filesz > view.Addr+view.Size)
	}
	if view != (elf.Section64{Name: view.Name, Addr: text.Addr, Off: text.Off, Size: view.Size}) ||
		view.Size > uint64(len(c.out.Data))-view.Off || slices.ContainsFunc(c.addedLoads, isMissed) {
		return errors.New("section header 0 would show Go's tools other bytes than the code's")
	}
	if c.out.IsPIC() || c.out.Segment(elf.PT_DYNAMIC) == nil {
		return nil
	}
	return c.checkSectionHeadersInFront()
}

// holdsSectionHeaders reports whether the output has those at a file offset. They may lie where sections were evicted.
func (c *checker) holdsSectionHeaders(offset uint64) bool {
	return offset-c.out.Header.Shoff < uint64(len(c.out.Sections))*elffile.SectionSize
}

// checkSectionHeadersInFront covers a file whose contents patchelf may shift. That clears header 0 only if the section headers
// follow .interp with only notes before it, or precede all sections. There they may replace only the input's and the zeros after those.
func (c *checker) checkSectionHeadersInFront() error {
	start, size := c.out.Header.Shoff, uint64(len(c.out.Sections))*elffile.SectionSize
	if interpreter := c.out.Section(".interp"); interpreter != nil && interpreter.Off < start && !slices.ContainsFunc(c.out.Loaded, func(s *elffile.Section) bool {
		return s != interpreter && s.Data != nil && s.Off <= start && (!s.Is(elf.SHT_NOTE) || s.Off > interpreter.Off)
	}) {
		return nil
	}
	addr, isLoaded := loadedAt(c.in.File, start, size)
	isInTheWay := func(s *elffile.Section) bool { return s.Data != nil && s.Off < start+size }
	if !isLoaded || c.tableHasMoved() || start != tableEnd(c.out.File) || c.in.Header.Shoff != tableEnd(c.in.File) ||
		slices.ContainsFunc(slices.Concat(c.in.Loaded, c.out.Loaded), isInTheWay) {
		return errors.New("section header 0 would show Go's tools other bytes than the code's after patchelf")
	}
	oldEnd := c.in.Header.Shoff + uint64(len(c.in.Sections))*elffile.SectionSize
	if slices.ContainsFunc(c.in.Data[min(oldEnd, start+size):start+size], func(b byte) bool { return b != 0 }) {
		return c.fault(c.in.Address(addr), "holds section headers that overwrite more than the input's")
	}
	c.excused.add(c.in.Address(addr), uint32(size))
	return nil
}
