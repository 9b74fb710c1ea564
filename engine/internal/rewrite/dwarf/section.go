package dwarf

import (
	"github.com/postlink/postlink/engine/internal/elffile"
)

// section is a debug section, uncompressed.
type section struct {
	// data is the old content. parts is the new one, or nil while the section is unchanged.
	data  []byte
	parts [][]byte
	size  uint64
}

func (s *section) set(parts ...[]byte) {
	s.parts, s.size = [][]byte{}, 0
	s.append(parts...)
}

func (s *section) append(parts ...[]byte) {
	if s.parts == nil {
		s.set(s.data)
	}
	for _, part := range parts {
		if len(part) > 0 {
			s.parts, s.size = append(s.parts, part), s.size+uint64(len(part))
		}
	}
}

// Sections returns the sections that only debuggers read.
func Sections(file *elffile.File) (found []*elffile.Section) {
	for i := range file.Sections {
		if s := &file.Sections[i]; s.IsDebug() {
			found = append(found, s)
		}
	}
	return found
}
