package elfwrite

import (
	"cmp"
	"debug/elf"
	"math"
	"slices"
)

// numberSections returns the section table in a linker's order: the loaded sections by address, then the rest.
// Stripped sections come last, so that all others have the same numbers in the output and in its debug file.
func (im *Image) numberSections() []*Section {
	table := []*Section{im.inputs[0]}
	for _, s := range im.inputs[1:] {
		if s.isLoaded() && !s.isEvicted() {
			table = append(table, s)
		}
	}
	// Where section headers come among the loader's tables, .interp is nudged past the notes.
	if im.sectionHeaderRoom.end > 0 {
		slices.SortStableFunc(table[1:], func(a, b *Section) int { return cmp.Compare(nudgedAddress(a), nudgedAddress(b)) })
	}
	for _, l := range im.newSegments {
		table = append(table, l.sections...)
	}
	var among []*Section
	if t := im.moved; t != nil {
		among = append(among, t.excerpt, t.anchor, t.table)
	}
	for _, s := range append(among, im.placeholders...) {
		// With ld -N, the table's old place lies before the first segment.
		if s == nil || s.Addr < im.file.Segment(elf.PT_LOAD).Vaddr {
			continue
		}
		next := slices.IndexFunc(table, func(other *Section) bool { return other.Addr > s.Addr })
		if next < 0 {
			next = len(table)
		}
		table = slices.Insert(table, next, s)
	}
	for _, stripped := range []bool{false, true} {
		for _, s := range slices.Concat(im.added, im.inputs[1:]) {
			if !s.isLoaded() && !s.dropped && s.stripped == stripped {
				table = append(table, s)
			}
		}
	}
	for number, s := range table {
		s.number = number
	}
	return table
}

// nudgedAddress sorts the nudged sections by address, and leaves all others behind them in the linker's order.
func nudgedAddress(s *Section) uint64 {
	if s.nudged {
		return s.Addr
	}
	return math.MaxUint64
}

// renumber returns the output's number for a section of the input, or 0 if it is gone.
func (im *Image) renumber(input uint32) uint32 {
	if int(input) >= len(im.inputs) {
		return 0
	}
	return uint32(im.inputs[input].number)
}

// linkSections sets the fields of section headers that refer to a name or to another section.
func (im *Image) linkSections(table []*Section) {
	names := im.inputs[im.file.Header.Shstrndx]
	var added []byte
	for _, s := range table[1:] {
		if s.input == nil || s.input.Separate || s.Name != s.input.Name {
			s.Section64.Name = uint32(names.Size) + uint32(len(added))
			added = append(append(added, s.Name...), 0)
		}
		if s.replaces != nil {
			s.Link = im.renumber(s.replaces.Link)
		}
		if s.input == nil {
			continue
		}
		// GNU ld links a static program's IRELATIVE relocations to .symtab. They use no symbol,
		// and llvm-strip refuses to remove a table that something links to.
		if s.isLoaded() && s.input.Is(elf.SHT_RELA) && im.file.Sections[s.Link].Is(elf.SHT_SYMTAB) {
			s.Link = 0
		}
		s.Link = im.renumber(s.Link)
		if s.input.Is(elf.SHT_RELA) || s.input.Has(elf.SHF_INFO_LINK) {
			s.Info = im.renumber(s.Info)
		}
	}
	names.extend(added)
}
