package elffile

import "strings"

// IsPLT reports whether the section holds the linker's stubs, each of which jumps through a GOT slot.
func (s *Section) IsPLT() bool { return s.Name == ".iplt" || strings.HasPrefix(s.Name, ".plt") }
