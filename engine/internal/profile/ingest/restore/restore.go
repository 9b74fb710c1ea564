// Package restore recovers from an optimized binary enough of the one that it
// was made from to give its functions their old names, graphs and hashes. The
// result is for reading profiles only: it would not run.
package restore

import (
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// keptSuffix marks the symbols and sections that a rewrite replaced.
const keptSuffix = ".orig"

// Input returns a view of the input that optimized was made from.
func Input(optimized *elffile.File, moves *addrmap.Map, workers parallel.Workers) (*elffile.File, error) {
	x, err := index.Build(optimized, index.Runtime{}, workers)
	if err != nil {
		return nil, err
	}
	file, err := elffile.Parse(slices.Clone(optimized.Data))
	if err != nil {
		return nil, err
	}
	entries := oldEntries(moves)
	// An entry is looked up first: if its first jump was dropped, its code stands for that jump's target.
	back := func(addr uint32) (uint32, bool) {
		if old, isEntry := entries[uint64(addr)]; isEntry {
			return uint32(old), true
		}
		return moves.Back(addr)
	}
	for _, ref := range slices.Concat(x.Refs, x.Pointers) {
		// A relative field moves by as much as an absolute one.
		if old, moved := back(ref.Target); moved && ref.Field != amd64.Rel8 && len(file.At(ref.Site)) >= 4 {
			field := file.At(ref.Site)
			binary.LittleEndian.PutUint32(field, binary.LittleEndian.Uint32(field)+old-ref.Target)
		}
	}
	for _, o := range moves.Overwrites {
		copy(file.At(o.Addr), o.Bytes)
	}
	restoreSymbols(file, entries)
	restoreSections(file, moves)
	if file, err = elffile.Parse(file.Data); err == nil && !file.IsPIC() {
		restorePointers(file, back)
	}
	return file, err
}

// restorePointers stands in for the static relocations, which a rewrite drops. Without them the
// labels of computed gotos are unknown, so every word of data that points into code is taken for an address.
func restorePointers(file *elffile.File, back func(uint32) (uint32, bool)) {
	for _, section := range file.Loaded {
		var found []elffile.Relocation
		for at := elffile.AlignUp(section.Addr, 8) - section.Addr; !section.IsCode() && at+8 <= uint64(len(section.Data)); at += 8 {
			value := binary.LittleEndian.Uint64(section.Data[at:])
			if value >= vaddr.Limit {
				continue
			}
			if old, moved := back(uint32(value)); moved {
				value = uint64(old)
			}
			if home := file.SectionAt(uint32(value)); home != nil && home.IsCode() {
				binary.LittleEndian.PutUint64(section.Data[at:], value)
				found = append(found, amd64.PointerRelocation(section.Addr+at))
			}
		}
		header := elf.Section64{Type: uint32(elf.SHT_RELA), Info: uint32(section.Index)}
		file.Sections = append(file.Sections, elffile.Section{Section64: header, Index: len(file.Sections), Data: flat.Bytes(found)})
	}
}

// oldEntries maps each moved function's new entry to its old one.
func oldEntries(moves *addrmap.Map) map[uint64]uint64 {
	entries, seen := map[uint64]uint64{}, map[uint32]bool{}
	for _, fragment := range moves.Fragments {
		if !seen[fragment.Function] {
			entries[uint64(fragment.Start)], seen[fragment.Function] = uint64(fragment.Function), true
		}
	}
	return entries
}

func restoreSymbols(file *elffile.File, entries map[uint64]uint64) {
	// kept holds the symbol of each moved function's old body.
	kept := map[uint64]elffile.Symbol{}
	for _, old := range entries {
		kept[old] = elffile.Symbol{}
	}
	table := &file.Symbols
	for i := range table.List {
		sym := &table.List[i]
		name, isKept := strings.CutSuffix(table.Name(uint32(i)), keptSuffix)
		if !sym.IsFunction() || !isKept {
			continue
		}
		if _, isPart := index.ParentName(name); isPart && (sym.Size == 0 || !isOldEntry(kept, sym)) {
			table.Strings[int(sym.Name)+len(name)] = 0
		} else if isOldEntry(kept, sym) {
			kept[sym.Value], *sym = *sym, elffile.Symbol{}
		}
	}
	for i := range table.List {
		sym := &table.List[i]
		if old, moved := entries[sym.Value]; moved && sym.IsFunction() {
			sym.Value, sym.Size, sym.Shndx = old, kept[old].Size, kept[old].Shndx
		}
	}
}

func isOldEntry(kept map[uint64]elffile.Symbol, sym *elffile.Symbol) bool {
	_, ok := kept[sym.Value]
	return ok
}

// restoreSections unloads the new code, which also hides its remaining symbols, and brings back the old unwind tables.
func restoreSections(file *elffile.File, moves *addrmap.Map) {
	headers := flat.Records[elf.Section64](file.Data[file.Header.Shoff:])
	for _, fragment := range moves.Fragments {
		if section := file.SectionAt(fragment.Start); section != nil {
			headers[section.Index].Flags = 0
		}
	}
	if old, replacement := file.Section(".eh_frame"+keptSuffix), file.Section(".eh_frame"); old != nil && replacement != nil {
		headers[old.Index].Name, headers[replacement.Index].Name = replacement.Section64.Name, old.Section64.Name
	}
}
