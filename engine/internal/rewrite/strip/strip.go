// Package strip removes from a linked file what a linker's strip options would have left out.
//
// A rewrite needs the symbols and gains from the relocations, but many builds link with -s. So postlink-cc
// takes such options off the link, and applies them here afterwards. Nothing that is loaded moves, in memory
// or in the file, so a profile of the stripped program also fits the unstripped one.
package strip

import (
	"crypto/sha256"
	"debug/elf"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Options say what to leave out. The relocations of sections that are not loaded always go.
type Options struct {
	// Debug is the debug information, and Symbols the whole symbol table.
	Debug, Symbols bool
	// Labels are the assembler's own symbols, whose names start with ".L".
	Labels bool
	// Relocations are those that --emit-relocs kept. They refer to symbols by number,
	// so while they stay, a symbol that should go only loses its name.
	Relocations bool
	// SectionHeaders is the section table, with every section that is not loaded.
	SectionHeaders bool
	// Retain, unless it is nil, names the only symbols that stay.
	Retain []string
	// NewBuildID derives the build ID from what remains. The linker's ID also depends on
	// what is removed, such as the paths in the debug information.
	NewBuildID bool
}

// Stripped is the content of a stripped file.
type Stripped struct {
	Parts [][]byte
	// BuildID is the bytes of Parts that hold the ID, or nil if there is none.
	BuildID []byte
}

type stripper struct {
	Options
	file *elffile.File
	// sections are those that stay. numbers gives the new number of each section of file, or 0.
	sections []elffile.Section
	numbers  []uint32
	// loaded is a copy of the file up to the end of all that is loaded.
	loaded []byte
}

// File strips a file. The result shares memory with it.
func File(file *elffile.File, o Options) Stripped {
	s := &stripper{Options: o, file: file, numbers: make([]uint32, len(file.Sections))}
	s.loaded = slices.Clone(file.Data[:loadedEnd(file)])
	for i := range file.Sections {
		if section := &file.Sections[i]; i == 0 || !s.drops(section) {
			s.numbers[i] = uint32(len(s.sections))
			s.sections = append(s.sections, *section)
		} else {
			clear(s.inLoaded(section))
		}
	}
	s.rewriteSymbols()
	result := Stripped{Parts: s.layOut()}
	if note, section := file.BuildID(); section != nil && s.inLoaded(section) != nil {
		result.BuildID = s.inLoaded(section)[note.Offset:][:len(note.Desc)]
	}
	if o.NewBuildID && result.BuildID != nil {
		clear(result.BuildID)
		hash := sha256.New()
		for _, part := range result.Parts {
			hash.Write(part)
		}
		copy(result.BuildID, hash.Sum(nil))
	}
	return result
}

// loadedEnd returns the file offset after the headers and all segments.
func loadedEnd(file *elffile.File) uint64 {
	end := max(elffile.HeaderSize, file.Header.Phoff+uint64(len(file.Segments))*elffile.SegmentSize)
	for _, p := range file.Segments {
		if p.Filesz > 0 {
			end = max(end, p.Off+p.Filesz)
		}
	}
	return min(end, uint64(len(file.Data)))
}

// inLoaded returns a section's bytes in the copy, or nil if it lies further on.
func (s *stripper) inLoaded(section *elffile.Section) []byte {
	if end := section.Off + uint64(len(section.Data)); section.Data != nil && end <= uint64(len(s.loaded)) {
		return s.loaded[section.Off:end]
	}
	return nil
}

func (s *stripper) drops(section *elffile.Section) bool {
	symbols := s.file.Symbols.Section
	switch {
	case section.Has(elf.SHF_ALLOC) || section.Index == int(s.file.Header.Shstrndx):
		return false
	case section.IsStaticRelocations() || section.Is(elf.SHT_REL):
		return s.Relocations || s.Symbols || int(section.Info) >= len(s.file.Sections) || !s.file.Sections[section.Info].Has(elf.SHF_ALLOC)
	case symbols != nil && (section.Index == symbols.Index || section.Index == int(symbols.Link) || section.Link == uint32(symbols.Index)):
		return s.Symbols
	case section.Name == elffile.DebugLinkSection:
		// The debug file has the old build ID.
		return s.NewBuildID
	}
	return s.Debug && (section.IsDebug() || isDebugLeftover(section.Name))
}

// isDebugLeftover reports whether linkers strip a section as debug information, though no debugger of today reads it.
func isDebugLeftover(name string) bool {
	return name == ".line" || strings.HasPrefix(name, ".gnu.debuglto_") || strings.HasPrefix(name, ".gnu.linkonce.wi.")
}

// renumber returns a section's new number, or 0 if it is removed.
func (s *stripper) renumber(old uint32) uint32 {
	if int(old) >= len(s.numbers) {
		return 0
	}
	return s.numbers[old]
}

// layOut puts the sections that are not loaded behind the others, and then the section table.
func (s *stripper) layOut() [][]byte {
	parts, size := [][]byte{s.loaded}, uint64(len(s.loaded))
	header := &flat.Records[elf.Header64](s.loaded)[0]
	if s.SectionHeaders {
		header.Shoff, header.Shnum, header.Shstrndx = 0, 0, 0
		return parts
	}
	add := func(data []byte, align uint64) uint64 {
		offset := elffile.AlignUp(size, min(max(align, 1), elffile.PageSize))
		parts = append(parts, make([]byte, offset-size), data)
		size = offset + uint64(len(data))
		return offset
	}

	header.Shstrndx = uint16(s.numbers[s.file.Header.Shstrndx])
	s.nameSections(&s.sections[header.Shstrndx])
	headers := make([]elf.Section64, len(s.sections))
	for i := 1; i < len(s.sections); i++ {
		section, h := &s.sections[i], s.sections[i].Section64
		h.Link = s.renumber(h.Link)
		if section.Is(elf.SHT_RELA) || section.IsStaticRelocations() || section.Has(elf.SHF_INFO_LINK) {
			h.Info = s.renumber(h.Info)
		}
		if !section.Has(elf.SHF_ALLOC) || len(section.Data) > 0 && s.inLoaded(section) == nil {
			h.Off = add(section.Data, h.Addralign)
			if section.Data != nil {
				h.Size = uint64(len(section.Data))
			}
		} else if section.Size == 0 {
			h.Off = min(h.Off, uint64(len(s.loaded)))
		}
		headers[i] = h
	}
	header.Shoff, header.Shnum = add(flat.Bytes(headers), 8), uint16(len(headers))
	return parts
}

// nameSections makes a table of section names that lacks those of the dropped ones.
func (s *stripper) nameSections(table *elffile.Section) {
	names := []byte{0}
	// Some tools keep the names of symbols in the same table, and those must keep their offsets.
	if symbols := s.file.Symbols.Section; symbols != nil && !s.Symbols && int(symbols.Link) == table.Index {
		names = slices.Clone(table.Data)
	}
	for i := 1; i < len(s.sections); i++ {
		s.sections[i].Section64.Name = uint32(len(names))
		names = append(append(names, s.sections[i].Name...), 0)
	}
	table.Data = names
}
