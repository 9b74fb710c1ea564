package verify

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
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
	return nil
}
