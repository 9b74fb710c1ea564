package globals

import (
	"cmp"
	"debug/elf"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// object is a symbol with a size, or several that overlap.
type object struct {
	vaddr.InRange
	// name is that of the first symbol, and of several at that address the largest.
	name *index.Name
	// named says that each of its symbols is named by some relocation. The assembler does that for a global, but not for a static.
	named bool
	// hidden says that none of its symbols has default visibility, and exported that one is a dynamic symbol.
	hidden, exported bool
	// accessedBySection says that it is read or written through a relocation that names only its section.
	accessedBySection bool
	heat
}

// findObjects lists the symbols with sizes, and pins those that must stay whatever refers to them.
// named says which symbols a relocation names.
func (p *planner) findObjects(named []bool) {
	x := p.index
	var skipped []vaddr.In
	for i := range x.Names {
		name := &x.Names[i]
		sym := &x.File.Symbols.List[name.Symbol]
		s := p.chosen.of(sym)
		if s == nil || sym.Size == 0 || name.Addr == s.End() {
			continue
		}
		o := object{InRange: vaddr.Sized(name.Addr, uint32(min(sym.Size, uint64(s.End()-name.Addr)))), name: name}
		o.named, o.hidden = named[name.Symbol], elf.ST_VISIBILITY(sym.Other) != elf.STV_DEFAULT
		s.objects = append(s.objects, o)
		if p.Skip != nil && p.Skip.MatchString(x.Text(name)) {
			skipped = append(skipped, o.Start)
		}
	}
	for _, s := range p.chosen {
		s.mergeOverlaps()
		s.makeSlots()
		// For a section named like a C identifier, the linker defines __start_NAME and __stop_NAME, and programs walk from one to the other.
		if !strings.HasPrefix(s.Name, ".") {
			s.pinRange(s.Start(), s.End(), marked)
		}
	}
	for _, addr := range skipped {
		p.pin(addr, unwanted)
	}
	for i := range x.File.DynamicSymbols.List {
		sym := &x.File.DynamicSymbols.List[i]
		if s := p.chosen.of(sym); s != nil && x.File.Home(sym) != nil {
			addr := x.File.Address(sym.Value)
			s.pinRange(addr, vaddr.Add(addr, uint32(max(sym.Size, 1))), exported)
			if o := s.objectAt(addr); o != nil {
				o.exported = true
			}
		}
	}
	for _, table := range x.File.Loaded {
		if table.Is(elffile.SectionRELR) || table.Is(elffile.SectionAndroidRELR) {
			for addr := range table.PackedAddresses() {
				p.pin(x.File.Address(addr), packedRelocs)
			}
		}
	}
}

func (s *section) mergeOverlaps() {
	slices.SortFunc(s.objects, func(a, b object) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.End, a.End), cmp.Compare(a.name.Symbol, b.name.Symbol))
	})
	merged := s.objects[:0]
	for _, o := range s.objects {
		if last := len(merged) - 1; last >= 0 && o.Start < merged[last].End {
			whole := &merged[last]
			whole.End, whole.named, whole.hidden = max(whole.End, o.End), whole.named && o.named, whole.hidden && o.hidden
		} else {
			merged = append(merged, o)
		}
	}
	s.objects = merged
}

// gapBefore returns the bytes between object i and the one before. i may be the number of objects.
func (s *section) gapBefore(i int) (start, end vaddr.In) {
	start, end = s.Start(), s.End()
	if i > 0 {
		start = s.objects[i-1].End
	}
	if i < len(s.objects) {
		end = s.objects[i].Start
	}
	return start, end
}

// alignmentAt returns the most alignment that an object at addr can need. The declared
// one is not in a linked file, but it is at most that of the address and of the section.
func (s *section) alignmentAt(addr vaddr.In) uint32 {
	return min(uint32(addr&-addr), uint32(s.Addralign))
}

// isPadding reports whether a gap is zeros that could be there to align what follows.
func (s *section) isPadding(start, end vaddr.In) bool {
	if vaddr.Distance(start, end) >= s.alignmentAt(end) {
		return start == end
	}
	return s.Data == nil || !slices.ContainsFunc(s.Data[start-s.Start():end-s.Start()], func(b byte) bool { return b != 0 })
}

// pinGaps pins the data that has no symbols, such as string literals, since nothing says where one item ends and the next begins.
func (s *section) pinGaps() {
	for i := range len(s.objects) + 1 {
		start, end := s.gapBefore(i)
		if !s.isPadding(start, end) {
			// The linker merges strings, so "hotdog" may end in a named object "dog". That must then not be overwritten.
			if s.inPlace && s.Data != nil && s.Data[end-1-s.Start()] != 0 {
				end++
			}
			s.pinRange(start, end, unbounded)
			s.slots[gapSlot(i)].pinned = unbounded
		}
	}
}
