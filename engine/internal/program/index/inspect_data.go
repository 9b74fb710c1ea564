package index

import (
	"cmp"
	"debug/elf"
	"slices"
	"sort"
	"strings"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// This file lists the variables and the code addresses in them, from which code may load an address to inspect.

// cell is a word of data, at place, that holds the code address value, or holds a pointer that leads to it.
type cell struct {
	place, value vaddr.In
	// path leads from the word's content to the address.
	path arch.Path
}

// object is a variable that is large enough to hold an address.
type object struct {
	vaddr.InRange
	isVtable bool
}

// compareCells leaves no ties, since workers find cells in any order and only the first few are followed.
func compareCells(a, b cell) int {
	if a.place != b.place {
		return cmp.Compare(a.place, b.place)
	}
	return cmp.Or(cmp.Compare(a.value, b.value), cmp.Compare(a.path.Reg, b.path.Reg), cmp.Compare(a.path.Depth, b.path.Depth),
		slices.Compare(a.path.Offsets[:], b.path.Offsets[:]), cmp.Compare(a.path.Age, b.path.Age),
		compareBools(a.path.Displaced, b.path.Displaced), compareBools(a.path.FromGOT, b.path.FromGOT), compareBools(a.path.Stale, b.path.Stale))
}

func compareBools(a, b bool) int { return cmp.Compare(bitIf(a), bitIf(b)) }

// findCells lists the code addresses in data.
func (b *builder) findCells() {
	b.cells = parallel.Gather(b.workers, len(b.Pointers), func(start, end int, cells []cell) []cell {
		for i := start; i < end; i++ {
			ref := &b.Pointers[i]
			if ref.Use == PatchSite || ref.Use == Guess && b.HasRelocations || !ref.Field.IsPointer() || ref.Func == None && !b.isWatched(ref.Target) || b.runtime.Code.Has(ref.Target) {
				continue
			}
			// Most linkers write a relocation's addend in its place as well, which makes two pointers.
			if place := b.SlotOf(ref); !b.biased[place] {
				cells = append(slices.Grow(cells, end-i), cell{place: place, value: ref.Target})
			}
		}
		return cells
	})
	// A library's own exported functions are found through its symbols.
	for r := range b.symbolicRelocations {
		if r.Symbol == 0 {
			continue
		}
		if sym := &b.File.DynamicSymbols.List[r.Symbol]; b.File.Home(sym) != nil && b.isWatched(b.symbolPlus(sym, r.Addend)) {
			b.cells = append(b.cells, cell{place: b.File.Address(r.Addr), value: b.symbolPlus(sym, r.Addend)})
		}
	}
	b.cells = slices.Compact(sortedBy(b.cells, func(c *cell) vaddr.In { return c.place }, compareCells))
}

// cellsIn returns those of the cells whose places are in a span.
func cellsIn(cells []cell, s vaddr.InRange) []cell {
	cells = cells[sort.Search(len(cells), func(i int) bool { return cells[i].place >= s.Start }):]
	return cells[:sort.Search(len(cells), func(i int) bool { return cells[i].place >= s.End })]
}

// findObjects lists the variables. A section of the program's own is one array.
func (b *builder) findObjects() {
	symbols := &b.File.Symbols
	isCustom := make([]bool, len(b.File.Sections))
	for i := range isCustom {
		isCustom[i] = isCustomSection(&b.File.Sections[i])
	}
	for i := range symbols.List {
		sym := &symbols.List[i]
		if sym.Type() != elf.STT_OBJECT || sym.Size < 8 {
			continue
		}
		if home := b.File.Home(sym); home != nil && !isCustom[sym.Shndx] {
			name := symbols.Name(uint32(i))
			span := vaddr.Between(b.File.Address(sym.Value), b.File.Address(min(sym.Value+sym.Size, home.Addr+home.Size)))
			b.objects = append(b.objects, object{span, strings.HasPrefix(name, "_ZTV") || strings.HasPrefix(name, "_ZTC")})
		}
	}
	for _, section := range b.File.Loaded {
		if isCustomSection(section) {
			b.objects = append(b.objects, object{InRange: vaddr.Between(section.Start(), section.End())})
		}
	}
	b.objects = sortedBy(b.objects, func(o *object) vaddr.In { return o.Start }, func(a, b object) int { return cmp.Compare(a.End, b.End) })
}

// objectAt returns the object that holds addr, or an empty one.
func (b *builder) objectAt(addr vaddr.In) object {
	if i := sort.Search(len(b.objects), func(i int) bool { return b.objects[i].Start > addr }) - 1; i >= 0 && b.objects[i].Has(addr) {
		return b.objects[i]
	}
	return object{}
}

// twoWords is how many bytes of addresses compilers copy at once, with no option for wider vectors.
const twoWords = 16

// reachedCells returns the cells that code may load through a reference to data, and the array that they are in, if
// any. Only an array's first few cells are returned: what the program does with those, it is assumed to do with all.
func (b *builder) reachedCells(ref *Ref, cells []cell) (reached []cell, table vaddr.InRange) {
	const reach, few = 256, 6
	// Clang starts a loop's pointer past an array's first element, and loads from behind it.
	start := ref.Target
	if ref.Use == Address || ref.Use == Guess {
		start -= min(start, arch.LargestOffset)
	}
	if len(cells) == 0 || ref.Target+reach <= cells[0].place || start > cells[len(cells)-1].place {
		return nil, vaddr.InRange{}
	}
	if cells = cellsIn(cells, vaddr.Between(start, ref.Target+reach)); len(cells) == 0 {
		return nil, vaddr.InRange{}
	}
	o, end := b.objectAt(ref.Target), ref.Target+twoWords
	switch {
	case o.isVtable: // its functions are only called
		return nil, vaddr.InRange{}
	case o.End-o.Start > 8 && (ref.Use != Read || !ref.Field.IsRelative()):
		table, end = o.InRange, o.End
	case o.End-o.Start == 8:
		end = o.End
	case o.End == 0 && (ref.Use == Address || ref.Lead > 0 && ref.mayBeBase() && b.leadsToEntry(ref.Target, cells)):
		// Such is the first value of a local structure, which has no symbol.
		end, table = ref.Target+arch.LargestOffset, b.unnamedArrayFrom(ref.Target)
	case ref.Use == Read && ref.Lead > 0 && cells[len(cells)-1].place >= end && !b.isSlot(ref.Target):
		end = vaddr.Add(ref.Target, b.Arch.LoadSize(b.File.At(ref.Site-vaddr.In(ref.Lead))))
		return cellsIn(cells, vaddr.Between(ref.Target, end)), vaddr.InRange{}
	}
	if table.End == 0 || table.Start < start {
		start = ref.Target
	}
	cells = cellsIn(cells, vaddr.Between(max(start, table.Start), end))
	behind := len(cellsIn(cells, vaddr.Between(0, ref.Target)))
	return cells[:min(len(cells), behind+few)], table
}

// leadsToEntry reports whether the first of the cells from addr on holds a function's entry, as that of a jump table does not.
func (b *builder) leadsToEntry(addr vaddr.In, cells []cell) bool {
	cells = cellsIn(cells, vaddr.Between(addr, vaddr.Limit))
	return len(cells) > 0 && b.EntryAt(cells[0].value) != None
}

// findUnnamedArrays lists the runs of cells that no symbol covers. Such is the first value of a local array.
func (b *builder) findUnnamedArrays() {
	for rest := b.cells; len(rest) > 0; {
		first := rest[0].place
		if end := b.objectAt(first).End; end != 0 {
			rest = cellsIn(rest, vaddr.Between(end, vaddr.Limit))
			continue
		}
		section, n := b.File.SectionAt(first), 1
		if section != nil && !b.isSlot(first) {
			end := section.End()
			if next := sort.Search(len(b.objects), func(i int) bool { return b.objects[i].Start > first }); next < len(b.objects) {
				end = min(end, b.objects[next].Start)
			}
			n = arrayLength(len(cellsIn(rest, vaddr.Between(first, end))), func(i int) int64 { return int64(rest[i].place) })
		}
		if n > 1 {
			b.unnamedArrays = append(b.unnamedArrays, vaddr.Between(first, rest[n-1].place+pointerSize))
		}
		rest = rest[n:]
	}
}

// arrayLength returns how many of the first places in a sorted list may be in one array: they are close, or evenly spaced.
func arrayLength(count int, place func(i int) int64) int {
	const largestElement = 256
	for n := 1; n < count; n++ {
		gap := place(n) - place(n-1)
		repeats := n > 1 && place(n-1)-place(n-2) == gap || n+1 < count && place(n+1)-place(n) == gap
		if gap > arch.LargestOffset && (gap > largestElement || !repeats) {
			return n
		}
	}
	return max(count, 1)
}

// unnamedArrayFrom returns the part of an unnamed array that starts at addr, or nothing.
func (b *builder) unnamedArrayFrom(addr vaddr.In) vaddr.InRange {
	i := sort.Search(len(b.unnamedArrays), func(i int) bool { return b.unnamedArrays[i].End > addr })
	if i == len(b.unnamedArrays) || b.unnamedArrays[i].Start >= addr+arch.LargestOffset {
		return vaddr.InRange{}
	}
	array := b.unnamedArrays[i]
	if array.Start > addr && len(cellsIn(b.cells, vaddr.Between(addr, array.Start))) > 0 { // addr leads to other data
		return vaddr.InRange{}
	}
	if array.Start < addr && len(cellsIn(b.cells, vaddr.Sized(addr, 1))) == 0 { // a loop may point at an element's second field
		addr -= pointerSize
	}
	return vaddr.Between(max(array.Start, addr), array.End)
}

// isNamed reports whether a symbol or a section of its own says that a table is one variable.
func (b *builder) isNamed(table vaddr.InRange) bool {
	return table.End != 0 && b.objectAt(table.Start).End != 0
}

// isArray reports whether the first cells of an object repeat as those of an array's elements do.
func (b *builder) isArray(object vaddr.InRange) bool {
	const sample, cellsPerElement = 12, 3
	cells := cellsIn(b.cells, object)
	cells = cells[:min(len(cells), sample)]
	for n := 1; n <= cellsPerElement; n++ {
		repeats := true
		for i := n; i < len(cells); i++ {
			repeats = repeats && cells[i].place-cells[i-n].place == cells[n].place-cells[0].place
		}
		if repeats {
			return true
		}
	}
	return false
}
