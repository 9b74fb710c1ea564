package globals

import (
	"cmp"
	"debug/elf"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// findObjects lists the symbols with sizes, and pins those that must stay whatever refers to them.
// named says which symbols a relocation names.
func (l *Layout) findObjects(named []bool) {
	x := l.index
	var skipped []uint32
	for i := range x.Names {
		name := &x.Names[i]
		sym := &x.File.Symbols.List[name.Symbol]
		s := l.sectionOf(sym)
		if s == nil || sym.Size == 0 || name.Addr == s.End() {
			continue
		}
		o := object{span: span{name.Addr, name.Addr + uint32(min(sym.Size, uint64(s.End()-name.Addr)))}, name: name}
		o.named, o.hidden = named[name.Symbol], elf.ST_VISIBILITY(sym.Other) != elf.STV_DEFAULT
		s.objects = append(s.objects, o)
		if l.Skip != nil && l.Skip.MatchString(x.Text(name)) {
			skipped = append(skipped, o.start)
		}
	}
	for _, s := range l.sections {
		s.mergeOverlaps()
		s.makeSlots()
		// The linker defines __start_ and __stop_ symbols for such a section, and programs walk from one to the other.
		if !strings.HasPrefix(s.Name, ".") {
			s.pinRange(s.Start(), s.End(), marked)
		}
	}
	for _, addr := range skipped {
		l.pin(addr, unwanted)
	}
	for i := range x.File.DynamicSymbols.List {
		sym := &x.File.DynamicSymbols.List[i]
		if s := l.sectionOf(sym); s != nil {
			s.pinRange(uint32(sym.Value), uint32(sym.Value+max(sym.Size, 1)), exported)
			if o := s.objectAt(uint32(sym.Value)); o != nil {
				o.exported = true
			}
		}
	}
	for _, table := range x.File.Loaded {
		if table.Is(elffile.SectionRELR) || table.Is(elffile.SectionAndroidRELR) {
			for addr := range table.PackedAddresses() {
				l.pin(uint32(addr), packed)
			}
		}
	}
}

func (s *section) mergeOverlaps() {
	slices.SortFunc(s.objects, func(a, b object) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end), cmp.Compare(a.name.Symbol, b.name.Symbol))
	})
	merged := s.objects[:0]
	for _, o := range s.objects {
		if last := len(merged) - 1; last >= 0 && o.start < merged[last].end {
			whole := &merged[last]
			whole.end, whole.named, whole.hidden = max(whole.end, o.end), whole.named && o.named, whole.hidden && o.hidden
		} else {
			merged = append(merged, o)
		}
	}
	s.objects = merged
}

// gapBefore returns the bytes between object i and the one before. i may be the number of objects.
func (s *section) gapBefore(i int) (start, end uint32) {
	if start, end = s.Start(), s.End(); i > 0 {
		start = s.objects[i-1].end
	}
	if i < len(s.objects) {
		end = s.objects[i].start
	}
	return start, end
}

// isPadding reports whether a gap is zeros that could be there to align what follows.
func (s *section) isPadding(start, end uint32) bool {
	if end-start >= min(end&-end, uint32(s.Addralign)) {
		return start == end
	}
	return s.Data == nil || !slices.ContainsFunc(s.Data[start-s.Start():end-s.Start()], func(b byte) bool { return b != 0 })
}

// pinGaps pins the data between the objects, whose bounds are not known.
func (s *section) pinGaps() {
	for i := range len(s.objects) + 1 {
		start, end := s.gapBefore(i)
		if !s.isPadding(start, end) {
			// Where strings are merged, one may run on into the next object, which is its tail.
			if s.inPlace && s.Data != nil && s.Data[end-1-s.Start()] != 0 {
				end++
			}
			s.pinRange(start, end, private)
			s.slots[gapSlot(i)].stay = private
		}
	}
}

func (s *section) isWritable() bool { return s.Has(elf.SHF_WRITE) }
