package datalayout

import (
	"cmp"
	"debug/elf"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// keep ties the addresses from start up to end, as far as they lie in the section.
func (s *section) keep(start, end uint32, stay reason) {
	if start, end = max(start, s.Start()), min(end, s.End()); start < end {
		s.ties = append(s.ties, tie{start, end, stay})
	}
}

// pin keeps whatever is at addr in place.
func (l *Layout) pin(addr uint32, why reason) {
	if s := l.sectionAt(addr); s != nil {
		s.keep(addr, addr+1, why)
	}
}

// findObjects lists the symbols with sizes, and pins those that must stay whatever refers to them.
func (l *Layout) findObjects() {
	x := l.index
	for i := range x.Names {
		name := &x.Names[i]
		sym := &x.File.Symbols.List[name.Symbol]
		s := l.sectionOf(sym)
		if s == nil || sym.Size == 0 || name.Addr == s.End() {
			continue
		}
		o := object{start: name.Addr, end: name.Addr + uint32(min(sym.Size, uint64(s.End()-name.Addr))), name: name}
		o.bySection = sym.IsLocal() && elf.ST_VISIBILITY(sym.Other) == elf.STV_DEFAULT
		s.objects = append(s.objects, o)
		if l.Skip != nil && l.Skip.MatchString(x.Text(name)) {
			s.keep(o.start, o.end, unwanted)
		}
	}
	for _, s := range l.sections {
		s.mergeOverlaps()
		// The linker defines __start_ and __stop_ symbols for such a section, and programs walk from one to the other.
		if !strings.HasPrefix(s.Name, ".") {
			s.keep(s.Start(), s.End(), marked)
		}
	}
	for i := range x.File.DynamicSymbols.List {
		sym := &x.File.DynamicSymbols.List[i]
		if s := l.sectionOf(sym); s != nil {
			s.keep(uint32(sym.Value), uint32(sym.Value+max(sym.Size, 1)), exported)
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
			merged[last].end, merged[last].bySection = max(merged[last].end, o.end), merged[last].bySection || o.bySection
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

// tieGaps ties each object, and pins the data between them, whose bounds are not known.
func (l *Layout) tieGaps(s *section) {
	for i := range len(s.objects) + 1 {
		start, end := s.gapBefore(i)
		if !s.isPadding(start, end) {
			// Where strings are merged, one may run on into the next object, which is its tail.
			if s.inPlace && s.Data != nil && s.Data[end-1-s.Start()] != 0 {
				end++
			}
			s.keep(start, end, private)
		}
		if i == len(s.objects) {
			break
		}
		o := &s.objects[i]
		s.keep(o.start, o.end, "")
		// A static that nothing names is reached from another, as through a section anchor.
		if !o.referenced && o.bySection && i > 0 && start == s.objects[i-1].end && s.objects[i-1].name.File == o.name.File {
			s.keep(start-1, o.end, "")
		}
	}
}

// formClusters joins the ties that overlap.
func (s *section) formClusters() {
	slices.SortStableFunc(s.ties, func(a, b tie) int { return cmp.Compare(a.start, b.start) })
	var c *cluster
	for _, t := range s.ties {
		if c == nil || t.start >= c.end {
			c = &cluster{tie: t, addr: t.start, align: 1}
			s.clusters = append(s.clusters, c)
		}
		c.end, c.stay = max(c.end, t.end), cmp.Or(c.stay, t.stay)
	}
	s.ties = nil
	for _, c := range s.clusters {
		c.objects = s.objects[s.objectFrom(c.start):s.objectFrom(c.end)]
		if len(c.objects) == 0 {
			c.stay = private
		}
		// An object's declared alignment is lost, but it is at most that of its address and of its section.
		c.align = max(c.align, min(c.start&-c.start, uint32(s.Addralign)))
		for _, o := range c.objects {
			c.align = max(c.align, min(o.start&-o.start, uint32(s.Addralign)))
		}
	}
}

func (s *section) isWritable() bool { return s.Has(elf.SHF_WRITE) }
