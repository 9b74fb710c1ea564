package elffile

import (
	"debug/elf"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// SymbolSize is the size of a symbol table entry.
const SymbolSize = 24

// Symbol is a symbol table entry.
type Symbol elf.Sym64

// Type returns what kind of thing the symbol names.
func (s *Symbol) Type() elf.SymType { return elf.ST_TYPE(s.Info) }

// IsLocal reports whether the symbol's binding is local.
func (s *Symbol) IsLocal() bool { return elf.ST_BIND(s.Info) == elf.STB_LOCAL }

// IsFunction reports whether the symbol names a function or an ifunc's resolver.
func (s *Symbol) IsFunction() bool { return s.Type() == elf.STT_FUNC || s.Type() == elf.STT_GNU_IFUNC }

// InSection reports whether Shndx is the number of a section.
func (s *Symbol) InSection() bool { return s.Shndx != 0 && s.Shndx < uint16(elf.SHN_LORESERVE) }

// SymbolTable is a symbol table with its names. It is empty where the file has none.
type SymbolTable struct {
	List    []Symbol
	Strings []byte
	Section *Section
}

func (f *File) symbolTable(s *Section) SymbolTable {
	return SymbolTable{List: flat.Records[Symbol](s.Data), Strings: f.Sections[s.Link].Data, Section: s}
}

// withTrueSections returns the dynamic symbols, or a copy in which each has the number of the section at its address.
// The loader ignores those numbers, and so GNU strip leaves them as they were when it removes sections in front.
func (f *File) withTrueSections(symbols []Symbol) []Symbol {
	isCopy := false
	for i := range symbols {
		if s := f.trueSection(&symbols[i]); s != nil && s.Index != int(symbols[i].Shndx) {
			if !isCopy {
				symbols, isCopy = slices.Clone(symbols), true
			}
			symbols[i].Shndx = uint16(s.Index)
		}
	}
	return symbols
}

// trueSection returns the loaded section that holds or ends at a dynamic symbol's address, or nil.
func (f *File) trueSection(sym *Symbol) *Section {
	addr, ok := f.Base.In(sym.Value)
	if !ok || !sym.InSection() || sym.Type() == elf.STT_TLS {
		return nil
	}
	// Only the number tells a marker of one section's end from one of the next one's start.
	if home := f.Home(sym); home != nil && sym.Size == 0 && !sym.IsFunction() && !home.Has(elf.SHF_TLS) {
		return home
	}
	if s := f.SectionAt(addr); s != nil || addr == 0 {
		return s
	}
	return f.SectionAt(addr - 1)
}

// Name returns the name of symbol i.
func (t *SymbolTable) Name(i uint32) string { return cString(t.Strings, t.List[i].Name) }

// HasName reports whether symbol i has a name that is not empty.
func (t *SymbolTable) HasName(i uint32) bool {
	offset := uint64(t.List[i].Name)
	return offset < uint64(len(t.Strings)) && t.Strings[offset] != 0
}

// IsMapping reports whether symbol i only says that code ($x) or data ($d) starts at its address, as on AArch64.
func (t *SymbolTable) IsMapping(i uint32) bool {
	if t.List[i].Info != elf.ST_INFO(elf.STB_LOCAL, elf.STT_NOTYPE) {
		return false
	}
	name, _, _ := strings.Cut(t.Name(i), ".")
	return name == "$x" || name == "$d"
}

// MapsData reports whether mapping symbol i starts data.
func (t *SymbolTable) MapsData(i uint32) bool { return t.Name(i)[1] == 'd' }

// CountFunctions returns the number of functions that .symtab names.
func (f *File) CountFunctions() (count int) {
	for i := range f.Symbols.List {
		if sym := &f.Symbols.List[i]; sym.IsFunction() && sym.InSection() && f.Symbols.HasName(uint32(i)) {
			count++
		}
	}
	return count
}

// Home returns the loaded section that defines the symbol. It returns nil for a symbol that is undefined, absolute
// or thread-local, or whose value lies neither in its section nor at its end. If it is not nil, File.Address can convert the value.
func (f *File) Home(sym *Symbol) *Section {
	if !sym.InSection() || int(sym.Shndx) >= len(f.Sections) || sym.Type() == elf.STT_TLS {
		return nil
	}
	s := &f.Sections[sym.Shndx]
	if !s.Has(elf.SHF_ALLOC) || sym.Value < s.Addr || sym.Value-s.Addr > s.Size || sym.Value-uint64(f.Base) >= vaddr.Limit {
		return nil
	}
	return s
}
