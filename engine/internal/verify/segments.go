package verify

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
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

// checkOldSegments shows that the input's segments are loaded as they were.
func (c *checker) checkOldSegments() error {
	before := c.in.Loads()
	c.addedLoads = c.out.Loads()
	if first := c.addedLoads[0]; first.Vaddr < before[0].Vaddr && first.Vaddr+first.Memsz == before[0].Vaddr+before[0].Memsz {
		return errors.New("the ELF header has moved, so __ehdr_start leads to a stale set of headers")
	}
	if c.in.Header.Type != c.out.Header.Type {
		return ErrUnrelated
	}
	for len(before) > 0 {
		want := before[0]
		i := slices.IndexFunc(c.addedLoads, func(p elf.Prog64) bool { return p.Vaddr == want.Vaddr })
		if i < 0 {
			return ErrUnrelated
		}
		got := c.addedLoads[i]
		c.keptLoads, c.addedLoads, before = append(c.keptLoads, got), slices.Delete(c.addedLoads, i, i+1), before[1:]
		if got.Memsz < want.Memsz && want.Filesz == want.Memsz && elf.ProgFlag(want.Flags)&elf.PF_W == 0 && c.startsHole(got.Vaddr+got.Memsz) {
			if tail, found := c.afterHole(want, got.Memsz); found {
				before = slices.Insert(before, 0, tail)
			}
			want.Filesz, want.Memsz = got.Memsz, got.Memsz
		}
		c.oldLoads = append(c.oldLoads, want)
		// A short first segment grows to hold the new program headers, and the sections that they push back.
		if want.Off == 0 && want.Filesz == want.Memsz && want.Filesz < got.Filesz && got.Filesz <= elffile.PageSize && got.Filesz == c.headEnd(got) && !c.tableHasMoved() {
			want.Filesz, want.Memsz = got.Filesz, got.Filesz
		}
		slide := got.Off - want.Off
		want.Off = got.Off
		// The loader maps whole pages anyway.
		if want.Align < elffile.PageSize && got.Align == elffile.PageSize {
			want.Align = got.Align
		}
		switch {
		case got.Memsz != want.Memsz || got.Filesz != want.Filesz:
			return ErrUnrelated
		case got.Flags != want.Flags:
			return fmt.Errorf("the segment at %#x has the permissions %v, and had %v", got.Vaddr, elf.ProgFlag(got.Flags), elf.ProgFlag(want.Flags))
		case got.Align != want.Align:
			return fmt.Errorf("the segment at %#x has the alignment %#x, and had %#x", got.Vaddr, got.Align, want.Align)
		case got != want || slide%elffile.SegmentAlignment(want) != 0:
			return fmt.Errorf("the segment at %#x is not mapped as it was", got.Vaddr)
		}
	}
	for i := 1; i < len(c.keptLoads); i++ {
		first, second := c.keptLoads[i-1], c.keptLoads[i]
		if second.Filesz > 0 && c.sharePage(first, second) && first.Off-c.oldLoads[i-1].Off != second.Off-c.oldLoads[i].Off {
			return fmt.Errorf("the segment at %#x shares a page with the one before, but has moved away from it in the file", second.Vaddr)
		}
	}
	return nil
}

// startsHole reports whether the input's first section after addr has left its place.
func (c *checker) startsHole(addr uint64) bool {
	for _, s := range c.in.Loaded {
		if s.Addr+s.Size > addr {
			now := c.out.Section(s.Name)
			return !s.IsCode() && now != nil && c.out.rangeOf(now).Start >= c.oldEnd
		}
	}
	return false
}

// afterHole returns the rest of a segment of the input, of which the output loads only size bytes in one piece.
// The rest starts with the next section that has kept its place. pairSections shows that none is lost in between.
func (c *checker) afterHole(p elf.Prog64, size uint64) (rest elf.Prog64, found bool) {
	for _, s := range c.in.Loaded {
		if skipped := s.Addr - p.Vaddr; size <= skipped && skipped < p.Memsz {
			// The empty unwind table may lie anywhere in the old one.
			i := slices.IndexFunc(c.out.Loaded, func(now *elffile.Section) bool {
				return now.Addr == s.Addr && (now.Name == s.Name || now.Name == s.Name+".orig") || now.Name == emptyFramesName && now.Addr-s.Addr < s.Size
			})
			if i >= 0 {
				skipped = c.out.Loaded[i].Addr - p.Vaddr
				p.Off, p.Vaddr, p.Paddr, p.Filesz, p.Memsz = p.Off+skipped, p.Vaddr+skipped, p.Paddr+skipped, p.Filesz-skipped, p.Memsz-skipped
				return p, true
			}
		}
	}
	return p, false
}

// headEnd returns the file offset after the output's program headers and the sections of its first segment.
func (c *checker) headEnd(first elf.Prog64) uint64 {
	end := tableEnd(c.out.File)
	for _, s := range c.out.Loaded {
		if s.Addr-first.Vaddr < first.Memsz {
			end = max(end, s.Off+s.Size)
		}
	}
	return end
}

// slideAt returns how much later in the file the output has what the input loads at addr.
func (c *checker) slideAt(addr uint64) (slide uint64) {
	for i, p := range c.oldLoads {
		if i == 0 || p.Vaddr <= addr {
			slide = c.keptLoads[i].Off - p.Off
		}
	}
	return slide
}

// checkNewSegments shows that each new segment has pages of its own, the input's alignment, and only the permissions that its sections need.
func (c *checker) checkNewSegments() error {
	end := c.out.virtual(c.oldEnd)
	for _, p := range c.addedLoads {
		if slices.Contains(c.tableLoads, p) {
			continue
		}
		want := elf.PF_R
		for _, s := range c.added {
			if s.Addr-p.Vaddr < p.Memsz && s.IsCode() {
				want |= elf.PF_X
			} else if s.Addr-p.Vaddr < p.Memsz && s.Has(elf.SHF_WRITE) && (len(c.claim.Data) > 0 || s.Name == ".go.module.postlink") {
				want |= elf.PF_W
			}
		}
		isInset := want == elf.PF_R|elf.PF_X && c.inset.Size() == 0 && c.fillsGoTable(p)
		switch {
		case elf.ProgFlag(p.Flags) != want:
			return fmt.Errorf("the new segment at %#x has the permissions %v, and needs %v", p.Vaddr, elf.ProgFlag(p.Flags), want)
		case !isInset && p.Vaddr < elffile.AlignUp(end, c.in.LargestPage()):
			return fmt.Errorf("the new segment at %#x shares a page with the one before", p.Vaddr)
		case p.Align < elffile.PageSize || p.Align&(p.Align-1) != 0 || (p.Off-p.Vaddr)%p.Align != 0 || p.Filesz != p.Memsz && want&elf.PF_W == 0 || !c.hasSoundPhysicalAddress(p):
			return fmt.Errorf("the new segment at %#x has a bad size or alignment", p.Vaddr)
		case c.isLessAligned(p):
			return fmt.Errorf("the new segment at %#x has the alignment %#x, which is less than the input's", p.Vaddr, p.Align)
		case isInset:
			c.inset = vaddr.Sized(c.out.Address(p.Vaddr), uint32(p.Memsz))
		default:
			end = p.Vaddr + p.Memsz
		}
	}
	return nil
}

// fillsGoTable reports whether a segment's pages lie where the input had a .gopclntab that is gone, and are no other segment's.
func (c *checker) fillsGoTable(p elf.Prog64) bool {
	gone, end := c.replacedGoTable(), elffile.AlignUp(p.Vaddr+p.Memsz, c.in.LargestPage())
	if gone == nil || p.Vaddr%c.in.LargestPage() != 0 || p.Vaddr < gone.Addr || end > gone.Addr+gone.Size {
		return false
	}
	return !slices.ContainsFunc(c.out.Loads(), func(other elf.Prog64) bool {
		return other != p && other.Vaddr < end && p.Vaddr < other.Vaddr+other.Memsz
	})
}

// hasSoundPhysicalAddress allows new code a physical address just below that of the data. Only strip reads it, to order the file.
func (c *checker) hasSoundPhysicalAddress(p elf.Prog64) bool {
	return p.Paddr == p.Vaddr || elf.ProgFlag(p.Flags)&elf.PF_X != 0 &&
		slices.ContainsFunc(c.oldLoads, func(data elf.Prog64) bool { return elf.ProgFlag(data.Flags)&elf.PF_W != 0 && data.Paddr == p.Paddr+1 })
}

// isLessAligned reports whether a new segment is aligned to less than all of the input's are, or new code to less than some of the old.
func (c *checker) isLessAligned(added elf.Prog64) bool {
	belowAll := true
	for _, p := range c.in.Loads() {
		below := added.Align < elffile.SegmentAlignment(p)
		if below && elf.ProgFlag(p.Flags&added.Flags)&elf.PF_X != 0 {
			return true
		}
		belowAll = belowAll && below
	}
	return belowAll
}

// checkOtherSegments covers the headers that point into the image. Those of the unwind tables are checked with them.
func (c *checker) checkOtherSegments() error {
	others := func(file *elffile.File) []elf.Prog64 {
		return slices.DeleteFunc(slices.Clone(file.Segments), func(p elf.Prog64) bool {
			kind := elf.ProgType(p.Type)
			return kind == elf.PT_LOAD || kind == elf.PT_GNU_EH_FRAME || kind == elffile.SegmentSFrame || p == elf.Prog64{}
		})
	}
	before, after := others(c.in.File), others(c.out.File)
	if len(before) != len(after) {
		return errors.New("a program header was added or lost")
	}
	for i, want := range before {
		kind := elf.ProgType(want.Type)
		switch home := c.in.SectionAt(c.in.Address(want.Vaddr)); {
		case kind == elf.PT_PHDR:
			want.Off, want.Filesz = c.out.Header.Phoff, uint64(len(c.out.Segments))*elffile.SegmentSize
			want.Memsz = want.Filesz
			if c.tableHasMoved() {
				want.Vaddr, _ = loadedAt(c.out.File, want.Off, want.Filesz)
				want.Paddr = want.Vaddr
			}
		case want.Memsz == 0 || kind == elf.PT_GNU_STACK:
		// The loader reads only the address of this one. Where it starts with .tbss, mold 1.10 gives it the offset 0.
		case want.Filesz == 0, kind == elf.PT_GNU_RELRO && want.Off == 0:
			want.Off = after[i].Off
		case home != nil && slices.Contains(c.evicted, home):
			now := c.kept[home.Index]
			if last := want.Vaddr + want.Filesz - 1; c.out.virtual(c.placeOf(c.in.Address(last)))-last != now.Addr-home.Addr {
				return fmt.Errorf("the sections of %v were moved apart", kind)
			}
			want.Off = now.Off + want.Vaddr - home.Addr
			want.Vaddr, want.Paddr = want.Vaddr+now.Addr-home.Addr, want.Paddr+now.Addr-home.Addr
		default:
			want.Off += c.slideAt(want.Vaddr)
		}
		if after[i] != want {
			return fmt.Errorf("the program header %v no longer says what it did", kind)
		}
	}
	return nil
}
