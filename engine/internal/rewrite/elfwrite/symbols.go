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

// symbolWriter makes the symbols follow the code and the data. names.go says what a moved function's code is called.
type symbolWriter struct {
	*Image
	moves *addrmap.Map
	// The new names follow the input's: first the fullSize bytes in fullBlocks, and then those in names.
	fullBlocks [][]byte
	fullSize   int
	names      []byte
}

func (im *Image) writeSymbols(moves *addrmap.Map) {
	w := symbolWriter{Image: im, moves: moves}
	w.rewriteDynamic()
	if im.file.Symbols.Section == nil {
		return
	}
	table, list := im.Of(im.file.Symbols.Section), im.file.Symbols.List
	firstGlobal := min(int(table.Info), len(list))
	locals, globals := make([]elffile.Symbol, 0, firstGlobal+2*len(moves.Fragments)+1), make([]elffile.Symbol, 0, len(list)-firstGlobal)
	data := addrmap.SortData(moves.Data)
	// ELF wants all local symbols first. Each belongs to the FILE symbol before it, so
	// a static function's new symbols follow its own, and those of the others follow a nameless FILE.
	for i := range uint32(firstGlobal) {
		sym, f := w.rewriteStatic(i, data)
		// A section's own symbol goes when the section does.
		if sym.Type() != elf.STT_SECTION || sym.InSection() {
			locals = w.appendOtherCode(append(locals, sym), i, f)
		}
	}
	locals = append(locals, elffile.Symbol{Info: elf.ST_INFO(elf.STB_LOCAL, elf.STT_FILE), Shndx: uint16(elf.SHN_ABS)})
	if im.index.ProfilerBound != 0 && len(moves.Fragments) > 0 {
		locals = append(locals, w.endOfCode())
	}
	locals = w.appendCodeMarks(locals)
	for i := uint32(firstGlobal); int(i) < len(list); i++ {
		sym, f := w.rewriteStatic(i, data)
		globals = append(globals, sym)
		if f != nil && f.sharesName() {
			// A tracer takes the first symbol of a name for the function's entry.
			locals = append(locals, asLocalFunction(sym))
		}
		locals = w.appendOtherCode(locals, i, f)
	}
	table.Set(flat.Bytes(locals), flat.Bytes(globals))
	table.Info = uint32(len(locals))
	im.inputs[table.Link].extend(append(w.fullBlocks, w.names)...)
}

// endOfCode returns a label after the new code. gprof ends each function at the next symbol, and loses one that has none after it.
func (w *symbolWriter) endOfCode() elffile.Symbol {
	end := vaddr.Virtual(w.file.Base, w.moves.Fragments[len(w.moves.Fragments)-1].End())
	return elffile.Symbol{Name: w.addName("__postlink_etext"), Info: elf.ST_INFO(elf.STB_LOCAL, elf.STT_NOTYPE), Shndx: w.numberAt(end - 1), Value: end}
}

// appendCodeMarks starts each section of new code with the mapping symbol by which AArch64's tools tell code from data.
func (w *symbolWriter) appendCodeMarks(list []elffile.Symbol) []elffile.Symbol {
	if elf.Machine(w.file.Header.Machine) != elf.EM_AARCH64 {
		return list
	}
	name := w.addName("$x")
	for _, s := range w.added {
		if elf.SectionFlag(s.Flags)&elf.SHF_EXECINSTR != 0 {
			list = append(list, elffile.Symbol{Name: name, Info: elf.ST_INFO(elf.STB_LOCAL, elf.STT_NOTYPE), Shndx: uint16(s.number), Value: s.Addr})
		}
	}
	return list
}

func asLocalFunction(sym elffile.Symbol) elffile.Symbol {
	sym.Info, sym.Other = elf.ST_INFO(elf.STB_LOCAL, elf.STT_FUNC), 0
	return sym
}

// appendOtherCode names the old body and the cold fragments of f, which may be nil, after one of its symbols.
// Each alias gets such symbols, so that a symbolizer has the same choice everywhere.
func (w *symbolWriter) appendOtherCode(list []elffile.Symbol, symbol uint32, f *movedFunction) []elffile.Symbol {
	if f == nil {
		return list
	}
	sym, isMain := asLocalFunction(w.file.Symbols.List[symbol]), symbol == w.index.NameOf(f.id).Symbol
	sym.Shndx = uint16(w.renumber(uint32(sym.Shndx)))
	if isMain {
		old := sym
		old.Name = w.addName(w.file.Symbols.Name(symbol), ".orig")
		if f.live.Size() > 0 {
			old.Size = uint64(vaddr.Distance(f.Addr, f.live.Start))
		}
		if f.live.Has(f.Addr) {
			// Symbolizers pass over such a label, and take the plain name at the same address.
			old.Info, old.Other = elf.ST_INFO(elf.STB_LOCAL, elf.STT_NOTYPE), uint8(elf.STV_HIDDEN)
		}
		list = append(list, old)
	}
	if f.live.Size() > 0 {
		sym.Value, sym.Size = vaddr.Virtual(w.file.Base, f.live.Start), uint64(f.live.Size())
		list = append(list, sym)
	}
	for i, fragment := range f.fragments[1:] {
		if f.NamesColdCode() {
			list = append(list, w.at(sym, w.withGuard(fragment)))
		} else if isMain {
			suffix := ".cold"
			if i > 0 {
				suffix += "." + strconv.Itoa(i+1)
			}
			sym.Name = w.addName(w.file.Symbols.Name(symbol), suffix)
			list = append(list, w.at(sym, fragment))
		}
	}
	return list
}

// addName returns the offset in the string table of a new name, which is given in parts.
func (w *symbolWriter) addName(parts ...string) uint32 {
	const blockSize = 64 << 10
	offset := len(w.file.Symbols.Strings) + w.fullSize + len(w.names)
	for _, part := range parts {
		w.names = append(w.names, part...)
	}
	// One growing slice would be copied over and over.
	if w.names = append(w.names, 0); len(w.names) >= blockSize {
		w.fullBlocks, w.fullSize, w.names = append(w.fullBlocks, slices.Clone(w.names)), w.fullSize+len(w.names), w.names[:0]
	}
	return uint32(offset)
}

// at returns the symbol as one for a range of new code.
func (w *symbolWriter) at(sym elffile.Symbol, code vaddr.OutRange) elffile.Symbol {
	sym.Value, sym.Size = vaddr.Virtual(w.file.Base, code.Start), uint64(code.Size())
	sym.Shndx = w.numberAt(sym.Value)
	return sym
}

// numberAt returns the number of the new section that holds addr.
func (w *symbolWriter) numberAt(addr uint64) uint16 {
	if w.inset != nil {
		if s := w.inset.firstEndingAfter(addr); s != nil {
			return uint16(s.number)
		}
	}
	for _, l := range w.newSegments {
		if s := l.firstEndingAfter(addr); s != nil {
			return uint16(s.number)
		}
	}
	return uint16(elf.SHN_ABS)
}

func (l *newSegment) firstEndingAfter(addr uint64) *Section {
	if i := sort.Search(len(l.sections), func(i int) bool { return l.sections[i].Addr+l.sections[i].Size > addr }); i < len(l.sections) {
		return l.sections[i]
	}
	return nil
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
	} else if section.Follow != nil && sym.Value >= section.input.Addr {
		sym.Value = section.Addr + section.Follow(sym.Value-section.input.Addr)
	} else if section.HasMoved() && sym.Value >= section.input.Addr {
		sym.Value += section.Addr - section.input.Addr
	}
}

// rewriteStatic returns a symbol of .symtab with its new address, and the moved function that it names, if any.
// A part that the compiler split off, such as f.cold, keeps its symbol: some of its code may still run there.
func (w *symbolWriter) rewriteStatic(symbol uint32, data addrmap.MovedData) (elffile.Symbol, *movedFunction) {
	sym := w.file.Symbols.List[symbol]
	f := w.namedBy(&sym)
	if f != nil && (sym.Size > 0 || !w.isPart(symbol)) {
		return w.at(sym, f.fragments[0]), f
	}
	if !w.followData(&sym, data) {
		w.followSection(&sym)
	}
	return sym, nil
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

// unmovedExport is followSection for a dynamic symbol. That must not become absolute, as the loader would then not
// add the load address. And if it lies in no section, its number may be that of any, which must not take it along.
func (w *symbolWriter) unmovedExport(old elffile.Symbol) elffile.Symbol {
	sym := old
	if w.followSection(&sym); !sym.InSection() {
		return old
	}
	if w.file.Home(&old) == nil {
		sym.Value = old.Value
	}
	return sym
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
		if sym.Value == old {
			*sym = w.unmovedExport(table.List[i])
			continue
		}
		sym.Shndx = w.numberAt(sym.Value)
		if f := w.movedAt(w.file.Address(old)); f != nil {
			sym.Size = uint64(f.fragments[0].Size())
		}
	}
	for i := range w.addedExports {
		sym := &w.addedExports[i]
		if w.file.Home(sym) != nil {
			w.followSection(sym)
		} else {
			sym.Shndx = w.numberAt(sym.Value)
		}
	}
}
