package globals

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// relocation is what a kept relocation says of the field at its site.
type relocation struct {
	symbol  *elffile.Symbol
	section *section
	// target is the symbol's value plus the addend.
	target uint32
	// indirect says that the field may lead to a GOT slot, and not to the symbol.
	indirect bool
	// explained says that the index has a reference for the field.
	explained bool
}

// relocations are those that the linker kept for the loaded sections.
type relocations struct {
	// bySite holds those against a chosen section or a symbol in one.
	bySite map[uint32]*relocation
	// named says of each symbol whether a relocation names it, and markers lists such symbols that have no size.
	named   []bool
	markers []uint32
}

func (l *Layout) readRelocations() (relocations, error) {
	file := l.index.File
	found := relocations{bySite: map[uint32]*relocation{}, named: make([]bool, len(file.Symbols.List))}
	for i := range file.Sections {
		table := &file.Sections[i]
		if !table.IsStaticRelocations() || int(table.Info) >= len(file.Sections) || !file.Sections[table.Info].Has(elf.SHF_ALLOC) {
			continue
		}
		list, err := table.Relocations()
		if err != nil {
			return found, err
		}
		for _, r := range list {
			if int(r.Symbol) >= len(file.Symbols.List) || amd64.KindOf(&r) == amd64.RelocNone {
				continue
			}
			sym := &file.Symbols.List[r.Symbol]
			if sym.Size == 0 && sym.Type() != elf.STT_SECTION && sym.Shndx != 0 && !found.named[r.Symbol] {
				found.markers = append(found.markers, r.Symbol)
			}
			found.named[r.Symbol] = true
			if s := l.sectionOf(sym); s != nil {
				found.bySite[uint32(r.Addr)] = &relocation{symbol: sym, section: s, target: uint32(sym.Value) + uint32(r.Addend), indirect: amd64.KindOf(&r) == amd64.RelocThroughGOT}
			}
		}
	}
	return found, nil
}

// tieReferences ties or pins what each reference points into, and what it belongs to.
func (l *Layout) tieReferences(bySite map[uint32]*relocation) {
	x := l.index
	for id := range index.FuncID(len(x.Funcs)) {
		refs := x.RefsOf(id)
		for i := range refs {
			l.tieReference(&refs[i], refs[i].Site, bySite[refs[i].Site])
		}
	}
	for i := range x.Pointers {
		ref := &x.Pointers[i]
		if ref.Use == index.Guess && ref.Field.IsRelative() {
			l.pin(ref.Site, relativeData)
		}
		place := x.SlotOf(ref)
		l.tieReference(ref, place, bySite[place])
	}
	for _, t := range x.Tables {
		if s := l.sectionAt(t.Addr); s != nil {
			s.pinRange(t.Addr, t.Addr+max(t.Entries, 1)*t.EntrySize, relativeData)
		}
	}
	// relativeSlack covers the distance from a relative field to the end of its instruction.
	const relativeSlack = 9
	for _, r := range bySite {
		if r.explained || r.indirect {
			continue
		}
		s := r.section
		s.pinRange(r.target, r.target+relativeSlack, unpatchable)
		if r.symbol.Type() == elf.STT_SECTION {
			s.ambiguous = true
			s.pinRange(r.target-1, r.target, unpatchable)
		} else {
			s.pinRange(uint32(r.symbol.Value), uint32(r.symbol.Value)+1, unpatchable)
		}
	}
}

// tieReference handles the field at place. kept is its relocation, or nil.
func (l *Layout) tieReference(ref *index.Ref, place uint32, kept *relocation) {
	into := l.sectionAt(ref.Target)
	if kept != nil && kept.indirect && uint64(ref.Target) != kept.symbol.Value {
		kept = nil
	}
	if into != nil {
		if ref.Fixed {
			l.pin(ref.Target, unpatchable)
		}
		// What belongs to another section must not follow the data that it points into.
		if kept == nil && !l.isLinkerTable(place) || kept != nil && kept.section != into {
			l.pin(ref.Target, farReference)
		}
		into.slots[into.slotAt(ref.Target)].used = true
	}
	if kept == nil {
		return
	}
	kept.explained = true
	if kept.symbol.Type() == elf.STT_SECTION {
		kept.section.noteOffset(ref)
	} else {
		kept.section.tieToOwner(ref.Target, kept.symbol)
	}
}

// isLinkerTable reports whether place lies in a table whose entries are the very addresses of symbols.
func (l *Layout) isLinkerTable(place uint32) bool {
	table := l.index.File.SectionAt(place)
	return table != nil && (table.Name == ".got" || table.Is(elf.SHT_DYNSYM))
}

// tieToOwner keeps the symbol that a relocation names at its distance from what the address points into, and so follows.
func (s *section) tieToOwner(target uint32, owner *elffile.Symbol) {
	base := uint32(owner.Value)
	if slot := s.slotAt(min(max(base, s.Start()), s.End()-1)); s.holds(target) {
		s.tie(slot, s.slotAt(target))
	} else {
		s.pinSlot(slot, farReference)
	}
	// A label with no size may stand for all the data up to the address.
	if owner.Size == 0 {
		s.pinRange(min(base, target), max(base, target), marked)
	}
}
