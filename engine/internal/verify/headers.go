package verify

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
)

func tableSize(file *elffile.File) uint64 { return uint64(len(file.Segments)) * elffile.SegmentSize }

// tableEnd returns the file offset after the program headers.
func tableEnd(file *elffile.File) uint64 { return file.Header.Phoff + tableSize(file) }

// loadedAt returns the address at which a segment loads a run of the file.
func loadedAt(file *elffile.File, offset, size uint64) (addr uint64, ok bool) {
	for _, p := range file.Loads() {
		if p.Off <= offset && offset+size <= p.Off+p.Filesz {
			return p.Vaddr + offset - p.Off, true
		}
	}
	return 0, false
}

func (c *checker) tableHasMoved() bool { return c.out.Header.Phoff != c.in.Header.Phoff }

// checkHeaders covers the ELF header but for the entry point, and the remaining program headers.
func (c *checker) checkHeaders() error {
	want, got := c.in.Header, c.out.Header
	want.Entry, want.Phoff, want.Phnum, want.Shoff, want.Shnum, want.Shstrndx = got.Entry, got.Phoff, got.Phnum, got.Shoff, got.Shnum, got.Shstrndx
	_, hadEntry := c.in.inRange(c.in.Header.Entry)
	_, hasEntry := c.out.inRange(got.Entry)
	if got != want || got.Entry != c.in.Header.Entry && (!hadEntry || !hasEntry) || c.out.Base != c.in.Base {
		return errors.New("the ELF header has changed")
	}
	if err := c.checkTablePlace(); err != nil {
		return err
	}
	return errors.Join(c.checkNewSegments(), c.checkOtherSegments())
}

// checkTablePlace shows that every way of finding the program headers leads to the same ones:
// the file, the segment that loads them, and the ELF header's address plus e_phoff.
func (c *checker) checkTablePlace() error {
	offset, size := c.out.Header.Phoff, tableSize(c.out.File)
	base, wasLoaded := c.in.HeaderAddress()
	if now, isLoaded := c.out.HeaderAddress(); now != base || isLoaded != wasLoaded {
		return errors.New("the ELF header is no longer loaded where it was")
	}
	if addr, ok := loadedAt(c.out.File, offset, size); ok != wasLoaded || ok && addr != base+offset {
		return errors.New("the program headers are not loaded where the ELF header says")
	}
	for _, s := range c.kept {
		if s != nil && s.Data != nil && s.Off < offset+size && offset < s.Off+s.Size {
			return errors.New("the program headers overlap a section")
		}
	}
	if !c.tableHasMoved() {
		return nil
	}
	c.serial().explain(c.out.Address(base+offset), c.out.Address(base+offset+size))
	return errors.Join(c.checkOldTable(), c.checkTableLoads(base+offset))
}

// checkOldTable shows that each entry in the old place of a moved table is one of the new table, and of the type that it had.
func (c *checker) checkOldTable() error {
	size := tableSize(c.in.File)
	addr, ok := loadedAt(c.in.File, c.in.Header.Phoff, size)
	if !ok {
		return nil
	}
	offset := c.in.Header.Phoff + c.slideAt(addr)
	entries := make([]elf.Prog64, len(c.in.Segments))
	if _, err := binary.Decode(c.out.Data[offset:], binary.LittleEndian, entries); err != nil {
		return err
	}
	for i, p := range entries {
		if was := c.in.Segments[i].Type; p.Type != was && (p != elf.Prog64{} || elf.ProgType(was) != elffile.SegmentSFrame) || !slices.Contains(c.out.Segments, p) {
			return c.fault(c.in.Address(addr), "holds a stale set of program headers")
		}
	}
	c.excused.add(c.in.Address(addr), uint32(size))
	return nil
}

// checkTableLoads checks the segment of the table at addr, and the one that leads up to it. The loader maps whole
// pages, and the later segment wins, so where they share one, it must keep its bytes and its permissions.
func (c *checker) checkTableLoads(addr uint64) error {
	i := slices.IndexFunc(c.addedLoads, func(p elf.Prog64) bool { return addr-p.Vaddr < p.Filesz })
	if i < 1 || c.addedLoads[i-1].Off+c.addedLoads[i-1].Filesz != c.addedLoads[i].Off {
		return errors.New("the moved program headers lack segments of their own")
	}
	c.tableLoads = c.addedLoads[i-1 : i+1]
	loads := c.out.Loads()
	for _, p := range c.tableLoads {
		flags, sound := uint32(elf.PF_R), p.Filesz == p.Memsz && p.Paddr == p.Vaddr && p.Align&(p.Align-1) == 0 && p.Align > 0 && (p.Off-p.Vaddr)%p.Align == 0
		at := slices.Index(loads, p)
		if at > 0 && c.sharePage(loads[at-1], p) {
			flags, sound = loads[at-1].Flags, sound && mapAlike(loads[at-1], p)
		} else if at > 0 && loads[at-1].Vaddr+loads[at-1].Memsz == p.Vaddr {
			flags = loads[at-1].Flags
		}
		if at+1 < len(loads) && c.sharePage(p, loads[at+1]) {
			sound = sound && mapAlike(p, loads[at+1])
		}
		if !sound || p.Flags != flags || c.isLessAligned(elf.Prog64{Align: p.Align}) {
			return fmt.Errorf("the program headers' segment at %#x does not fit its neighbours", p.Vaddr)
		}
	}
	return nil
}

// sharePage allows for the largest pages with which the input can be loaded.
func (c *checker) sharePage(first, second elf.Prog64) bool {
	return elffile.AlignUp(first.Vaddr+first.Memsz, c.in.LargestPage()) > second.Vaddr
}

// mapAlike reports whether two segments put the same readable bytes into the page that they share.
func mapAlike(first, second elf.Prog64) bool {
	return first.Vaddr-first.Off == second.Vaddr-second.Off && first.Filesz == first.Memsz && second.Filesz > 0 &&
		elf.ProgFlag(first.Flags&second.Flags)&elf.PF_R != 0
}
