package elfwrite

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// programHeaders returns the output's program header table, for sections that have their file offsets.
func (im *Image) programHeaders() []elf.Prog64 {
	var table []elf.Prog64
	kept, lastLoad := im.keptLoads(), 0
	for i := range kept {
		// ld -N gives its segment an alignment below a page. strip could then shift it by
		// less than a page in the file, after which the kernel can't map it.
		if p := &kept[i]; (p.Vaddr-p.Off)%elffile.PageSize == 0 {
			p.Align = max(p.Align, elffile.PageSize)
		}
	}
	for i, p := range im.segments {
		switch kind := elf.ProgType(p.Type); {
		case kind == elf.PT_LOAD:
			// Its tails follow it.
			old, count := im.file.Segments[i], 1
			for count < len(kept) && kept[count].Vaddr < old.Vaddr+old.Memsz {
				count++
			}
			table, kept = append(table, kept[:count]...), kept[count:]
			lastLoad = len(table)
			continue
		case kind == elf.PT_GNU_EH_FRAME && im.frameHeader != nil:
			continue
		case kind == elffile.SegmentSFrame:
			p = im.sframeHeader()
		case kind == elf.PT_PHDR && im.moved != nil:
			p.Off, p.Vaddr, p.Paddr = im.moved.table.Off, im.moved.table.Addr, im.moved.table.Addr
		case p.Memsz > 0 && kind != elf.PT_GNU_STACK && kind != elf.PT_PHDR:
			p.Off = im.shifted(p.Off, p.Vaddr)
		}
		table = append(table, p)
	}
	var loads []elf.Prog64
	for _, l := range im.newSegments {
		if len(l.sections) > 0 {
			p := segmentOf(elf.PT_LOAD, l.flags, l.align, l.sections...)
			p.Paddr = cmp.Or(l.physical, p.Paddr)
			loads = append(loads, p)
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

// excerptOf returns what fills the old place of a moved table. Some programs assume that the table follows the
// ELF header, so they find there the new table's entries for the input's segments, in the input's order.
func (im *Image) excerptOf(table []elf.Prog64) []elf.Prog64 {
	entries := make([]elf.Prog64, len(im.file.Segments))
	rest := table
	for i, old := range im.file.Segments {
		kind := elf.ProgType(old.Type)
		matches := func(p elf.Prog64) bool { return p.Type == old.Type && (kind != elf.PT_LOAD || p.Vaddr == old.Vaddr) }
		if kind == elffile.SegmentSFrame {
			entries[i] = im.sframeHeader()
			continue
		}
		if kind == elf.PT_GNU_EH_FRAME {
			// Only this entry may have another place in the order: a new one is appended.
			entries[i] = table[slices.IndexFunc(table, matches)]
			continue
		}
		at := slices.IndexFunc(rest, matches)
		entries[i], rest = rest[at], rest[at+1:]
	}
	return entries
}

// segmentOf returns a program header that covers the sections, which are in address order.
func segmentOf(kind elf.ProgType, flags elf.ProgFlag, align uint64, sections ...*Section) elf.Prog64 {
	first := sections[0]
	p := elf.Prog64{Type: uint32(kind), Flags: uint32(flags), Off: first.Off, Vaddr: first.Addr, Paddr: first.Addr, Align: align}
	for _, s := range sections {
		p.Memsz = s.Addr + s.Size - first.Addr
		if s.hasBytes() {
			p.Filesz = p.Memsz
		}
	}
	return p
}
