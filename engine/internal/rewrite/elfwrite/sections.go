package elfwrite

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// numberSections returns the section table as linkers order it: the loaded sections by address, then the rest.
// The stripped ones come last, so that the debug file has the same numbers.
func (im *Image) numberSections() []*Section {
	table := []*Section{im.inputs[0]}
	for _, s := range im.inputs[1:] {
		if s.isLoaded() && !s.isEvicted() {
			table = append(table, s)
		}
	}
	for _, l := range im.loads {
		table = append(table, l.sections...)
	}
	if t := im.moved; t != nil {
		for _, s := range []*Section{t.excerpt, t.anchor, t.table} {
			// With ld -N, the table's old place lies before the first segment.
			if s.Addr < im.file.Segment(elf.PT_LOAD).Vaddr {
				continue
			}
			next := slices.IndexFunc(table, func(other *Section) bool { return other.Addr > s.Addr })
			if next < 0 {
				next = len(table)
			}
			table = slices.Insert(table, next, s)
		}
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

func (s *Section) isEvicted() bool { return s.input != nil && s.Addr != s.input.Addr }

// renumber returns the output's number for a section of the input, or 0 if it is gone.
func (im *Image) renumber(input uint32) uint32 {
	if int(input) >= len(im.inputs) {
		return 0
	}
	return uint32(im.inputs[input].number)
}

// linkSections sets the headers' references to names and to other sections.
func (im *Image) linkSections(table []*Section) {
	names := im.inputs[im.file.Header.Shstrndx]
	var added []byte
	for _, s := range table[1:] {
		if s.input == nil || s.Name != s.input.Name {
			s.Section64.Name = uint32(names.Size) + uint32(len(added))
			added = append(append(added, s.Name...), 0)
		}
		if s.replaces != nil {
			s.Link = im.renumber(s.replaces.Link)
		}
		if s.input == nil {
			continue
		}
		// GNU ld ties a static program's IRELATIVE relocations to symbols that they don't use, which llvm-strip rejects.
		if s.isLoaded() && s.input.Is(elf.SHT_RELA) && im.file.Sections[s.Link].Is(elf.SHT_SYMTAB) {
			s.Link = 0
		}
		if s.Link = im.renumber(s.Link); s.input.Is(elf.SHT_RELA) || s.input.Has(elf.SHF_INFO_LINK) {
			s.Info = im.renumber(s.Info)
		}
	}
	names.Append(added)
}

// inputEnd returns the file offset after all that the input loads.
func (im *Image) inputEnd() (end uint64) {
	for _, p := range im.file.Segments {
		if elf.ProgType(p.Type) == elf.PT_LOAD && p.Filesz > 0 {
			end = max(end, p.Off+p.Filesz)
		}
	}
	return end
}

// placeNewSegments gives the new segments' sections their offsets, and returns the offset after them.
func (im *Image) placeNewSegments() uint64 {
	at := im.inputEnd() + im.inserted.size
	for _, l := range im.loads {
		for i, s := range l.sections {
			if first := l.sections[0]; i == 0 {
				s.Off = at + (s.Addr-at)&(l.align-1)
				if l.pinned {
					base, _ := im.file.HeaderAddress()
					s.Off = s.Addr - base
				} else if l.flags&elf.PF_X != 0 {
					s.Off += cmp.Or(im.paddingForLines(s, l.align), im.paddingForNames(s, l.align))
				}
			} else {
				s.Off = first.Off + s.Addr - first.Addr
			}
			if at = max(at, s.Off); s.takesRoom() {
				at = s.Off + s.Size
			}
		}
	}
	return at
}

// assignOffsets places the sections in the file, and returns the offset after them.
func (im *Image) assignOffsets(table []*Section) uint64 {
	for _, s := range im.inputs[1:] {
		if !s.isEvicted() {
			s.Off += im.shift(s.Addr)
		}
	}
	at := im.placeNewSegments()
	if im.moved != nil {
		at = max(at, im.moved.table.Off+im.moved.table.Size)
	}
	for _, s := range table[1:] {
		if s.isLoaded() {
			continue
		}
		if s.Off = elffile.AlignUp(at, min(max(s.Addralign, 1), elffile.PageSize)); s.takesRoom() {
			at = s.Off + s.Size
		}
	}
	return at
}

// paddingForLines returns how much later new code must lie in the file for perf to find its lines and USDT probes.
// perf turns any offset into an address as if it were in .text.
func (im *Image) paddingForLines(code *Section, align uint64) uint64 {
	const maxPadding = 16 << 20
	text := im.file.Section(".text")
	if text == nil || !im.perfFinds(".debug_info") && im.file.Section(elffile.ProbeSection) == nil {
		return 0
	}
	if padding := code.Addr - text.Addr + text.Off + im.shift(text.Addr) - code.Off; padding <= maxPadding && padding%align == 0 {
		return padding
	}
	return 0
}

// paddingForNames is the same for perf to find the code's names. perf gives the
// symbols of .bss the offsets that they would have in the file, where they hide the code's.
func (im *Image) paddingForNames(code *Section, align uint64) uint64 {
	const mostShare, alwaysAllowed = 16, 64 << 10
	end := code.Off
	for _, p := range im.file.Segments {
		if elf.ProgType(p.Type) == elf.PT_LOAD {
			end = max(end, p.Off+im.shift(p.Vaddr)+p.Memsz)
		}
	}
	for _, s := range im.added {
		if !s.takesRoom() && s.Addr < code.Addr {
			end = max(end, s.Off+s.Size)
		}
	}
	padding := elffile.AlignUp(end-code.Off, align)
	if !im.perfFinds(".symtab") || padding > max(im.inputEnd()/mostShare, alwaysAllowed) {
		return 0
	}
	return padding
}

// perfFinds reports whether a section of the input is in the output or in its debug file.
func (im *Image) perfFinds(name string) bool {
	s := im.file.Section(name)
	return s != nil && (!im.Of(s).stripped || im.debugLink != nil)
}

// trailer returns what was appended to the input after it was linked, such as an archive.
func (im *Image) trailer() []byte {
	end := max(im.inputEnd(), im.file.Header.Shoff+uint64(len(im.file.Sections))*elffile.SectionSize)
	for i := range im.file.Sections {
		if s := &im.file.Sections[i]; s.Data != nil {
			end = max(end, s.Off+s.Size)
		}
	}
	return im.file.Data[end:]
}
