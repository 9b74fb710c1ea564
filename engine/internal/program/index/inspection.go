package index

import (
	"cmp"
	"debug/elf"
	"slices"
	"sort"
	"strings"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Most programs only call the code addresses that they take. Some also look at them: they hash or copy
// the bytes there, write a jump over them, or test whether a return address lies between two. This file
// finds such uses, by following each code address from the instructions that get hold of it.
// bounds.go then decides what must stay.

// inspection is one use of a code address as something other than the target of a call.
type inspection struct {
	event
	// value is the address, and origin the instruction that got hold of it.
	value, origin uint32
	// table is the array that the address was loaded from, or empty.
	table vaddr.InRange
	// wasLoaded says that the origin took the address from data.
	wasLoaded bool
}

// cell is a word of data that holds a code address, or a pointer that leads to one.
type cell struct {
	place, value uint32
	// path leads from the word's content to the address.
	path amd64.Path
}

// sources are the ways in which code gets hold of addresses.
type sources struct {
	// direct says that instructions which name an address count.
	direct bool
	// cells is in the order of the places.
	cells []cell
	// results holds what functions return, by their entries, with no places.
	results map[FuncID][]cell
}

// object is a variable that is large enough to hold an address.
type object struct {
	vaddr.InRange
	isVtable bool
}

// findings are what following has shown.
type findings struct {
	inspections []inspection
	globals     []cell
	// results have the entry of the function that returns them as their place.
	results []cell
}

// findInspections follows the addresses that code names or that data holds. Code may store one
// in a variable or return it, so further rounds follow it from where others load or receive it.
func (b *builder) findInspections(followers []follower) (all []inspection) {
	const rounds = 4
	from, known := sources{direct: true, cells: b.cells}, map[cell]bool{}
	for range rounds {
		found := make([]findings, len(followers))
		b.workers.Each(len(b.Funcs), func(worker, id int) { b.followFrom(FuncID(id), &from, &followers[worker], &found[worker]) })
		from = sources{results: map[FuncID][]cell{}}
		for _, f := range found {
			all = append(all, f.inspections...)
			for _, c := range slices.Concat(f.globals, f.results) {
				if id := b.EntryAt(c.place); !known[c] && id != None {
					from.results[id] = append(from.results[id], c)
				} else if !known[c] {
					from.cells = append(from.cells, c)
				}
				known[c] = true
			}
		}
		if len(from.cells)+len(from.results) == 0 {
			break
		}
		slices.SortFunc(from.cells, compareCells)
		for _, list := range from.results {
			slices.SortFunc(list, compareCells)
		}
	}
	return all
}

func compareCells(a, b cell) int {
	if a.place != b.place {
		return cmp.Compare(a.place, b.place)
	}
	return cmp.Or(cmp.Compare(a.value, b.value), cmp.Compare(a.path.Reg, b.path.Reg), cmp.Compare(a.path.Depth, b.path.Depth),
		slices.Compare(a.path.Offsets[:], b.path.Offsets[:]))
}

// isWatched reports whether an address is one of code, or may be a bound of all code.
func (b *builder) isWatched(addr uint32) bool {
	if addr-b.code.Start <= b.code.End-b.code.Start {
		return !b.runtime.Code.Has(addr) && (b.RangeAt(addr) != None || b.isCodeAddress(addr))
	}
	return addr == b.image.Start || slices.Contains(b.imageEnds, addr)
}

// findCells lists the code addresses in data.
func (b *builder) findCells() {
	for i := range b.Pointers {
		ref := &b.Pointers[i]
		if ref.Use == PatchSite || ref.Use == Guess && b.HasRelocations || !ref.Field.IsPointer() || ref.Func == None && !b.isWatched(ref.Target) || b.runtime.Code.Has(ref.Target) {
			continue
		}
		// Most linkers write a relocation's addend in its place as well, which makes two pointers.
		if place := b.SlotOf(ref); !b.biased[place] {
			b.cells = append(b.cells, cell{place: place, value: ref.Target})
		}
	}
	// A library's own exported functions are found through its symbols.
	for r := range b.symbolicRelocations {
		if r.Symbol == 0 {
			continue
		}
		if sym := &b.File.DynamicSymbols.List[r.Symbol]; b.File.Home(sym) != nil && b.isWatched(uint32(sym.Value)+uint32(r.Addend)) {
			b.cells = append(b.cells, cell{place: uint32(r.Addr), value: uint32(sym.Value) + uint32(r.Addend)})
		}
	}
	slices.SortFunc(b.cells, compareCells)
	b.cells = slices.Compact(b.cells)
}

// cellsIn returns those of the cells whose places are in a span.
func cellsIn(cells []cell, s vaddr.InRange) []cell {
	cells = cells[sort.Search(len(cells), func(i int) bool { return cells[i].place >= s.Start }):]
	return cells[:sort.Search(len(cells), func(i int) bool { return cells[i].place >= s.End })]
}

// findObjects lists the variables. A section of the program's own is one array.
func (b *builder) findObjects() {
	symbols := &b.File.Symbols
	for i := range symbols.List {
		sym := &symbols.List[i]
		if sym.Type() != elf.STT_OBJECT || sym.Size < 8 {
			continue
		}
		if home := b.File.Home(sym); home != nil && !isCustomSection(home) {
			name := symbols.Name(uint32(i))
			span := vaddr.Between(uint32(sym.Value), uint32(min(sym.Value+sym.Size, uint64(home.End()))))
			b.objects = append(b.objects, object{span, strings.HasPrefix(name, "_ZTV") || strings.HasPrefix(name, "_ZTC")})
		}
	}
	for _, section := range b.File.Loaded {
		if isCustomSection(section) {
			b.objects = append(b.objects, object{InRange: vaddr.Between(section.Start(), section.End())})
		}
	}
	slices.SortFunc(b.objects, func(a, b object) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End)) })
}

// objectAt returns the object that holds addr, or an empty one.
func (b *builder) objectAt(addr uint32) object {
	if i := sort.Search(len(b.objects), func(i int) bool { return b.objects[i].Start > addr }) - 1; i >= 0 && b.objects[i].Has(addr) {
		return b.objects[i]
	}
	return object{}
}

// reachedCells returns the cells that code may load by way of a reference to data. Of a
// table they are only the first few, since what is done with those is taken to be done with all.
func (b *builder) reachedCells(ref *Ref, cells []cell) (reached []cell, table vaddr.InRange) {
	const widestLoad, reach, few = 16, 256, 6
	if len(cells) == 0 || ref.Target+reach <= cells[0].place || ref.Target > cells[len(cells)-1].place {
		return nil, vaddr.InRange{}
	}
	if cells = cellsIn(cells, vaddr.Between(ref.Target, ref.Target+reach)); len(cells) == 0 {
		return nil, vaddr.InRange{}
	}
	o, end := b.objectAt(ref.Target), ref.Target+widestLoad
	switch {
	case o.isVtable: // its functions are only called
		return nil, vaddr.InRange{}
	case o.End-o.Start > 8 && (ref.Use != Read || !ref.Field.IsRelative()):
		table, end = o.InRange, o.End
	case o.End-o.Start == 8:
		end = o.End
	}
	cells = cellsIn(cells, vaddr.Between(ref.Target, end))
	return cells[:min(len(cells), few)], table
}

// followFrom follows the addresses that one range gets hold of.
func (b *builder) followFrom(id FuncID, from *sources, f *follower, found *findings) {
	if b.runtime.Code.Has(b.Funcs[id].Addr) || id == b.profilerStart {
		return
	}
	var inst amd64.Inst
	start, code := b.Funcs[id].Addr, b.File.At(b.Funcs[id].Addr)
	// seek decodes up to the instruction that holds a field. The references are in order, so all of this is one pass.
	seek := func(site uint32) {
		for start+uint32(inst.Len) <= site {
			start, code = start+uint32(inst.Len), code[inst.Len:]
			if !amd64.Decode(code, &inst) {
				inst = amd64.Inst{Len: 1}
			}
		}
	}
	field := func(site uint32) amd64.Reg {
		if seek(site); site == start+uint32(inst.DispOff) && inst.DispSize > 0 {
			return amd64.Displacement
		}
		return amd64.Immediate
	}
	refs := b.RefsOf(id)
	if offsets := b.fromGOT[id]; len(offsets) > 0 {
		refs = slices.SortedStableFunc(slices.Values(slices.Concat(refs, offsets)), bySite)
	}
	for i := range refs {
		switch ref := &refs[i]; {
		case ref.Use == Guess && ref.Field.IsPointer() && b.File.IsPIC():
			if seek(ref.Site); from.direct && b.isWatched(ref.Target) {
				found.add(b, f, state{start, amd64.Path{Reg: amd64.Immediate, FromGOT: true}}, ref.Target, vaddr.InRange{})
			}
		case ref.Use == Call && len(from.results) > 0:
			for _, c := range from.results[ref.Func][:min(len(from.results[ref.Func]), maxItems)] {
				found.add(b, f, state{ref.Site + ref.Field.Size(), c.path}, c.value, vaddr.InRange{})
			}
		case ref.Use.IsBranch():
		case b.isWatched(ref.Target):
			if from.direct && b.mayBeAddress(ref, id) {
				reg := field(ref.Site)
				found.add(b, f, state{start, amd64.Path{Reg: reg}}, ref.Target, vaddr.InRange{})
			}
		case ref.Use != Write:
			cells, table := b.reachedCells(ref, from.cells)
			for _, c := range cells {
				if path, ok := c.path.Behind(field(ref.Site), int64(c.place-ref.Target)); ok {
					found.add(b, f, state{start, path}, c.value, table)
				}
			}
		}
	}
}

// mayBeAddress rules out the references to code that only look like its address.
func (b *builder) mayBeAddress(ref *Ref, from FuncID) bool {
	if ref.Use == Guess || b.biased[ref.Site] {
		return !b.HasRelocations && b.isNamedPlace(ref.Target)
	}
	return b.Owner(b.RangeAt(ref.Target)) != b.Owner(from) || !amd64.IsAnchor(b.File, ref.Target)
}

// isNamedPlace reports whether a symbol stands at a watched address.
func (b *builder) isNamedPlace(addr uint32) bool {
	return b.isWatched(addr) && (b.StartingAt(addr) != None || b.isMarker(addr) || addr < b.code.Start || addr >= b.code.End)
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

// add follows one address.
func (found *findings) add(b *builder, f *follower, start state, value uint32, table vaddr.InRange) {
	fate := f.follow(start, 0)
	for _, e := range fate.events {
		in := inspection{event: e, value: value, origin: start.addr, wasLoaded: start.path.Depth > 0}
		// The further a value has been followed, the likelier it is that the way there never runs.
		if e.calls <= 2 && b.isArray(table) {
			in.table = table
		}
		found.inspections = append(found.inspections, in)
	}
	// Allocators start their heaps at the end of the image.
	for _, global := range fate.globals {
		if value > b.code.End {
			break
		}
		offset, rest := global.path.Split()
		found.globals = append(found.globals, cell{global.addr + uint32(offset), value, rest})
	}
	if owner := b.Owner(b.RangeAt(start.addr)); owner != None {
		for _, result := range fate.results {
			found.results = append(found.results, cell{b.Funcs[owner].Addr, value, result})
		}
	}
}
