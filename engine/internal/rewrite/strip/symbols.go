package strip

import (
	"debug/elf"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// rewriteSymbols makes both symbol tables follow the new section numbers, and thins out the static one.
func (s *stripper) rewriteSymbols() {
	if section := s.file.DynamicSymbols.Section; section != nil {
		symbols := flat.Records[elffile.Symbol](s.inLoaded(section))
		for i, sym := range s.file.DynamicSymbols.List {
			// An export must not become absolute, as the loader would then not add the load address.
			if s.followSection(&sym) {
				symbols[i] = sym
			}
		}
	}
	old := &s.file.Symbols
	if s.Symbols || len(old.List) == 0 {
		return
	}

	retained := make(map[string]bool, len(s.Retain))
	for _, name := range s.Retain {
		retained[name] = true
	}
	symbols, names := make([]elffile.Symbol, 1, len(old.List)), make([]byte, 1, len(old.Strings)+1)
	offsets := map[string]uint32{"": 0}
	locals := 1
	for i := 1; i < len(old.List); i++ {
		sym, name := old.List[i], old.Name(uint32(i))
		if !s.followSection(&sym) || s.dropsSymbol(&sym, name) || s.Retain != nil && !retained[name] {
			if s.Relocations {
				continue
			}
			name = ""
		}
		offset, known := offsets[name]
		if !known {
			offset = uint32(len(names))
			offsets[name], names = offset, append(append(names, name...), 0)
		}
		sym.Name = offset
		symbols = append(symbols, sym)
		if i < int(old.Section.Info) {
			locals = len(symbols)
		}
	}
	table := &s.sections[s.numbers[old.Section.Index]]
	table.Data, table.Info = flat.Bytes(symbols), uint32(locals)
	s.sections[s.numbers[old.Section.Link]].Data = names
}

// followSection renumbers a symbol's section, and reports whether that stays.
func (s *stripper) followSection(sym *elffile.Symbol) bool {
	if !sym.InSection() {
		return true
	}
	if sym.Shndx = uint16(s.renumber(uint32(sym.Shndx))); sym.Shndx != 0 {
		return true
	}
	sym.Shndx, sym.Info = uint16(elf.SHN_ABS), elf.ST_INFO(elf.ST_BIND(sym.Info), elf.STT_NOTYPE)
	return false
}

func (s *stripper) dropsSymbol(sym *elffile.Symbol, name string) bool {
	if sym.Type() == elf.STT_SECTION {
		return s.Relocations // Only relocations use section symbols.
	}
	return sym.IsLocal() && s.Labels && strings.HasPrefix(name, ".L")
}
