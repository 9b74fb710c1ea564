// Package restore rebuilds the input of a rewrite from its output.
//
// Samples from production are of the optimized binary, and its input may be long gone. But a profile
// needs the input's names, graphs and hashes. The old code is still in the output, so undoing the
// patches to it gives those back. The result is for reading profiles only: it would not run.
package restore

import (
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/machines"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// keptSuffix marks the symbols and sections that a rewrite replaced.
const keptSuffix = ".orig"

// Input returns a view of the input that optimized was made from.
func Input(optimized *elffile.File, moves *addrmap.Map, workers parallel.Workers) (*elffile.File, error) {
	x, err := index.Build(optimized, index.Runtime{}, nil, workers)
	if err != nil {
		return nil, err
	}
	file, err := optimized.Reparse(slices.Clone(optimized.Data))
	if err != nil {
		return nil, err
	}
	entries := oldEntries(moves, file.Base)
	// back takes an address in optimized, which is the map's output. Entries are looked up first: if a
	// function began with a jump that was dropped, the map leads from its entry to that jump's target.
	back := func(addr vaddr.In) (vaddr.In, bool) {
		if old, isEntry := entries[vaddr.Virtual(optimized.Base, addr)]; isEntry {
			return optimized.Address(old), true
		}
		return moves.Back(vaddr.Out(addr))
	}
	for _, ref := range slices.Concat(x.Refs, x.Pointers) {
		// A branch in the new code might not reach the old, and is not needed.
		_, isNew := moves.Back(vaddr.Out(ref.Site))
		if old, moved := back(ref.Target); moved && !isNew {
			x.Arch.Retarget(ref.Field, file.At(ref.Site), ref.Site, ref.Target, old)
		}
	}
	for _, o := range moves.Overwrites {
		copy(file.At(o.Addr), o.Bytes)
	}
	restoreSymbols(file, entries)
	restoreSections(file, moves)
	if file, err = file.Reparse(file.Data); err == nil && !file.IsPIC() {
		restorePointers(file, back)
	}
	return file, err
}

// restorePointers stands in for the static relocations, which a rewrite drops. Without them the
// labels of computed gotos are unknown, so every word of data that points into code is taken for an address.
func restorePointers(file *elffile.File, back func(vaddr.In) (vaddr.In, bool)) {
	for _, section := range file.Loaded {
		var found []elffile.Relocation
		for at := elffile.AlignUp(section.Addr, 8) - section.Addr; !section.IsCode() && at+8 <= uint64(len(section.Data)); at += 8 {
			target, inImage := file.Base.In(binary.LittleEndian.Uint64(section.Data[at:]))
			if !inImage {
				continue
			}
			if old, moved := back(target); moved {
				target = old
			}
			if home := file.SectionAt(target); home != nil && home.IsCode() {
				binary.LittleEndian.PutUint64(section.Data[at:], vaddr.Virtual(file.Base, target))
				found = append(found, machines.Of(file).PointerRelocation(section.Addr+at))
			}
		}
		header := elf.Section64{Type: uint32(elf.SHT_RELA), Info: uint32(section.Index)}
		file.Sections = append(file.Sections, elffile.Section{Section64: header, Index: len(file.Sections), Data: flat.Bytes(found)})
	}
}

// oldEntries maps each moved function's new entry to its old one, as virtual addresses like the symbols' values.
func oldEntries(moves *addrmap.Map, base vaddr.Base) map[uint64]uint64 {
	entries, seen := map[uint64]uint64{}, map[vaddr.In]bool{}
	for _, fragment := range moves.Fragments {
		if !seen[fragment.Function] {
			entries[vaddr.Virtual(base, fragment.Start)] = vaddr.Virtual(base, fragment.Function)
			seen[fragment.Function] = true
		}
	}
	return entries
}

// restoreSymbols points each moved function's symbols back at its old body, and removes those that the rewrite added there.
func restoreSymbols(file *elffile.File, entries map[uint64]uint64) {
	// kept holds the symbol of each moved function's old body.
	kept := map[uint64]elffile.Symbol{}
	for _, old := range entries {
		kept[old] = elffile.Symbol{}
	}
	// live holds the addresses from which an old body has its plain name.
	live := map[uint64]bool{}
	table, lastFile := &file.Symbols, 0
	for i := range table.List {
		sym := &table.List[i]
		if sym.Type() == elf.STT_FILE {
			lastFile = i
		}
		name, isKept := strings.CutSuffix(table.Name(uint32(i)), keptSuffix)
		if !isKept || !sym.IsFunction() && sym.Type() != elf.STT_NOTYPE {
			continue
		}
		if _, isPart := index.ParentName(name); isPart && sym.IsFunction() && (sym.Size == 0 || !isOldEntry(kept, sym)) {
			// Earlier versions renamed the compiler's parts too.
			table.Strings[int(sym.Name)+len(name)] = 0
		} else if isOldEntry(kept, sym) {
			if next := i + 1; next < len(table.List) && table.List[next].Value == sym.Value+sym.Size && table.Name(uint32(next)) == name {
				live[sym.Value+sym.Size] = true
				sym.Size += table.List[next].Size
			}
			kept[sym.Value], *sym = *sym, elffile.Symbol{}
		}
	}
	for i := range table.List {
		sym := &table.List[i]
		old, moved := entries[sym.Value]
		switch {
		case !sym.IsFunction():
		case sym.IsLocal() && (live[sym.Value] && sym.Size > 0 || moved && i > lastFile):
			// After the last FILE symbol come only the local twins of global symbols.
			*sym = elffile.Symbol{}
		case moved:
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
		if section := file.SectionAt(vaddr.In(fragment.Start)); section != nil {
			headers[section.Index].Flags = 0
		}
	}
	if old, replacement := file.Section(".eh_frame"+keptSuffix), file.Section(".eh_frame"); old != nil && replacement != nil {
		headers[old.Index].Name, headers[replacement.Index].Name = replacement.Section64.Name, old.Section64.Name
	}
}

// Frames gives back their length to the unwind entries that were cut short at a far forwarding jump.
func Frames(input *cfg.Input, moves *addrmap.Map) {
	x := input.Index
	if x.Arch.Far == nil {
		return
	}
	jumps := make([]vaddr.InRange, len(moves.Overwrites))
	for i, jump := range moves.Overwrites {
		jumps[i] = jump.Range()
	}
	input.Unwind.DropInside(jumps)
	for _, jump := range jumps {
		if id := x.RangeAt(jump.Start); id != index.None {
			input.Unwind.Lengthen(jump.Start, x.Funcs[id].End())
		}
	}
}
