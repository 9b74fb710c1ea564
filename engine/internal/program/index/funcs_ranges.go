package index

import (
	"debug/elf"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// findRanges divides the code by its function symbols.
func (b *builder) findRanges() {
	symbols := b.File.Symbols.List
	keys := make([]uint64, 0, len(symbols)) // address, then symbol
	var mappings []uint32
	for i := range symbols {
		sym := &symbols[i]
		if home := b.File.Home(sym); home == nil || !home.IsCode() || sym.Type() == elf.STT_SECTION {
			continue
		}
		if b.File.Symbols.IsMapping(uint32(i)) {
			mappings = append(mappings, uint32(i))
			continue
		}
		if sym.IsFunction() {
			keys = append(keys, vaddr.SortKey(b.File.Address(sym.Value), uint32(i)))
		}
		if !sym.IsFunction() || sym.Size == 0 {
			b.markers = append(b.markers, uint32(i))
		}
	}
	b.findDataInCode(mappings)
	keys = vaddr.SortKeys(keys)
	room := len(keys)*33/32 + 64 // for the unnamed code too
	b.Funcs, b.mainSymbol = make([]Func, 0, room), make([]uint32, 0, room)
	for _, section := range b.File.Loaded {
		if !section.IsCode() {
			continue
		}
		first, _ := slices.BinarySearch(keys, uint64(section.Start())<<32)
		end, _ := slices.BinarySearch(keys, uint64(section.End())<<32)
		b.divideSection(section, keys[first:end])
	}
	b.directory = newDirectory(b.Funcs)
}

// findDataInCode reads the mapping symbols of the code. A span of data lasts until the next of them, or the next function.
func (b *builder) findDataInCode(mappings []uint32) {
	table := &b.File.Symbols
	if !slices.ContainsFunc(mappings, table.MapsData) {
		return
	}
	var stops []vaddr.In
	for i := range table.List {
		if sym := &table.List[i]; b.File.Home(sym) != nil && (sym.IsFunction() || table.IsMapping(uint32(i)) && !table.MapsData(uint32(i))) {
			stops = append(stops, b.File.Address(sym.Value))
		}
	}
	slices.Sort(stops)
	for _, symbol := range mappings {
		if sym := &table.List[symbol]; table.MapsData(symbol) {
			span := vaddr.Between(b.File.Address(sym.Value), b.File.Home(sym).End())
			// Assemblers also mark the zeros that pad to an alignment, and may mark the same address as code again.
			if next, _ := slices.BinarySearch(stops, span.Start); next < len(stops) {
				span.End = min(span.End, stops[next])
			}
			if span.Size() > 0 {
				b.dataInCode = append(b.dataInCode, span)
			}
		}
	}
	b.dataInCode = vaddr.Merge(b.dataInCode)
}

// divideSection adds the ranges of one code section. Each key is address<<32 | symbol, and they are sorted.
func (b *builder) divideSection(section *elffile.Section, keys []uint64) {
	firstID, covered := len(b.Funcs), section.Start()
	for len(keys) > 0 {
		addr, symbol := vaddr.In(keys[0]>>32), uint32(keys[0])
		for ; len(keys) > 0 && vaddr.In(keys[0]>>32) == addr; keys = keys[1:] {
			if b.outranks(uint32(keys[0]), symbol) {
				symbol = uint32(keys[0])
			}
		}
		size := b.File.Symbols.List[symbol].Size
		end, why := vaddr.Add(addr, uint32(min(size, uint64(section.End()-addr)))), Movable
		if addr < covered {
			// GCC leaves the symbol of an empty cold part on whatever comes next, which is no entry.
			if last := &b.Funcs[len(b.Funcs)-1]; size > 0 || !b.isPartName(symbol) {
				covered = max(covered, end)
				last.Size, last.Immovable, last.Flags = vaddr.Distance(last.Addr, covered), SeveralEntries, Unpatchable
			}
			continue
		}
		if size == 0 {
			end, why = section.End(), NoSize
			if len(keys) > 0 {
				end = vaddr.In(keys[0] >> 32)
			}
		}
		b.addRange(addr, end, symbol, why)
		covered = end
	}
	b.addGaps(section, firstID)
	// Programs find the other sections' functions through __start_ and __stop_ symbols.
	if name := section.Name; name != ".text" && name != ".ltext" && !strings.HasPrefix(name, ".text.") {
		for id := firstID; id < len(b.Funcs); id++ {
			b.Funcs[id].Immovable = OutsideText
		}
	}
}

// addGaps adds the unnamed code around the ranges of a section, which are those from firstID on.
func (b *builder) addGaps(section *elffile.Section, firstID int) {
	named := b.Funcs[firstID:]
	gapBefore := func(i int) vaddr.InRange {
		gap := section.Range()
		if i > 0 {
			gap.Start = named[i-1].End()
		}
		if i < len(named) {
			gap.End = named[i].Addr
		}
		return gap
	}
	afterGaps := parallel.Select(b.workers, len(named)+1, func(i int) bool {
		gap := gapBefore(i)
		return !b.Arch.IsFiller(section.Data[gap.Start-section.Start() : gap.End-section.Start()])
	})
	// The ranges make room for the gaps from the last on, so that each moves once.
	end := len(b.Funcs)
	for _, i := range afterGaps {
		b.addRange(gapBefore(i).Start, gapBefore(i).End, 0, Unnamed)
	}
	for n, gap := range slices.Backward(slices.Clone(b.Funcs[end:])) {
		start := firstID + afterGaps[n]
		copy(b.Funcs[start+n+1:], b.Funcs[start:end])
		copy(b.mainSymbol[start+n+1:], b.mainSymbol[start:end])
		b.Funcs[start+n], b.mainSymbol[start+n], end = gap, 0, start
	}
}

// outranks reports whether symbol is a better name for a range than its alias other: it is larger, or as large and
// global.
func (b *builder) outranks(symbol, other uint32) bool {
	s, o := &b.File.Symbols.List[symbol], &b.File.Symbols.List[other]
	return s.Size > o.Size || s.Size == o.Size && !s.IsLocal() && o.IsLocal()
}

func (b *builder) addRange(start, end vaddr.In, symbol uint32, why Reason) {
	f := Func{Addr: start, Size: vaddr.Distance(start, end), Name: NoName, Parent: None, NextPart: None, Immovable: why}
	if why != Movable {
		f.Flags = Unpatchable
	}
	b.Funcs, b.mainSymbol = append(b.Funcs, f), append(b.mainSymbol, symbol)
}

// nameRanges gives each range the name of its main symbol.
func (b *builder) nameRanges() {
	// Names is sorted by hash, so looking up each name's range would miss the cache. A small array by symbol joins the
	// two. It holds the position in Names plus one, or 0.
	nameAfter := make([]uint32, len(b.File.Symbols.List))
	for i := range b.Names {
		nameAfter[b.Names[i].Symbol] = uint32(i + 1)
	}
	for id := range b.Funcs {
		if after := nameAfter[b.mainSymbol[id]]; after > 0 && b.mainSymbol[id] != 0 {
			b.Funcs[id].Name = after - 1
		} else {
			b.keepBytes(FuncID(id), Unnamed)
		}
	}
}
