package index

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Programs and their runtimes keep tables of places in the code: instructions that may fault with where to go
// on, call sites with their stack maps, critical sections. We can't rewrite a table whose format we don't know,
// so the functions that one lists stay. This file finds such tables by what they hold, whatever their names.

// kcfiTraps lists the traps of control-flow checks. Only a kernel reads it.
const kcfiTraps = ".kcfi_traps"

// isCustomSection reports whether a section of data is of a kind that no compiler or linker makes for ordinary code.
func isCustomSection(s *elffile.Section) bool {
	ordinary := []string{
		".data", ".rodata", ".ldata", ".lrodata", ".tdata", ".got", ".ctors", ".dtors", ".interp", ".go", ".noptr", ".typelink", ".itablink", kcfiTraps,
	}
	return !s.IsCode() && (s.Is(elf.SHT_PROGBITS) || s.Is(elf.SHT_NOTE)) && !isUnwindSection(s) &&
		!slices.ContainsFunc(ordinary, func(prefix string) bool { return strings.HasPrefix(s.Name, prefix) })
}

// keepListedInTables keeps in place the functions that tables list.
func (b *builder) keepListedInTables() {
	variables := sync.OnceValue(b.customVariables)
	for _, section := range b.File.Loaded {
		if isCustomSection(section) && !isPatchTable(section) {
			b.keepPointedInto(section, variables)
		}
	}
	if !b.HasRelocations {
		b.keepPlaces(b.unrelocatedPlaces())
	}
	// XRay changes the protection of all pages between its first site and its last. With
	// sites in both the old and the new code, the program's data would lie among them.
	const sledSize = 32
	if sleds := b.File.Section("xray_instr_map"); sleds != nil {
		for at := 0; at+sledSize <= len(sleds.Data); at += sledSize {
			b.keepInPlace(b.RangeAt(vaddr.Add(sleds.Start(), uint32(at)+binary.LittleEndian.Uint32(sleds.Data[at:]))), InUnknownTable)
		}
	}
}

// keepPointedInto keeps the functions that a custom section points into. Even a pointer to an entry counts if the
// section may have offsets from that entry beside it, as LLVM's stack maps do. That is assumed if the section holds
// more than pointers and has a dot in its name. Without a dot it has __start_ and __stop_ symbols, and keepInspected
// sees how the program uses it. So it does for a variable there that the code names, such as CPython's table of allocators.
// But following may lose an address, so that holds only for a pointer with no offset in sight.
func (b *builder) keepPointedInto(section *elffile.Section, variables func() []vaddr.InRange) {
	cells := cellsIn(b.cells, vaddr.Between(section.Start(), section.End()))
	mayHaveOffsets := strings.Contains(section.Name, ".") && uint64(len(cells))*8 < section.Size
	// In this order, each function is decoded at most once.
	var listing rangeListing
	for _, c := range slices.SortedFunc(slices.Values(cells), func(a, b cell) int { return cmp.Compare(a.value, b.value) }) {
		id := b.RangeAt(c.value)
		if id != None && (b.Funcs[id].Addr != c.value || mayHaveOffsets && (!isInAny(variables(), c.place) || b.hasOffsetBeside(c, section, &listing))) {
			b.keepInPlace(id, InUnknownTable)
		}
	}
	// These are 64-bit offsets.
	first := sort.Search(len(b.Pointers), func(i int) bool { return b.Pointers[i].Site >= section.Start() })
	for _, ref := range b.Pointers[first:] {
		if ref.Site >= section.End() {
			break
		}
		if ref.Use == Guess && b.StartingAt(ref.Target) == None {
			b.keepInPlace(b.RangeAt(ref.Target), InUnknownTable)
		}
	}
}

// hasOffsetBeside reports whether a 32-bit word near a pointer to a function's entry leads from there to another of its instructions.
func (b *builder) hasOffsetBeside(c cell, section *elffile.Section, listing *rangeListing) bool {
	id, place := b.RangeAt(c.value), int(c.place-section.Start())
	for at := place - arch.LargestOffset; at < place+pointerSize+arch.LargestOffset && at+4 <= len(section.Data); at += 4 {
		if at < 0 {
			continue
		}
		if offset := binary.LittleEndian.Uint32(section.Data[at:]); offset != 0 && offset < b.Funcs[id].Size {
			if i, _ := listing.of(b.Index, id).Find(vaddr.Add(c.value, offset)); i >= 0 {
				return true
			}
		}
	}
	return false
}

// customVariables returns what the variables that code refers to cover in custom sections, in order.
func (b *builder) customVariables() (spans []vaddr.InRange) {
	for i := range b.File.Symbols.List {
		sym := &b.File.Symbols.List[i]
		if home := b.File.Home(sym); sym.Type() == elf.STT_OBJECT && home != nil && isCustomSection(home) {
			spans = append(spans, vaddr.Between(b.File.Address(sym.Value), b.File.Address(min(sym.Value+sym.Size, home.Addr+home.Size))))
		}
	}
	all := vaddr.Merge(slices.Clone(spans))
	used := b.targetsWhere(func(ref *Ref) bool {
		if ref.Use.IsBranch() || ref.Use == Page || !isInAny(all, b.pastGOT(ref).Target) {
			return false
		}
		// GCC's start-up code, which has no size, takes the end of .data. That may be the start of the next section.
		id := b.RangeAt(ref.Site)
		return id != None && b.Funcs[id].Immovable != NoSize
	})
	return vaddr.Merge(slices.DeleteFunc(spans, func(variable vaddr.InRange) bool {
		i, _ := slices.BinarySearch(used, variable.Start)
		return i == len(used) || !variable.Has(used[i])
	}))
}

func isInAny(spans []vaddr.InRange, addr vaddr.In) bool {
	i := sort.Search(len(spans), func(i int) bool { return spans[i].End > addr })
	return i < len(spans) && spans[i].Has(addr)
}

// unrelocatedPlaces returns the addresses in code that tables may hold where no relocation shows it.
func (b *builder) unrelocatedPlaces() (places []vaddr.In) {
	var tables []vaddr.InRange
	for _, section := range b.File.Loaded {
		if isCustomSection(section) && !isPatchTable(section) && !section.Is(elf.SHT_NOTE) {
			tables = append(tables, vaddr.Between(section.Start(), section.End()))
		}
	}
	// Among ordinary data, assembly and linker scripts leave a symbol with no type at either end of a table.
	var starts []vaddr.In
	for i := range b.File.Symbols.List {
		sym := &b.File.Symbols.List[i]
		if home := b.File.Home(sym); sym.Type() == elf.STT_NOTYPE && home != nil && !home.IsCode() && home.Is(elf.SHT_PROGBITS) && !isUnwindSection(home) &&
			!b.File.Symbols.IsMapping(uint32(i)) && !strings.HasPrefix(b.File.Symbols.Name(uint32(i)), ".L") { // mold keeps the compiler's labels of constants
			starts = append(starts, b.File.Address(sym.Value))
		}
	}
	slices.Sort(starts)
	for i := 1; i < len(starts); i++ {
		if b.File.SectionAt(starts[i-1]) == b.File.SectionAt(starts[i]-1) && b.objectAt(starts[i-1]).End == 0 {
			tables = append(tables, vaddr.Between(starts[i-1], starts[i]))
		}
	}
	// Any variable that a signal handler reads may be a table too.
	for id := range b.handlers {
		for _, ref := range b.reachedBy(id) {
			if o := b.objectAt(ref.Target); o.End != 0 {
				tables = append(tables, o.InRange)
			}
		}
	}
	slices.SortFunc(tables, func(a, b vaddr.InRange) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End)) })
	for _, table := range slices.Compact(tables) {
		places = append(places, b.placesIn(table)...)
	}
	// Any other number that equals an address inside a function counts if a symbol stands there, or if another such word is next to it.
	for i := range b.Refs {
		if ref := &b.Refs[i]; ref.Use == Guess && b.isMarker(ref.Target) && b.RangeAt(ref.Target) != None {
			places = append(places, ref.Target)
		}
	}
	for i, word := range b.innerWords {
		inRow := i > 0 && word.place-b.innerWords[i-1].place == 8 || i+1 < len(b.innerWords) && b.innerWords[i+1].place-word.place == 8
		// The proof of computed jumps deals with their tables.
		if b.isMarker(word.value) || inRow && !b.Funcs[b.Owner(b.RangeAt(word.value))].Has(JumpsIndirectly) {
			places = append(places, word.value)
		}
	}
	return places
}

// placesIn returns the code addresses that a table of unknown format may hold. It tries three readings of the 32-bit
// words: as addresses, as offsets from each word, and as offsets from the table's start. Any data has a few words that
// lead to code by chance, so a reading counts only if one word in eight does.
func (b *builder) placesIn(table vaddr.InRange) (places []vaddr.In) {
	const wordsPerEntry = 8
	data := b.File.At(table.Start)
	data = data[:min(len(data), int(table.End-table.Start))]
	readings := []struct{ base, step vaddr.In }{{table.Start, 1}, {table.Start, 0}}
	if !b.File.IsPIC() {
		// An absolute address is an offset from virtual address 0.
		readings = append(readings, struct{ base, step vaddr.In }{b.File.Address(0), 0})
	}
	for _, reading := range readings {
		before := len(places)
		for at := vaddr.In(0); int(at)+4 <= len(data); at += 4 {
			if target := reading.base + at*reading.step + vaddr.In(binary.LittleEndian.Uint32(data[at:])); b.RangeAt(target) != None && !b.inJumpTable(table.Start+at) {
				places = append(places, target)
			}
		}
		if (len(places)-before)*wordsPerEntry*4 < len(data) {
			places = places[:before]
		}
	}
	return places
}

func (b *builder) inJumpTable(addr vaddr.In) bool {
	i := sort.Search(len(b.Tables), func(i int) bool { return b.Tables[i].Addr > addr }) - 1
	return i >= 0 && b.Tables[i].Range(b.Tables[i].MaxEntries).Has(addr)
}

// outsideJumpTables deletes the addresses that are inJumpTable from a sorted list.
func (b *builder) outsideJumpTables(list []vaddr.In) []vaddr.In {
	kept, tables, table := list[:0], b.Tables, vaddr.InRange{}
	for _, addr := range list {
		for ; len(tables) > 0 && tables[0].Addr <= addr; tables = tables[1:] {
			table = tables[0].Range(tables[0].MaxEntries)
		}
		if !table.Has(addr) {
			kept = append(kept, addr)
		}
	}
	return kept
}

// keepPlaces keeps the functions in which an instruction starts at one of the addresses.
func (b *builder) keepPlaces(places []vaddr.In) {
	slices.Sort(places)
	var listing rangeListing
	for _, addr := range places {
		id := b.RangeAt(addr)
		f := &b.Funcs[id]
		switch {
		case f.Has(PointersKnown) || f.Immovable != Movable:
		case f.Addr == addr:
			f.Flags |= AddressPinned | AddressTaken
		default:
			if i, _ := listing.of(b.Index, id).Find(addr); i >= 0 {
				b.keepInPlace(id, InUnknownTable)
			}
		}
	}
}
