package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// What a program may assume about its own image limits which holes can be cut out of the file.

// Overlook names data whose addresses keep no section in its place: the caller updates those that move, and the others are only compared.
func (l *Layout) Overlook(data vaddr.InRange) { l.overlooked = data }

// isOverlooked reports whether a field lies in that data, or is the addend of a relocation for it.
func (d *draft) isOverlooked(site vaddr.In) bool {
	if s := d.file.SectionAt(site); s != nil && s.Is(elf.SHT_RELA) {
		list := flat.Records[elffile.Relocation](s.Data)
		if i := int(vaddr.Distance(s.Start(), site) / elffile.RelocationSize); i < len(list) {
			site = d.file.Address(list[i].Addr)
		}
	}
	return d.overlooked.Has(site)
}

// MayVacate reports whether a section can be given to [draft.Move].
func (l *Layout) MayVacate(s *elffile.Section) bool { return l.mayVacate(0, s) }

// mayCountToNote reports whether the program may find a note after addr by adding its file offset to the address of
// the ELF header (__ehdr_start). Then that offset must not change. GNU ld 2.46 puts some notes after .eh_frame.
func (d *draft) mayCountToNote(addr uint64) bool {
	header, _ := d.file.HeaderAddress()
	if !slices.ContainsFunc(d.file.Segments, func(p elf.Prog64) bool {
		return elf.ProgType(p.Type) == elf.PT_NOTE && p.Vaddr >= addr && p.Vaddr-p.Off == header
	}) {
		return false
	}
	return d.refersTo(header, header+elffile.HeaderSize) || !d.index.KnowsPointers() && len(d.symbolsNamed("__ehdr_start")) > 0
}

// usesImageBounds reports whether the program uses the linker's names for the bounds of its code, or for its end.
// It may then read or lock all that lies between them, so no address may become unmapped.
func (d *draft) usesImageBounds() bool {
	for _, sym := range d.symbolsNamed("__executable_start", "etext", "_etext", "__etext") {
		if !d.index.KnowsPointers() || d.refersTo(sym.Value, sym.Value) {
			return true
		}
	}
	// Most linkers define _end whether or not it is used.
	for _, sym := range d.symbolsNamed("_end", "end") {
		if sym.Type() == elf.STT_NOTYPE && (d.usesEnd(sym.Value) || !d.index.KnowsPointers() && d.mayHold(sym.Value)) {
			return true
		}
	}
	return false
}

// usesEnd reports whether code takes the address of _end, or data holds it. Being exported is no use,
// and nor is that of a static glibc, which only allocates from the rest of the last page.
func (d *draft) usesEnd(end uint64) bool {
	allocators := d.symbolsNamed("__minimal_malloc")
	uses := func(ref index.Ref) bool {
		if d.file.SectionAt(ref.Site) == d.file.DynamicSymbols.Section {
			return false
		}
		return !slices.ContainsFunc(allocators, func(f *elffile.Symbol) bool { return vaddr.Virtual(d.file.Base, ref.Site)-f.Value < f.Size })
	}
	return d.anyRefTo(end, end, uses)
}

// symbolsNamed returns the input's symbols that have one of the names.
func (d *draft) symbolsNamed(names ...string) (found []*elffile.Symbol) {
	symbols := &d.file.Symbols
	for _, i := range parallel.Select(d.workers, len(symbols.List), func(i int) bool { return slices.Contains(names, symbols.Name(uint32(i))) }) {
		found = append(found, &symbols.List[i])
	}
	return found
}
