package elffile

import (
	"debug/elf"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
)

// Join returns a view of a stripped file that has back what was moved to its debug file: the debug sections, and
// the symbols with their static relocations. Those sections are marked Separate. The error says how the files differ.
func (f *File) Join(debug *File) (*File, error) {
	j := joiner{File: *f, debug: debug, numbers: make([]uint16, len(debug.Sections))}
	j.Sections = slices.Clone(f.Sections)
	if err := j.pairSections(f); err != nil {
		return nil, err
	}
	for i := range debug.Sections {
		if s := &debug.Sections[i]; s.IsDebug() && s.Is(elf.SHT_PROGBITS) && j.numbers[i] == 0 && !f.HasDWARF() {
			j.numbers[i] = uint16(j.add(*s))
		}
	}
	if debug.CountFunctions() > f.CountFunctions() {
		j.takeSymbols()
	}
	if len(j.Sections) > MaxSections {
		return nil, fmt.Errorf("together they have more than %d sections", MaxSections)
	}
	return j.view()
}

type joiner struct {
	File
	debug *File
	// numbers gives, for each section of the debug file, its number in the view, or 0. Tools that strip number the two files differently.
	numbers []uint16
}

// view points the file's tables at its new list of sections.
func (j *joiner) view() (*File, error) {
	j.listLoaded()
	return &j.File, j.readTables()
}

// pairSections finds the debug file's sections in the stripped file. Symbols that don't fit the code would lead
// to a wrong rewrite, and a build ID may be a constant, so the program's own sections must agree.
func (j *joiner) pairSections(stripped *File) error {
	named := map[string][]*Section{}
	for i := 1; i < len(stripped.Sections); i++ {
		named[stripped.Sections[i].Name] = append(named[stripped.Sections[i].Name], &stripped.Sections[i])
	}
	for i := 1; i < len(j.debug.Sections); i++ {
		s := &j.debug.Sections[i]
		namesakes := named[s.Name]
		at := slices.IndexFunc(namesakes, func(own *Section) bool { return own.Addr == s.Addr && own.Size == s.Size })
		if len(namesakes) > 0 {
			j.numbers[i] = uint16(namesakes[max(at, 0)].Index)
		}
		// Stripping may remove constants too, as llvm-strip does with rustc's .debug_gdb_scripts.
		isLeftOut := len(namesakes) == 0 && (s.Size == 0 || !s.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR))
		isMoved := len(namesakes) > 0 && namesakes[0].isForLoader()
		if at < 0 && s.Has(elf.SHF_ALLOC) && !isLeftOut && !isMoved {
			return fmt.Errorf("the section %.200q has another place or size", s.Name)
		}
	}
	return nil
}

// isForLoader reports whether the section is one of the loader's tables, which patchelf may move after stripping.
func (s *Section) isForLoader() bool {
	return s.Name == ".interp" || !s.Is(elf.SHT_PROGBITS) && !s.Is(elf.SHT_NOBITS)
}

// add appends a section of the debug file, and returns its number. Whatever its header says, it is not loaded.
func (j *joiner) add(s Section) uint32 {
	s.Flags &^= uint64(elf.SHF_ALLOC)
	s.Index, s.Separate, s.Link, s.base = len(j.Sections), true, 0, j.Base
	j.Sections = append(j.Sections, s)
	return uint32(s.Index)
}

// renumber returns the view's number for a section of the debug file, or 0.
func (j *joiner) renumber(section uint32) uint16 {
	if int(section) >= len(j.numbers) {
		return 0
	}
	return j.numbers[section]
}

// takeSymbols uses the debug file's symbols. Relocations refer to symbols by number, so they must come from the same file.
func (j *joiner) takeSymbols() {
	j.supersedeSymbols()
	table, names := *j.debug.Symbols.Section, j.debug.Sections[j.debug.Symbols.Section.Link]
	symbols := slices.Clone(j.debug.Symbols.List)
	for i := range symbols {
		if sym := &symbols[i]; sym.InSection() {
			if sym.Shndx = j.renumber(uint32(sym.Shndx)); sym.Shndx == 0 {
				sym.Shndx = uint16(elf.SHN_ABS)
			}
		}
	}
	table.Data, table.Name = flat.Bytes(symbols), ".symtab"
	names.Type, names.Name = uint32(elf.SHT_STRTAB), ".strtab"
	number := j.add(table)
	link := j.add(names)
	j.Sections[number].Link = link
	for _, s := range j.debug.Sections {
		if target := j.renumber(s.Info); s.IsStaticRelocations() && target != 0 && j.Sections[target].Has(elf.SHF_ALLOC) {
			s.Info = uint32(target)
			j.add(s)
		}
	}
}

// supersedeSymbols blanks the symbols that stripping has left, with their names and relocations.
func (j *joiner) supersedeSymbols() {
	own := j.Symbols.Section
	for i := 1; i < len(j.Sections) && own != nil; i++ {
		s := &j.Sections[i]
		isNames := i == int(own.Link) && i != int(j.Header.Shstrndx)
		if !s.Has(elf.SHF_ALLOC) && (i == own.Index || isNames || s.IsStaticRelocations()) {
			*s = Section{Index: i}
		}
	}
}

// Reparse is Parse for a changed copy of the file's bytes. What the file has from a debug file stays, and its symbols are copied too.
func (f *File) Reparse(data []byte) (*File, error) {
	parsed, err := Parse(data)
	if err != nil || !slices.ContainsFunc(f.Sections, func(s Section) bool { return s.Separate }) {
		return parsed, err
	}
	j := joiner{File: *parsed}
	j.Sections = slices.Clone(parsed.Sections)
	if f.HasSeparateSymbols() {
		j.supersedeSymbols()
	}
	for _, s := range f.Sections[len(parsed.Sections):] {
		if s.Is(elf.SHT_SYMTAB) || s.Is(elf.SHT_STRTAB) {
			s.Data = slices.Clone(s.Data)
		}
		j.Sections = append(j.Sections, s)
	}
	return j.view()
}

// HasSeparateSymbols reports whether the symbols are those of a debug file.
func (f *File) HasSeparateSymbols() bool {
	return f.Symbols.Section != nil && f.Symbols.Section.Separate
}
