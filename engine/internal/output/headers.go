package output

import (
	"debug/elf"
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/flat"
)

// makeRoom lets the program header table grow where it is: strip breaks a file whose table has moved.
func (im *Image) makeRoom() error {
	first := im.file.Segment(elf.PT_LOAD)
	// The last segment gets what is evicted, so it counts even while it is empty.
	count := len(im.segments) + len(im.loads)
	if im.frameHeader != nil && im.file.Segment(elf.PT_GNU_EH_FRAME) == nil {
		count++
	}
	end := im.file.Header.Phoff + uint64(count)*elffile.SegmentSize
	if first.Off == 0 && im.canReach(first, end) && im.evict(first.Vaddr+end) {
		grown := &im.segments[slices.Index(im.segments, *first)]
		grown.Filesz, grown.Memsz = max(grown.Filesz, end), max(grown.Memsz, end)
		return nil
	}
	if im.extendDownwards(count) {
		return nil
	}
	return errors.New("has no room for more program headers; link it with the linker's own script, and patch it only afterwards")
}

// canReach reports whether the first segment covers the file up to end, or can grow
// into the padding after it. A small library's is shorter than the new table.
func (im *Image) canReach(first *elf.Prog64, end uint64) bool {
	return end <= first.Filesz || first.Filesz == first.Memsz && end <= elffile.PageSize &&
		!slices.ContainsFunc(im.file.Sections, func(s elffile.Section) bool { return s.Size > 0 && first.Filesz <= s.Off && s.Off < end })
}

// tableTags are the dynamic entries that hold the address of a table that may be evicted.
var tableTags = []elf.DynTag{
	elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_STRTAB, elf.DT_SYMTAB, elf.DT_VERSYM, elf.DT_VERNEED, elf.DT_VERDEF, elf.DT_RELA, elf.DT_JMPREL, dynamicRELR,
}

const dynamicRELR elf.DynTag = 36

// isFoundByHeader reports whether a program header or a dynamic entry gives the section's address.
func (im *Image) isFoundByHeader(s *elffile.Section) bool {
	return s.Is(elf.SHT_NOTE) || s.Name == ".interp" || slices.ContainsFunc(tableTags, func(tag elf.DynTag) bool {
		addr, ok := im.file.DynamicValue(tag)
		// DT_RELASZ may cover the next section too.
		return ok && addr == s.Addr && (tag != elf.DT_RELA || im.dynamicValueIs(elf.DT_RELASZ, s.Size))
	})
}

func (im *Image) dynamicValueIs(tag elf.DynTag, want uint64) bool {
	value, _ := im.file.DynamicValue(tag)
	return value == want
}

// evict moves the sections that start below addr to the last segment, keeping their distances.
func (im *Image) evict(addr uint64) bool {
	var evicted []*elffile.Section
	start, end, align := addr, uint64(0), uint64(1)
	for _, s := range im.file.Loaded {
		if s.Addr >= addr {
			break
		}
		evicted, start, end, align = append(evicted, s), min(start, s.Addr), s.Addr+s.Size, max(align, s.Addralign)
		if !im.isFoundByHeader(s) || end > uint64(im.index.LowestTarget) {
			return false
		}
		// A segment of several notes moves as a whole.
		for _, p := range im.segments {
			if elf.ProgType(p.Type) == elf.PT_NOTE && p.Vaddr < end {
				addr = max(addr, p.Vaddr+p.Memsz)
			}
		}
	}
	if len(evicted) == 0 {
		return true
	}
	delta := elffile.AlignUp(im.next-start, align)
	im.next = end + delta
	last := im.loads[len(im.loads)-1]
	for _, s := range evicted {
		im.Of(s).Addr += delta
		last.sections = append(last.sections, im.Of(s))
	}
	for i := range im.segments {
		p := &im.segments[i]
		if kind := elf.ProgType(p.Type); kind != elf.PT_LOAD && kind != elf.PT_PHDR && p.Filesz > 0 && start <= p.Vaddr && p.Vaddr < end {
			p.Vaddr, p.Paddr = p.Vaddr+delta, p.Paddr+delta
		}
	}
	for _, tag := range tableTags {
		if i := im.file.DynamicEntry(tag); i >= 0 && start <= im.Dynamic()[i].Val && im.Dynamic()[i].Val < end {
			im.Dynamic()[i].Val += delta
		}
	}
	return true
}

// Dynamic returns the dynamic section, to be changed in place.
func (im *Image) Dynamic() []elf.Dyn64 {
	return flat.Records[elf.Dyn64](im.Edit(im.file.SectionAt(im.file.DynamicAddr)))
}

// extendDownwards puts a page with new headers before a program at a fixed address.
// The old headers stay, as the program may refer to them.
func (im *Image) extendDownwards(count int) bool {
	const lowestMappable = 0x10000
	first := im.file.Segment(elf.PT_LOAD)
	if im.file.IsPIC() || first.Off != 0 || first.Vaddr < lowestMappable+elffile.PageSize || elffile.HeaderSize+count*elffile.SegmentSize > elffile.PageSize {
		return false
	}
	im.shift = elffile.PageSize
	size := min(im.file.Header.Phoff+uint64(len(im.segments))*elffile.SegmentSize, first.Filesz, im.file.Loaded[0].Addr-first.Vaddr)
	old := &Section{Name: ".ehdr.orig", Section64: elf.Section64{
		Type: uint32(elf.SHT_PROGBITS), Flags: uint64(elf.SHF_ALLOC), Addr: first.Vaddr, Off: im.shift, Size: size, Addralign: 8,
	}}
	im.added = append(im.added, old)
	return true
}

// programHeaders returns the output's table. The sections must have their offsets.
func (im *Image) programHeaders() []elf.Prog64 {
	var table []elf.Prog64
	lastLoad := 0
	for i, p := range im.segments {
		switch kind := elf.ProgType(p.Type); {
		case kind == elf.PT_GNU_EH_FRAME && im.frameHeader != nil:
			continue
		case p.Vaddr != im.file.Segments[i].Vaddr:
			p.Off = im.offsetOfNew(p.Vaddr)
		case kind == elf.PT_LOAD && lastLoad == 0:
			p.Vaddr, p.Paddr, p.Filesz, p.Memsz = p.Vaddr-im.shift, p.Paddr-im.shift, p.Filesz+im.shift, p.Memsz+im.shift
		case kind == elf.PT_PHDR && im.shift > 0:
			p.Off, p.Vaddr = elffile.HeaderSize, im.file.Segment(elf.PT_LOAD).Vaddr-im.shift+elffile.HeaderSize
			p.Paddr = p.Vaddr
		case p.Memsz > 0 && kind != elf.PT_GNU_STACK:
			p.Off += im.shift
		}
		if elf.ProgType(p.Type) == elf.PT_LOAD {
			if lastLoad = len(table) + 1; im.shift > 0 {
				p.Align = min(p.Align, im.shift)
			}
		}
		table = append(table, p)
	}
	var loads []elf.Prog64
	for _, l := range im.loads {
		if len(l.sections) > 0 {
			loads = append(loads, segmentOf(elf.PT_LOAD, l.flags, l.align, l.sections...))
		}
	}
	table = slices.Insert(table, lastLoad, loads...)
	if im.frameHeader != nil {
		table = append(table, segmentOf(elf.PT_GNU_EH_FRAME, elf.PF_R, 4, im.frameHeader))
	}
	for i := range table {
		if p := &table[i]; elf.ProgType(p.Type) == elf.PT_PHDR {
			p.Filesz = uint64(len(table)) * elffile.SegmentSize
			p.Memsz = p.Filesz
		}
	}
	return table
}

func (im *Image) offsetOfNew(addr uint64) uint64 {
	first := im.loads[len(im.loads)-1].sections[0]
	return first.Off + addr - first.Addr
}

func segmentOf(kind elf.ProgType, flags elf.ProgFlag, align uint64, sections ...*Section) elf.Prog64 {
	first := sections[0]
	p := elf.Prog64{Type: uint32(kind), Flags: uint32(flags), Off: first.Off, Vaddr: first.Addr, Paddr: first.Addr, Align: align}
	for _, s := range sections {
		if p.Memsz = s.Addr + s.Size - first.Addr; s.takesRoom() {
			p.Filesz = p.Memsz
		}
	}
	return p
}
