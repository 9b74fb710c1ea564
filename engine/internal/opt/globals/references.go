package globals

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// relocation is what a relocation that the linker kept says of its field. The index knows
// where a field points; only the relocation says which symbol that address belongs to.
type relocation struct {
	symbol  *elffile.Symbol
	section *section
	// target is the symbol's value plus the addend.
	target vaddr.In
	// indirect says that the field may lead to a GOT slot, and not to the symbol.
	indirect bool
	// isPage says that the field has only the first half of the address. The second says what that belongs to.
	isPage bool
	// indexed says that the index has a reference for the field, so that it will be patched.
	indexed bool
}

// relocations are those that the linker kept for the loaded sections.
type relocations struct {
	// chosen holds those against a chosen section or a symbol in one, and bySite the last of them for each site.
	chosen []*relocation
	bySite map[vaddr.In]*relocation
	// named says of each symbol whether a relocation names it, and markers lists such symbols that have no size.
	named   []bool
	markers []uint32
}

func (p *planner) readRelocations() (relocations, error) {
	file := p.index.File
	found := relocations{bySite: map[vaddr.In]*relocation{}, named: make([]bool, len(file.Symbols.List))}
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
			if int(r.Symbol) >= len(file.Symbols.List) || p.index.Arch.KindOf(&r) == arch.RelocNone {
				continue
			}
			sym := &file.Symbols.List[r.Symbol]
			if sym.Size == 0 && sym.Type() != elf.STT_SECTION && sym.Shndx != 0 && !found.named[r.Symbol] {
				found.markers = append(found.markers, r.Symbol)
			}
			found.named[r.Symbol] = true
			if s, kind := p.chosen.of(sym), p.index.Arch.KindOf(&r); s != nil {
				kept := &relocation{
					symbol: sym, section: s, target: file.Address(sym.Value + uint64(r.Addend)), indirect: kind == arch.RelocThroughGOT || kind == arch.RelocPageThroughGOT,
					isPage: kind == arch.RelocPage,
				}
				found.chosen, found.bySite[file.Address(r.Addr)] = append(found.chosen, kept), kept
			}
		}
	}
	return found, nil
}

// tieReferences ties what each reference points into to what it belongs to. Where that can't be done, it pins both.
func (p *planner) tieReferences(found relocations) {
	x, bySite := p.index, found.bySite
	for id := range index.FuncID(len(x.Funcs)) {
		refs := x.RefsOf(id)
		for i := range refs {
			ref, kept := &refs[i], bySite[refs[i].Site]
			if ref.Field == arch.PairBits {
				p.tiePage(ref, kept)
				kept = bySite[vaddr.Add(ref.Site, x.Arch.InstAlign)]
			}
			if ref.Use == index.Page {
				p.tiePage(ref, kept)
			} else if ref.Field != arch.Implied {
				p.tieReference(ref, ref.Site, kept)
			}
		}
	}
	for i := range x.Pointers {
		ref := &x.Pointers[i]
		if ref.Use == index.Guess && ref.Field.IsRelative() {
			p.pin(ref.Site, relativeData)
		}
		place := x.SlotOf(ref)
		p.tieReference(ref, place, bySite[place])
	}
	for _, t := range x.Tables {
		if s := p.chosen.at(t.Addr); s != nil {
			s.pinRange(t.Addr, t.Range(max(t.Entries, 1)).End, relativeData)
		}
	}
	// A field that the index does not know will not be patched, so whatever it may lead to must stay.
	for _, r := range found.chosen {
		if r.indexed || r.indirect {
			continue
		}
		s := r.section
		s.pinRange(r.target, vaddr.Add(r.target, p.index.Arch.OperandWindow), unpatchable)
		if r.isPage {
			continue
		}
		if r.symbol.Type() == elf.STT_SECTION {
			s.ambiguous = true
			p.pinAnchored(s, r.target)
			s.pinRange(r.target-1, r.target, unpatchable)
		} else {
			addr := x.File.Address(r.symbol.Value)
			s.pinRange(addr, addr+1, unpatchable)
		}
	}
}

// tiePage handles the first half of an address. The page
// follows its target only if it serves no other, and only its relocation can confirm that.
func (p *planner) tiePage(ref *index.Ref, kept *relocation) {
	switch {
	case ref.Fixed:
	case kept != nil && kept.target == ref.Target:
		kept.indexed = true
	default:
		p.pin(ref.Target, unpatchable)
	}
}

// tieReference handles the field at place. kept is its relocation, or nil.
func (p *planner) tieReference(ref *index.Ref, place vaddr.In, kept *relocation) {
	into := p.chosen.at(ref.Target)
	// Unless the linker relaxed it, such a field leads to a GOT slot, which has a reference of its own.
	if kept != nil && kept.indirect && vaddr.Virtual(p.index.File.Base, ref.Target) != kept.symbol.Value {
		kept = nil
	}
	// gold for AArch64 lists the relocations of some objects at the sites of others.
	if kept != nil && !kept.indirect && ref.Field.IsBits() && kept.target != ref.Target {
		kept = nil
	}
	if into != nil {
		if ref.Fixed {
			p.pin(ref.Target, unpatchable)
		}
		// The address may only happen to lie here, and belong to another section. It must then not follow this data.
		if kept == nil && !p.isLinkerTable(place) || kept != nil && kept.section != into {
			p.pin(ref.Target, farReference)
		}
		into.slots[into.slotAt(ref.Target)].used = true
	}
	if kept == nil {
		return
	}
	kept.indexed = true
	if kept.symbol.Type() == elf.STT_SECTION {
		// Even a pointer may be an anchor: the large code model loads those from pools.
		if isTaken := kept.section.noteOffset(ref); isTaken {
			p.pinAnchored(kept.section, ref.Target)
		}
	} else {
		kept.section.tieToOwner(ref.Target, p.index.File.Address(kept.symbol.Value), kept.symbol.Size)
	}
}

// isLinkerTable reports whether place lies in a table that holds the exact addresses of symbols, and so needs no relocation to say whose they are.
func (p *planner) isLinkerTable(place vaddr.In) bool {
	table := p.index.File.SectionAt(place)
	return table != nil && (table.Name == ".got" || table.Is(elf.SHT_DYNSYM))
}

// tieToOwner ties the symbol that a relocation names to the data that the field points into.
// The field will follow that data, so the symbol must move by the same distance.
func (s *section) tieToOwner(target, owner vaddr.In, ownerSize uint64) {
	slot := s.slotAt(min(max(owner, s.Start()), s.End()-1))
	if s.has(target) {
		s.tie(slot, s.slotAt(target))
	} else {
		s.pinSlot(slot, farReference)
	}
	// A label with no size may stand for all the data up to the address.
	if ownerSize == 0 {
		s.pinRange(min(owner, target), max(owner, target), marked)
	}
}
