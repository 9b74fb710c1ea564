package elfwrite

import (
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/rewrite/link"
)

// Section is a section of the output.
type Section struct {
	elf.Section64
	Name string
	// Parts is the content, in pieces that are written one after the other. It is nil for an unchanged section of the input.
	Parts [][]byte
	// Runs take the place of Parts in a section that is made as it is written.
	Runs []link.Run
	// Follow, if set, says where the new content of a moved section has the input's byte at an offset.
	Follow func(offset uint64) uint64

	base vaddr.Base
	// input is nil for a new section.
	input *elffile.Section
	// replaces is the section of the input whose sh_link a new one takes over, or nil.
	replaces *elffile.Section
	// A dropped section is in no file. A stripped one is in the debug file, if there is one.
	dropped, stripped bool
	// nudged says that the section has made way for program headers within its segment.
	nudged bool
	// number is the position in the output's section table.
	number int
}

// Start returns the first address of a loaded section.
func (s *Section) Start() vaddr.Out { return vaddr.Out(s.Addr - uint64(s.base)) }

// Set replaces the content of a section that is not loaded, or has no address yet.
func (s *Section) Set(parts ...[]byte) {
	s.Parts, s.Size = append([][]byte{}, parts...), 0
	for _, part := range parts {
		s.Size += uint64(len(part))
	}
}

// extend adds to the content of a section that is not loaded.
func (s *Section) extend(parts ...[]byte) {
	if s.Parts == nil {
		s.Parts = [][]byte{s.input.Data}
	}
	s.Set(append(s.Parts, parts...)...)
}

func (s *Section) isLoaded() bool { return elf.SectionFlag(s.Flags)&elf.SHF_ALLOC != 0 }

// HasMoved reports whether a section of the input has a new address.
func (s *Section) HasMoved() bool { return s.input != nil && s.Addr != s.input.Addr }

// isEvicted reports whether a section of the input has moved to a new segment.
func (s *Section) isEvicted() bool { return s.HasMoved() && !s.nudged }

// hasBytes reports whether the section takes room in the file, which .bss does not.
func (s *Section) hasBytes() bool {
	return elf.SectionType(s.Type) != elf.SHT_NOBITS && elf.SectionType(s.Type) != elf.SHT_NULL
}
