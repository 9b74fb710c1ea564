package elfwrite

import (
	"debug/elf"
	"slices"
	"sort"
	"strconv"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// symbolWriter makes the symbols follow the code and the data. A moved function f ends up with these:
//
//	f                 its new entry, and its first fragment
//	f.cold, f.cold.2  its other fragments
//	f.orig            its old copy
type symbolWriter struct {
	*Image
	moves *addrmap.Map
	// entries holds, by FuncID, the first fragment of each function that moved.
	entries []*addrmap.Fragment
	// names holds the new names, which follow the input's.
	names []byte
}

func (im *Image) writeSymbols(moves *addrmap.Map) {
	w := symbolWriter{Image: im, moves: moves, entries: make([]*addrmap.Fragment, len(im.index.Funcs))}
	w.names = make([]byte, 0, 128*len(moves.Fragments))
	// A local symbol belongs to the FILE symbol before it. A nameless one keeps the new locals out of the input's last source file.
	added := []elffile.Symbol{{Info: elf.ST_INFO(elf.STB_LOCAL, elf.STT_FILE), Shndx: uint16(elf.SHN_ABS)}}
	added = slices.Grow(added, len(moves.Fragments))
	coldCount := make([]int, len(im.index.Funcs))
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
			coldCount[id]++
			if coldCount[id] > 1 {
				suffix += "." + strconv.Itoa(coldCount[id])
			}
			sym.Name = w.suffixed(main, suffix)
			w.moveTo(&sym, fragment)
		}
		added = append(added, sym)
	}
	w.rewriteDynamic()
	if im.file.Symbols.Section == nil {
		return
	}
	symbols := w.rewriteStatic()

	// ELF wants all local symbols first.
	table := im.Of(im.file.Symbols.Section)
	locals := min(int(table.Info), len(symbols))
	table.Set(flat.Bytes(symbols[:locals]), flat.Bytes(added), flat.Bytes(symbols[locals:]))
	table.Info = uint32(locals + len(added))
	im.inputs[table.Link].extend(w.names)
}

// suffixed adds a name that is a symbol's with a suffix, and returns its offset in the string table.
func (w *symbolWriter) suffixed(symbol uint32, suffix string) uint32 {
	offset := len(w.file.Symbols.Strings) + len(w.names)
	w.names = append(append(append(w.names, w.file.Symbols.Name(symbol)...), suffix...), 0)
	return uint32(offset)
}

func (w *symbolWriter) moveTo(sym *elffile.Symbol, fragment *addrmap.Fragment) {
	sym.Value, sym.Size = vaddr.Virtual(w.file.Base, fragment.Start), uint64(fragment.Size)
	sym.Shndx = w.numberAt(sym.Value)
}

// numberAt returns the number of the new section that holds addr.
func (w *symbolWriter) numberAt(addr uint64) uint16 {
	for _, l := range w.newSegments {
		i := sort.Search(len(l.sections), func(i int) bool { return l.sections[i].Addr+l.sections[i].Size > addr })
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
	sym.Shndx = uint16(section.number)
	if section.dropped || section.stripped {
		sym.Shndx = uint16(elf.SHN_ABS)
	} else if section.HasMoved() && sym.Value >= section.input.Addr {
		sym.Value += section.Addr - section.input.Addr
	}
}

// rewriteStatic returns the input's .symtab with the new addresses.
func (w *symbolWriter) rewriteStatic() []elffile.Symbol {
	symbols := slices.Clone(w.file.Symbols.List)
	data := addrmap.SortData(w.moves.Data)
	for i := range symbols {
		sym := &symbols[i]
		id := index.None
		if sym.IsFunction() && w.file.Home(sym) != nil {
			id = w.index.StartingAt(w.file.Address(sym.Value))
		}
		if w.followData(sym, data) {
			continue
		}
		w.followSection(sym)
		if id == index.None || w.entries[w.index.Owner(id)] == nil {
			continue
		}
		if w.entries[id] == nil {
			// This is a part that the compiler split off, such as f.cold. Its code is now among the fragments of f.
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
	if _, end := w.file.Extent(); sym.Value >= vaddr.Virtual(w.file.Base, end) {
		sym.Shndx = w.numberAt(sym.Value)
	} else {
		w.followSection(sym)
	}
	return true
}

// isPart reports whether a symbol has a name like g.cold. If that part is empty, it has the address of
// the next function, but is no alias of that function and must not move with it.
func (w *symbolWriter) isPart(symbol uint32) bool {
	_, ok := index.ParentName(w.file.Symbols.Name(symbol))
	return ok
}

// rewriteDynamic updates the sections and sizes of the dynamic symbols. The patches have already set their values.
func (w *symbolWriter) rewriteDynamic() {
	table := &w.file.DynamicSymbols
	if table.Section == nil {
		return
	}
	symbols := flat.Records[elffile.Symbol](w.Edit(table.Section))
	for i := range symbols {
		sym, old := &symbols[i], table.List[i].Value
		moved := sym.Value != old
		w.followSection(sym)
		if !moved {
			continue
		}
		sym.Shndx = w.numberAt(sym.Value)
		if id := w.index.EntryAt(w.file.Address(old)); id != index.None && w.entries[id] != nil {
			sym.Size = uint64(w.entries[id].Size)
		}
	}
}
