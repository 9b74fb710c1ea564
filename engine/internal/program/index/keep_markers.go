package index

import (
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// A marker is a symbol that names a place and not a function, such as one that a linker script puts between two functions.

// The linker defines these for the bounds of the code, of the initialized data and of the image: see end(3).
var (
	textEndNames = []string{"etext", "_etext", "__etext"}
	dataEndNames = []string{"data_start", "__data_start", "edata", "_edata", "__bss_start", "end", "_end"}
)

// findBounds notes the addresses that may stand for an end of the code or of the image.
func (b *builder) findBounds() {
	b.image.Start, b.image.End = b.File.Extent()
	b.code.Start = b.directory.start
	for _, section := range b.File.Loaded {
		if section.IsCode() {
			b.code = vaddr.Between(min(b.code.Start, section.Start()), max(b.code.End, section.End()))
		}
	}
	for _, name := range slices.Concat(textEndNames, dataEndNames) {
		for _, n := range b.Named(name) {
			if b.File.Symbols.List[n.Symbol].Type() == elf.STT_NOTYPE {
				b.imageEnds = append(b.imageEnds, n.Addr)
			}
		}
	}
	b.profilerStart = None
	for _, n := range b.Named("__gmon_start__") {
		b.profilerStart = b.StartingAt(n.Addr)
	}
	b.markerAt = map[vaddr.In]uint32{}
	for _, symbol := range b.markers {
		if sym := &b.File.Symbols.List[symbol]; !sym.IsFunction() && !b.runtime.Code.Has(b.File.Address(sym.Value)) {
			b.markerAt[b.File.Address(sym.Value)] = symbol
		}
	}
}

func (b *builder) isMarker(addr vaddr.In) bool {
	_, ok := b.markerAt[addr]
	return ok
}

// boundaryMarkers returns the names of the markers that stand between functions, by their addresses.
func (b *builder) boundaryMarkers() map[vaddr.In]string {
	names := map[vaddr.In]string{}
	isFunction := func(id FuncID) bool { return id != None && b.Funcs[id].Name != NoName }
	for addr, symbol := range b.markerAt {
		before, after := b.RangeAt(addr-1), b.RangeAt(addr)
		if b.File.Symbols.List[symbol].Size == 0 && (after == None || before != after && (isFunction(before) || isFunction(after))) {
			names[addr] = b.File.Symbols.Name(symbol)
		}
	}
	return names
}

// applyMarker keeps the addresses of a marker's neighbours: it may stand for the start of what follows or the end of what went before.
func (b *builder) applyMarker(symbol uint32) {
	sym := &b.File.Symbols.List[symbol]
	addr := b.File.Address(sym.Value)
	if b.isPartName(symbol) || sym.IsFunction() || slices.Contains(textEndNames, b.File.Symbols.Name(symbol)) {
		return
	}
	b.mark(b.StartingAt(addr), AddressPinned)
	b.mark(b.Owner(b.RangeAt(addr-1)), AddressPinned)
	if sym.Type() == elf.STT_OBJECT && sym.Size > 0 {
		b.keepBytes(b.RangeAt(addr), DataInCode)
	}
}

// usesTextEnd reports whether the program takes the address of the end of its code, which is of no use but as a bound.
// Some linkers define these symbols whether or not they are used.
func (b *builder) usesTextEnd() bool {
	for _, name := range textEndNames {
		for _, n := range b.Named(name) {
			refers := func(ref Ref) bool {
				return ref.Target == n.Addr && (ref.Use == Address || ref.Use == Guess) && (b.profilerStart == None || b.RangeAt(ref.Site) != b.profilerStart)
			}
			stored := func(ref Ref) bool {
				return refers(ref) && !b.File.SectionAt(ref.Site).Is(elf.SHT_DYNSYM) &&
					(b.profilerStart == None || b.File.SectionAt(b.SlotOf(&ref)) != b.File.Section(".got"))
			}
			if slices.ContainsFunc(b.Refs, refers) || slices.ContainsFunc(b.Derived, refers) || slices.ContainsFunc(b.Pointers, stored) {
				return true
			}
		}
	}
	return false
}
