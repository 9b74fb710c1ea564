// Package dwarf makes DWARF follow moved code and data.
package dwarf

import (
	"debug/elf"
	"strings"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// Sections returns the sections that only debuggers read.
func Sections(file *elffile.File) (found []*elffile.Section) {
	for i := range file.Sections {
		s := &file.Sections[i]
		for _, prefix := range []string{".debug", ".zdebug", ".gdb_index", ".stab", ".gnu_debugaltlink"} {
			if strings.HasPrefix(s.Name, prefix) && !s.Has(elf.SHF_ALLOC) {
				found = append(found, s)
			}
		}
	}
	return found
}
