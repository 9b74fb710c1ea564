package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Dynamic returns the dynamic section, to be changed in place.
func (im *Image) Dynamic() []elf.Dyn64 {
	return flat.Records[elf.Dyn64](im.Edit(im.file.SectionAt(im.file.DynamicAddr)))
}

// programHeaders returns the output's table. The sections must have their offsets.
func (im *Image) programHeaders() []elf.Prog64 {
	var table []elf.Prog64
	lastLoad := 0
	for i, p := range im.segments {
		switch kind := elf.ProgType(p.Type); {
		case kind == elf.PT_GNU_EH_FRAME && im.frameHeader != nil:
			continue
		case kind == elf.PT_PHDR && im.moved != nil:
			p.Off, p.Vaddr, p.Paddr = im.moved.table.Off, im.moved.table.Addr, im.moved.table.Addr
		case p.Vaddr != im.file.Segments[i].Vaddr:
			p.Off = im.offsetOfNew(p.Vaddr)
		case p.Memsz > 0 && kind != elf.PT_GNU_STACK && kind != elf.PT_PHDR:
			p.Off += im.shift(p.Vaddr)
		}
		if elf.ProgType(p.Type) == elf.PT_LOAD {
			lastLoad = len(table) + 1
			// With ld -N, only the size of the old table kept strip from moving the segment within its page.
			if (p.Vaddr-p.Off)%elffile.PageSize == 0 {
				p.Align = max(p.Align, elffile.PageSize)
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
	if im.moved != nil {
		// Loaded segments are listed in address order.
		last := 0
		for i, p := range table {
			if elf.ProgType(p.Type) == elf.PT_LOAD && p.Vaddr < im.moved.anchor.Addr {
				last = i
			}
		}
		table = slices.Insert(table, last+1, im.moved.segments[:]...)
	}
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

// excerpt returns what fills the old place of a moved table, for programs that take it to follow
// the ELF header: the entries of the new table that stand for the input's, in their old order.
func (im *Image) excerpt(table []elf.Prog64) []elf.Prog64 {
	entries := make([]elf.Prog64, len(im.file.Segments))
	rest := table
	for i, old := range im.file.Segments {
		kind := elf.ProgType(old.Type)
		matches := func(p elf.Prog64) bool { return p.Type == old.Type && (kind != elf.PT_LOAD || p.Vaddr == old.Vaddr) }
		if kind == elf.PT_GNU_EH_FRAME {
			// It alone may have changed its place in the order.
			entries[i] = table[slices.IndexFunc(table, matches)]
			continue
		}
		at := slices.IndexFunc(rest, matches)
		entries[i], rest = rest[at], rest[at+1:]
	}
	return entries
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
