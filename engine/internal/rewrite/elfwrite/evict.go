package elfwrite

import (
	"debug/elf"
	"math/bits"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// tableTags are the dynamic entries that hold the address of a table that may be evicted.
var tableTags = []elf.DynTag{
	elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_STRTAB, elf.DT_SYMTAB, elf.DT_VERSYM, elf.DT_VERNEED, elf.DT_VERDEF, elf.DT_RELA, elf.DT_JMPREL, dynamicRELR,
}

const dynamicRELR elf.DynTag = 36

// evict moves the sections that start below addr to the last segment, keeping their
// distances. It moves none, and returns false, if the program could tell.
func (im *Image) evict(addr uint64) bool {
	var evicted []*elffile.Section
	start, end, align := addr, uint64(0), uint64(1)
	for _, s := range im.file.Loaded {
		if s.Addr >= addr {
			break
		}
		if !im.isFoundByHeader(s) {
			return false
		}
		evicted, start, end, align = append(evicted, s), min(start, s.Addr), s.Addr+s.Size, max(align, s.Addralign)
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
	if im.refersTo(start, end) || im.hasSymbolIn(start, end) {
		return false
	}
	// Some programs find a note by adding its file offset to __ehdr_start. A symbol may be the only sign
	// of that, but some linkers always name the ELF header, so it counts only where no pointers are known.
	base, _ := im.file.HeaderAddress()
	if (im.refersTo(base, start) || !im.index.KnowsPointers() && im.hasSymbolIn(base, start)) && !im.pinLastSegment(base) {
		return false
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

// pinLastSegment gives the last segment a file offset that equals its distance from the ELF
// header at base. It returns false if that takes too much padding, as after a large .bss.
func (im *Image) pinLastSegment(base uint64) bool {
	const maxPadding = 1 << 20
	padding := im.next - base
	if im.placeNewSegments() > padding {
		return false
	}
	for _, p := range im.file.Loads() {
		padding -= min(padding, p.Filesz)
	}
	for _, l := range im.loads {
		if len(l.sections) > 0 {
			padding -= min(padding, segmentOf(elf.PT_LOAD, l.flags, l.align, l.sections...).Filesz)
		}
	}
	// strip closes up the file, but keeps the offset of a segment whose alignment exceeds all padding.
	last := im.loads[len(im.loads)-1]
	align := max(last.align, 1<<bits.Len64(padding))
	if padding > maxPadding || base%align != 0 {
		return false
	}
	last.align, last.pinned = align, true
	return true
}

// isFoundByHeader reports whether the section is the toolchain's, and a program header or a dynamic entry gives its address.
func (im *Image) isFoundByHeader(s *elffile.Section) bool {
	if s.Data == nil || s.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) {
		return false
	}
	for note := range s.Notes() {
		// Any other note is the program's own, and neither a relocation nor a symbol need show that it reads it.
		if !slices.Contains([]string{"GNU", "Go", "FDO"}, note.Owner) {
			return false
		}
	}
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

// refersTo reports whether code or data holds an address from start up to and including end.
func (im *Image) refersTo(start, end uint64) bool {
	refers := func(ref index.Ref) bool {
		return start <= uint64(ref.Target) && uint64(ref.Target) <= end && ref.Use != index.Guess && !ref.Use.IsBranch()
	}
	return slices.ContainsFunc(im.index.Refs, refers) || slices.ContainsFunc(im.index.Pointers, refers)
}

// hasSymbolIn reports whether a symbol lies from start up to and including end. It may be the only sign of a reference that decoding misses.
func (im *Image) hasSymbolIn(start, end uint64) bool {
	symbols := &im.file.Symbols
	for i := range symbols.List {
		sym := &symbols.List[i]
		if sym.Value < start || sym.Value > end || sym.Type() == elf.STT_SECTION || sym.Type() == elf.STT_TLS {
			continue
		}
		// glibc's start files name their ABI note, and never read it.
		if symbols.Name(uint32(i)) != "__abi_tag" {
			return true
		}
	}
	return false
}
