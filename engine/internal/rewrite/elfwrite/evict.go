package elfwrite

import (
	"debug/elf"
	"math/bits"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// tableTags are the dynamic entries through which the loader finds a table. Such a table can be evicted, if its entry follows it.
var tableTags = []elf.DynTag{
	elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_STRTAB, elf.DT_SYMTAB, elf.DT_VERSYM, elf.DT_VERNEED, elf.DT_VERDEF, elf.DT_RELA, elf.DT_JMPREL, dynamicRELR,
}

const dynamicRELR elf.DynTag = 36

// evict frees the addresses below addr for a longer program header table. The sections there, such as .interp,
// the notes and .dynsym, move to the last segment as one block, and the headers that lead to them follow.
// If the program itself might look for one of them, nothing moves and evict returns false.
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
		// One PT_NOTE header may cover several sections, which must then move together.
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
	// Some programs find a note by adding its file offset to the address of the ELF header (__ehdr_start).
	// That still works if the last segment lies in the file as it does in memory. Some linkers define the symbol
	// whether it is used or not, so the symbol counts as a sign only if the index may have missed a pointer.
	header, _ := im.file.HeaderAddress()
	if (im.refersTo(header, start) || !im.index.KnowsPointers() && im.hasSymbolIn(header, start)) && !im.mirrorLastSegment(header) {
		return false
	}
	delta := elffile.AlignUp(im.next-start, align)
	im.next = end + delta
	last := im.lastSegment()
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
		if i := im.file.DynamicEntry(tag); i >= 0 && start <= im.dynamic()[i].Val && im.dynamic()[i].Val < end {
			im.dynamic()[i].Val += delta
		}
	}
	return true
}

// mirrorLastSegment gives the last segment a file offset that equals its distance from the ELF header,
// which is loaded at header. It returns false if that takes too much padding, as after a large .bss.
func (im *Image) mirrorLastSegment(header uint64) bool {
	const maxPadding = 1 << 20
	padding := im.next - header
	if im.placeNewSegments() > padding {
		return false
	}
	for _, p := range im.file.Loads() {
		padding -= min(padding, p.Filesz)
	}
	for _, l := range im.newSegments {
		if len(l.sections) > 0 {
			padding -= min(padding, segmentOf(elf.PT_LOAD, l.flags, l.align, l.sections...).Filesz)
		}
	}
	// strip removes padding, but keeps a segment's offset modulo its alignment. An alignment
	// larger than all the padding therefore leaves it no other offset to choose.
	last := im.lastSegment()
	align := max(last.align, 1<<bits.Len64(padding))
	if padding > maxPadding || header%align != 0 {
		return false
	}
	last.align, last.mirrorsMemory = align, true
	return true
}

// isFoundByHeader reports whether the section's readers find it through a program header or a dynamic entry.
func (im *Image) isFoundByHeader(s *elffile.Section) bool {
	if s.Data == nil || s.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) {
		return false
	}
	for note := range s.Notes() {
		// A note of any other owner is the program's own. It may read that without a relocation or a symbol to show it.
		if !slices.Contains([]string{"GNU", "Go", "FDO"}, note.Owner) {
			return false
		}
	}
	return s.Is(elf.SHT_NOTE) || s.Name == ".interp" || slices.ContainsFunc(tableTags, func(tag elf.DynTag) bool {
		addr, ok := im.file.DynamicValue(tag)
		// DT_RELASZ may cover the next section too, and then this one can't move alone.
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
		target := vaddr.Virtual(im.file.Base, ref.Target)
		return start <= target && target <= end && ref.Use != index.Guess && !ref.Use.IsBranch()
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
