package elfwrite

import (
	"debug/elf"
	"slices"
	"sort"
	"strconv"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// symbolWriter makes the symbols follow the code. The old copy of a function becomes "name.orig".
type symbolWriter struct {
	*Image
	moves *addrmap.Map
	// entries holds each moved function's first fragment.
	entries []*addrmap.Fragment
	// names holds the new names, which follow the input's.
	names []byte
}

func (im *Image) writeSymbols(moves *addrmap.Map) {
	w := symbolWriter{Image: im, moves: moves, entries: make([]*addrmap.Fragment, len(im.index.Funcs))}
	w.names = make([]byte, 0, 128*len(moves.Fragments))
	// A nameless FILE symbol keeps the new locals from being taken for the last file's.
	added := []elffile.Symbol{{Info: elf.ST_INFO(elf.STB_LOCAL, elf.STT_FILE), Shndx: uint16(elf.SHN_ABS)}}
	added = slices.Grow(added, len(moves.Fragments))
	extra := make([]int, len(im.index.Funcs))
	for i := range moves.Fragments {
		fragment := &moves.Fragments[i]
		id := im.index.EntryAt(fragment.Function)
		main := im.index.NameOf(id).Symbol
		sym := im.file.Symbols.List[main]
		sym.Info, sym.Other = elf.ST_INFO(elf.STB_LOCAL, elf.STT_FUNC), 0
		if w.entries[id] == nil {
			w.entries[id] = fragment
			sym.Name, sym.Shndx = w.suffixed(main, ".orig"), uint16(im.renumber(uint32(sym.Shndx)))
		} else {
			suffix := ".cold"
			if extra[id]++; extra[id] > 1 {
				suffix += "." + strconv.Itoa(extra[id])
			}
			sym.Name = w.suffixed(main, suffix)
			w.moveTo(&sym, fragment)
		}
		added = append(added, sym)
	}
	if w.rewriteDynamic(); im.file.Symbols.Section == nil {
		return
	}
	symbols := w.rewriteStatic()

	table := im.Of(im.file.Symbols.Section)
	locals := min(int(table.Info), len(symbols))
	table.Set(flat.Bytes(symbols[:locals]), flat.Bytes(added), flat.Bytes(symbols[locals:]))
	table.Info = uint32(locals + len(added))
	im.inputs[table.Link].Append(w.names)
}

func (w *symbolWriter) suffixed(symbol uint32, suffix string) uint32 {
	offset := len(w.file.Symbols.Strings) + len(w.names)
	w.names = append(append(append(w.names, w.file.Symbols.Name(symbol)...), suffix...), 0)
	return uint32(offset)
}

func (w *symbolWriter) moveTo(sym *elffile.Symbol, fragment *addrmap.Fragment) {
	sym.Value, sym.Size, sym.Shndx = uint64(fragment.Start), uint64(fragment.Size), w.numberAt(fragment.Start)
}

// numberAt returns the number of the new section that holds addr.
func (w *symbolWriter) numberAt(addr uint32) uint16 {
	for _, l := range w.loads {
		i := sort.Search(len(l.sections), func(i int) bool { return l.sections[i].Addr+l.sections[i].Size > uint64(addr) })
		if i < len(l.sections) {
			return uint16(l.sections[i].number)
		}
	}
	return uint16(elf.SHN_ABS)
}

// followSection renumbers the symbol's section, which may have been evicted or dropped.
func (w *symbolWriter) followSection(sym *elffile.Symbol) {
	if !sym.InSection() || int(sym.Shndx) >= len(w.inputs) {
		return
	}
	section := w.inputs[sym.Shndx]
	if sym.Shndx = uint16(section.number); section.dropped || section.stripped {
		sym.Shndx = uint16(elf.SHN_ABS)
	} else if section.isEvicted() && sym.Value >= section.input.Addr {
		sym.Value += section.Addr - section.input.Addr
	}
}

func (w *symbolWriter) rewriteStatic() []elffile.Symbol {
	symbols := slices.Clone(w.file.Symbols.List)
	data := addrmap.SortData(w.moves.Data)
	for i := range symbols {
		sym := &symbols[i]
		id := index.None
		if sym.IsFunction() && w.file.Home(sym) != nil {
			id = w.index.StartingAt(uint32(sym.Value))
		}
		if w.followData(sym, data) {
			continue
		}
		w.followSection(sym)
		if id == index.None || w.entries[w.index.Owner(id)] == nil {
			continue
		}
		if w.entries[id] == nil {
			sym.Name = w.suffixed(uint32(i), ".orig")
		} else if sym.Size > 0 || !w.isPart(uint32(i)) {
			w.moveTo(sym, w.entries[id])
		}
	}
	return symbols
}

// followData moves the symbol with its object, and reports whether that moved.
func (w *symbolWriter) followData(sym *elffile.Symbol, data addrmap.MovedData) bool {
	addr := data.Virtual(w.file.Base, sym.Value)
	if addr == sym.Value || sym.Size == 0 || w.file.Home(sym) == nil {
		return false
	}
	sym.Value = addr
	if _, end := w.file.Extent(); sym.Value >= uint64(end) {
		sym.Shndx = w.numberAt(uint32(sym.Value))
	} else {
		w.followSection(sym)
	}
	return true
}

// isPart tells the symbol of an empty cold part from an alias of the function that it stands on.
func (w *symbolWriter) isPart(symbol uint32) bool {
	_, ok := index.ParentName(w.file.Symbols.Name(symbol))
	return ok
}

// rewriteDynamic finishes the dynamic symbols, whose values the patches have set.
func (w *symbolWriter) rewriteDynamic() {
	table := &w.file.DynamicSymbols
	if table.Section == nil {
		return
	}
	symbols := flat.Records[elffile.Symbol](w.Edit(table.Section))
	for i := range symbols {
		sym, old := &symbols[i], uint32(table.List[i].Value)
		moved := uint32(sym.Value) != old
		if w.followSection(sym); !moved {
			continue
		}
		sym.Shndx = w.numberAt(uint32(sym.Value))
		if id := w.index.EntryAt(old); id != index.None && w.entries[id] != nil {
			sym.Size = uint64(w.entries[id].Size)
		}
	}
}
