package datalayout

import (
	"debug/elf"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/index"
	"github.com/postlink/postlink/engine/internal/x86"
)

// relocation is what a kept relocation says of the field at its site.
type relocation struct {
	symbol  *elffile.Symbol
	section *section
	// target is the symbol's value plus the addend.
	target uint32
	// indirect says that the field may lead to a GOT slot, and not to the symbol.
	indirect, explained bool
}

// reference is a field that points into a chosen section, or belongs to an object there.
type reference struct {
	*index.Ref
	section *section
	// owner is the symbol that the relocation names, if it is an object.
	owner  *elffile.Symbol
	inCode bool
	// indexed says that the instruction adds a register to the address, and isBase that it or a later one may.
	indexed, isBase bool
	// loops are the slots of the statics for which it may be a loop's end or base.
	loops []int
	// pastGap says that it may point past the end of the unnamed data before it.
	pastGap bool
}

// tieReferences ties each reference to all the objects that it may belong to, and returns the loads that need not follow.
func (l *Layout) tieReferences() (loads []reference, err error) {
	x := l.index
	relocations, err := l.readRelocations()
	if err != nil {
		return nil, err
	}
	for _, s := range l.sections {
		s.copied = l.keepsOldCopy(s)
	}
	// A jump table has no symbol and stays, and a reference to it belongs to nothing else.
	isSwitch := map[uint32]bool{}
	for _, s := range x.Switches {
		isSwitch[s.Site] = true
	}
	// A group is the references of one function, or a run of pointers.
	var groups [][]reference
	// The first groups are those of these functions.
	var functions []index.FuncID
	collect := func(ref *index.Ref, place uint32, inCode bool) {
		r, ok := l.explain(ref, place, relocations[place])
		r.inCode = inCode
		if ok && isSwitch[ref.Site] {
			l.pin(ref.Target, relativeData)
		} else if ok {
			groups[len(groups)-1] = append(groups[len(groups)-1], r)
		}
	}
	for id := range index.FuncID(len(x.Funcs)) {
		if x.Owner(id) != id {
			continue
		}
		groups = append(groups, nil)
		for part := range x.Parts(id) {
			refs := x.RefsOf(part)
			for i := range refs {
				collect(&refs[i], refs[i].Site, true)
			}
		}
		functions = append(functions, id)
	}
	previous := uint32(0)
	for i := range x.Pointers {
		ref := &x.Pointers[i]
		if ref.Use == index.Guess && ref.Encoding == index.Rel32 {
			l.pin(ref.Site, relativeData)
		}
		place := x.Place(ref)
		if i == 0 || place-previous > initializerGap {
			groups = append(groups, nil)
		}
		collect(ref, place, false)
		previous = place
	}
	for _, t := range x.Tables {
		if s := l.sectionAt(t.Addr); s != nil {
			s.pinRange(t.Addr, t.Addr+max(t.Entries, 1)*t.EntrySize, relativeData)
		}
	}
	for _, r := range relocations {
		if !r.explained && !r.indirect {
			r.section.pinRange(r.target, r.target+relativeSlack, unpatchable)
			r.section.pinObjectOf(r.symbol, unpatchable)
		}
	}
	for _, group := range groups {
		for _, r := range group {
			r.markReferenced()
		}
	}
	var listing x86.Listing
	for i, id := range functions {
		l.markUses(id, groups[i], &listing)
	}
	for _, group := range groups {
		markPastGaps(group)
		for _, r := range group {
			if r.canUseOldCopy() {
				loads = append(loads, r)
			} else {
				r.tie()
			}
		}
	}
	return loads, nil
}

const (
	// relativeSlack covers the distance from a relative field to the end of its instruction.
	relativeSlack = 9
	// initializerGap is the most that lies between two pointers of one initializer.
	initializerGap = 64
)

// readRelocations returns the kept relocations that name a chosen section or a symbol in one, by site.
func (l *Layout) readRelocations() (map[uint32]*relocation, error) {
	file, found := l.index.File, map[uint32]*relocation{}
	markers := map[uint32]bool{}
	for i := range file.Sections {
		table := &file.Sections[i]
		if !table.IsStaticRelocations() || int(table.Info) >= len(file.Sections) || !file.Sections[table.Info].Has(elf.SHF_ALLOC) {
			continue
		}
		list, err := table.Relocations()
		if err != nil {
			return nil, err
		}
		for _, r := range list {
			if int(r.Symbol) >= len(file.Symbols.List) || r.Type == uint32(elf.R_X86_64_NONE) {
				continue
			}
			sym := &file.Symbols.List[r.Symbol]
			if sym.Size == 0 && sym.Type() != elf.STT_SECTION && sym.Shndx != 0 && !markers[r.Symbol] {
				markers[r.Symbol] = true
				l.applyMarker(uint32(sym.Value), file.Symbols.Name(r.Symbol))
			}
			if s := l.sectionOf(sym); s != nil {
				found[uint32(r.Addr)] = &relocation{symbol: sym, section: s, target: uint32(sym.Value) + uint32(r.Addend), indirect: isIndirect(r.Kind())}
			}
		}
	}
	return found, nil
}

func isIndirect(kind elf.R_X86_64) bool {
	return kind == elf.R_X86_64_GOTPCREL || kind == elf.R_X86_64_GOTPCRELX || kind == elf.R_X86_64_REX_GOTPCRELX
}

// applyMarker handles a symbol with no size that something refers to.
func (l *Layout) applyMarker(addr uint32, name string) {
	pinFrom := func(start uint32) {
		for _, s := range l.sections {
			if s.holds(addr) {
				s.pinRange(start, s.End(), marked)
			}
		}
	}
	switch {
	case slices.Contains([]string{"__data_start", "data_start", "__bss_start"}, name):
		// Garbage collectors scan from here for pointers, and would miss a new section.
		for _, s := range l.sections {
			s.inPlace = s.inPlace || s.isWritable()
		}
		return
	case slices.Contains([]string{"__TMC_END__", "__dso_handle", "_edata", "edata", "_end", "end"}, name):
		// The linker's and the start-up code's symbols belong to no object before them.
		l.pin(addr, marked)
		return
	case strings.HasPrefix(name, ".LANCHOR"):
		pinFrom(addr)
	case strings.HasPrefix(name, ".L"):
		l.pin(addr, private)
		return
	}
	l.pin(addr, marked)
	l.pin(addr-1, marked)
	// A program may walk from one such symbol to its partner.
	for _, pair := range [][2]string{{"start", "end"}, {"start", "stop"}, {"begin", "end"}} {
		if s := l.sectionAt(addr); s != nil && strings.Contains(name, pair[0]) {
			for _, end := range l.index.Named(strings.Replace(name, pair[0], pair[1], 1)) {
				s.pinRange(addr, end.Addr, marked)
			}
		}
	}
}

// explain reports whether the field at place matters here, and what is known of it.
func (l *Layout) explain(ref *index.Ref, place uint32, kept *relocation) (reference, bool) {
	r := reference{Ref: ref, section: l.sectionAt(ref.Target)}
	if kept != nil && (!kept.indirect || uint64(ref.Target) == kept.symbol.Value) {
		kept.explained = true
		if r.section != kept.section && r.section != nil {
			// It points into another section than its own, so it must not follow what is there.
			l.pin(ref.Target, farReference)
		}
		r.section = kept.section
		if kept.symbol.Type() != elf.STT_SECTION {
			r.owner = kept.symbol
		}
	} else if table := l.index.File.SectionAt(place); r.section != nil && table != nil && (table.Name == ".got" || table.Is(elf.SHT_DYNSYM)) {
		r.owner = &elffile.Symbol{Value: uint64(ref.Target)}
	} else if r.section != nil {
		// With no relocation for this section, it belongs to something in another.
		l.pin(ref.Target, farReference)
		return r, false
	}
	return r, r.section != nil
}

func (s *section) pinObjectOf(sym *elffile.Symbol, stay reason) {
	if sym.Type() != elf.STT_SECTION {
		s.pinRange(uint32(sym.Value), uint32(sym.Value)+1, stay)
	}
}

// isAccess reports whether the instruction reads or writes the very address that it holds.
func (r *reference) isAccess() bool {
	return r.Encoding == index.Rel32 && (r.Use == index.Read || r.Use == index.Write)
}

func (r *reference) markReferenced() {
	addr := r.Target
	if r.owner != nil {
		addr = uint32(r.owner.Value)
	}
	if o := r.section.objectAt(addr); o != nil {
		o.referenced, o.bySection = true, o.bySection || r.owner == nil
	}
}

func markPastGaps(group []reference) {
	// Unnamed data is private to a function or an initializer, so only there can it have a pointer past its end.
	type gap struct {
		section *section
		before  int
	}
	usedGaps := map[gap]bool{}
	for _, r := range group {
		if r.owner == nil && !r.isAccess() && r.section.objectAt(r.Target) == nil {
			usedGaps[gap{r.section, r.section.objectFrom(r.Target)}] = true
		}
	}
	for i, r := range group {
		next := r.section.objectFrom(r.Target)
		gapStart, gapEnd := r.section.gapBefore(next)
		group[i].pastGap = gapStart < gapEnd && r.Target-gapEnd < nearReach && usedGaps[gap{r.section, next}]
	}
}

// tie joins what the reference points into, and so follows, to all that it may belong to.
func (r *reference) tie() {
	s := r.section
	// An address outside the section follows nothing in it.
	join := func(slot int) { s.pinSlot(slot, farReference) }
	if s.holds(r.Target) {
		home := s.slotAt(r.Target)
		join = func(slot int) { s.tie(home, slot) }
		if join(home); r.Fixed {
			s.pinSlot(home, unpatchable)
		}
	}
	switch {
	case r.owner != nil:
		base := uint32(r.owner.Value)
		join(s.slotAt(min(max(base, s.Start()), s.End()-1)))
		// A label with no size may stand for all the data up to the address.
		if r.owner.Size == 0 {
			s.pinRange(min(base, r.Target), max(base, r.Target), marked)
		}
	case !r.isAccess():
		r.eachCandidate(join)
	}
	if r.owner == nil && (r.Target < s.Start() || r.Target > s.End()) {
		s.pinStatics(r.Target)
	}
}
