package verify

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
)

func segmentsOf(file *elffile.File, kind elf.ProgType) []elf.Prog64 {
	return slices.DeleteFunc(slices.Clone(file.Segments), func(p elf.Prog64) bool { return elf.ProgType(p.Type) != kind })
}

func content(file *elffile.File, load elf.Prog64) []byte {
	if load.Filesz == 0 {
		return nil
	}
	return file.Data[load.Off:][:load.Filesz]
}

// shift returns how far the first segment was extended downwards, for new headers.
func (c *checker) shift() uint64 {
	return c.in.Segment(elf.PT_LOAD).Vaddr - c.out.Segment(elf.PT_LOAD).Vaddr
}

// checkOldSegments shows that the input's segments are loaded as they were.
func (c *checker) checkOldSegments() error {
	before, after := segmentsOf(c.in, elf.PT_LOAD), segmentsOf(c.out, elf.PT_LOAD)
	shift := c.shift()
	if len(after) < len(before) || c.in.Header.Type != c.out.Header.Type || shift != 0 && (shift != elffile.PageSize || c.in.IsPIC()) {
		return ErrUnrelated
	}
	for i, want := range before {
		got := after[i]
		if i == 0 {
			want.Vaddr, want.Paddr, want.Filesz, want.Memsz = want.Vaddr-shift, want.Paddr-shift, want.Filesz+shift, want.Memsz+shift
			// A segment that is shorter than the new program headers grows to hold them.
			if size := uint64(headersEnd(c.out)) - got.Vaddr; want.Filesz == want.Memsz && want.Filesz < size && size <= elffile.PageSize {
				want.Filesz, want.Memsz = size, size
			}
		} else {
			want.Off = got.Off
		}
		if shift > 0 {
			want.Align = min(want.Align, shift)
		}
		switch {
		case got.Vaddr != want.Vaddr || got.Memsz != want.Memsz || got.Filesz != want.Filesz:
			return ErrUnrelated
		case got.Flags != want.Flags:
			return fmt.Errorf("the segment at %#x has the permissions %v, and had %v", got.Vaddr, elf.ProgFlag(got.Flags), elf.ProgFlag(want.Flags))
		case got != want || (got.Off-got.Vaddr)%elffile.PageSize != (before[i].Off-before[i].Vaddr)%elffile.PageSize:
			return fmt.Errorf("the segment at %#x is not mapped as it was", got.Vaddr)
		}
	}
	return nil
}

func (c *checker) newSegments() []elf.Prog64 {
	return segmentsOf(c.out, elf.PT_LOAD)[len(segmentsOf(c.in, elf.PT_LOAD)):]
}

// headersEnd returns the address after the file's program headers.
func headersEnd(file *elffile.File) uint32 {
	return uint32(file.Segment(elf.PT_LOAD).Vaddr+file.Header.Phoff) + uint32(len(file.Segments))*elffile.SegmentSize
}

// checkHeaders covers the ELF header but for the entry point, and the remaining program headers.
func (c *checker) checkHeaders() error {
	want, got := c.in.Header, c.out.Header
	want.Entry, want.Phnum, want.Shoff, want.Shnum, want.Shstrndx = got.Entry, got.Phnum, got.Shoff, got.Shnum, got.Shstrndx
	start, _ := c.out.Extent()
	if c.shift() > 0 {
		want.Phoff = elffile.HeaderSize
	}
	if got != want || got.Entry >= elffile.AddressLimit || c.out.Segment(elf.PT_LOAD).Off != 0 {
		return errors.New("the ELF header has changed")
	}
	if len(c.out.Loaded) == 0 || headersEnd(c.out) > c.out.Loaded[0].Start() {
		return errors.New("the program headers overlap a section")
	}
	if c.shift() > 0 {
		c.serial().explain(start, headersEnd(c.out))
	}
	return errors.Join(c.checkNewSegments(), c.checkOtherSegments())
}

// checkNewSegments shows that each new segment has pages of its own, and only the permissions that its sections need.
func (c *checker) checkNewSegments() error {
	_, oldEnd := c.in.Extent()
	end := uint64(oldEnd)
	for _, p := range c.newSegments() {
		want := elf.PF_R
		for _, s := range c.added {
			if s.Addr-p.Vaddr < p.Memsz && s.IsCode() {
				want |= elf.PF_X
			} else if s.Addr-p.Vaddr < p.Memsz && s.Has(elf.SHF_WRITE) && (len(c.claim.Data) > 0 || s.Name == ".go.module.postlink") {
				want |= elf.PF_W
			}
		}
		switch {
		case elf.ProgFlag(p.Flags) != want:
			return fmt.Errorf("the new segment at %#x has the permissions %v, and needs %v", p.Vaddr, elf.ProgFlag(p.Flags), want)
		case p.Vaddr < elffile.AlignUp(end, elffile.PageSize):
			return fmt.Errorf("the new segment at %#x shares a page with the one before", p.Vaddr)
		case p.Align < elffile.PageSize || p.Align&(p.Align-1) != 0 || (p.Off-p.Vaddr)%p.Align != 0 || p.Filesz != p.Memsz && want&elf.PF_W == 0 || p.Paddr != p.Vaddr:
			return fmt.Errorf("the new segment at %#x has a bad size or alignment", p.Vaddr)
		}
		end = p.Vaddr + p.Memsz
	}
	return nil
}

// checkOtherSegments covers the headers that point into the image. That of the unwind tables is checked with them.
func (c *checker) checkOtherSegments() error {
	others := func(file *elffile.File) []elf.Prog64 {
		return slices.DeleteFunc(slices.Clone(file.Segments), func(p elf.Prog64) bool {
			return elf.ProgType(p.Type) == elf.PT_LOAD || elf.ProgType(p.Type) == elf.PT_GNU_EH_FRAME
		})
	}
	before, after := others(c.in), others(c.out)
	if len(before) != len(after) {
		return errors.New("a program header was added or lost")
	}
	for i, want := range before {
		kind := elf.ProgType(want.Type)
		switch home := c.in.SectionAt(uint32(want.Vaddr)); {
		case kind == elf.PT_PHDR:
			want.Off, want.Filesz = c.out.Header.Phoff, uint64(len(c.out.Segments))*elffile.SegmentSize
			delta := c.out.Segment(elf.PT_LOAD).Vaddr + want.Off - want.Vaddr
			want.Vaddr, want.Paddr, want.Memsz = want.Vaddr+delta, want.Paddr+delta, want.Filesz
		case want.Memsz == 0 || kind == elf.PT_GNU_STACK:
		case want.Filesz == 0:
			want.Off = after[i].Off
		case home != nil && slices.Contains(c.evicted, home):
			now := c.kept[home.Index]
			if last := uint32(want.Vaddr + want.Filesz - 1); c.placeOf(last)-last != now.Start()-home.Start() {
				return fmt.Errorf("the sections of %v were moved apart", kind)
			}
			want.Off = now.Off + want.Vaddr - home.Addr
			want.Vaddr, want.Paddr = want.Vaddr+now.Addr-home.Addr, want.Paddr+now.Addr-home.Addr
		default:
			want.Off += c.shift()
		}
		if after[i] != want {
			return fmt.Errorf("the program header %v no longer says what it did", kind)
		}
	}
	return nil
}
