package elfwrite

import (
	"cmp"
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/elffile"
)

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
	for _, l := range im.newSegments {
		for i, s := range l.sections {
			if first := l.sections[0]; i == 0 {
				s.Off = at + (s.Addr-at)&(l.align-1)
				if l.mirrorsMemory {
					header, _ := im.file.HeaderAddress()
					s.Off = s.Addr - header
				} else if l.flags&elf.PF_X != 0 {
					s.Off += cmp.Or(im.paddingForLines(s, l.align), im.paddingForNames(s, l.align))
				}
			} else {
				s.Off = first.Off + s.Addr - first.Addr
			}
			at = max(at, s.Off)
			if s.hasBytes() {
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
		s.Off = elffile.AlignUp(at, min(max(s.Addralign, 1), elffile.PageSize))
		if s.hasBytes() {
			at = s.Off + s.Size
		}
	}
	return at
}

// paddingForLines returns the padding in front of the new code with which perf finds its source lines and USDT probes.
// perf turns a file offset into an address by adding the difference that .text has, so the new code needs the same difference.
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

// paddingForNames returns the padding in front of the new code with which perf finds its function names. perf keeps
// symbols by file offset, and gives those of .bss the offsets that they would have if .bss were in the file.
// Code at these offsets would be reported under the names of variables.
func (im *Image) paddingForNames(code *Section, align uint64) uint64 {
	// The padding may be a sixteenth of the input, or 64 KiB if that is more.
	const maxShare, alwaysAllowed = 16, 64 << 10
	end := code.Off
	for _, p := range im.file.Segments {
		if elf.ProgType(p.Type) == elf.PT_LOAD {
			end = max(end, p.Off+im.shift(p.Vaddr)+p.Memsz)
		}
	}
	for _, s := range im.added {
		if !s.hasBytes() && s.Addr < code.Addr {
			end = max(end, s.Off+s.Size)
		}
	}
	padding := elffile.AlignUp(end-code.Off, align)
	if !im.perfFinds(".symtab") || padding > max(im.inputEnd()/maxShare, alwaysAllowed) {
		return 0
	}
	return padding
}

// perfFinds reports whether a section of the input is in the output or in its debug file.
func (im *Image) perfFinds(name string) bool {
	s := im.file.Section(name)
	return s != nil && (!im.Of(s).stripped || im.debugLink != nil)
}
