package elffile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"
)

// These sections lead to debug information that is stored elsewhere.
const (
	// DebugLinkSection names a stripped file's debug file.
	DebugLinkSection = ".gnu_debuglink"
	// AltLinkSection names the file to which dwz has moved what several programs share.
	AltLinkSection = ".gnu_debugaltlink"
	// MiniDebugInfoSection holds a compressed ELF file with some of a stripped file's symbols.
	MiniDebugInfoSection = ".gnu_debugdata"
)

// IsDebug reports whether the section is debug information: DWARF, stabs, or what goes with them.
// A name alone does not tell. GHC has a note called .debug-ghc-link-info, and rustc loads .debug_gdb_scripts.
func (s *Section) IsDebug() bool {
	if s.Has(elf.SHF_ALLOC) || s.Is(elf.SHT_NOTE) {
		return false
	}
	return slices.Contains([]string{".debug", ".gdb_index", ".stab", ".stabstr", AltLinkSection}, s.Name) ||
		slices.ContainsFunc([]string{".debug_", ".zdebug_", ".stab."}, func(prefix string) bool { return strings.HasPrefix(s.Name, prefix) })
}

// IsDebugCompanion reports whether the section stands for debug information that was stripped. It fits only this very file.
func (s *Section) IsDebugCompanion() bool {
	return !s.Has(elf.SHF_ALLOC) && (s.Name == DebugLinkSection || s.Name == MiniDebugInfoSection)
}

// HasDWARF reports whether the file has DWARF's units. A stripped one may still have other debug sections, such as .debug_frame.
func (f *File) HasDWARF() bool { return f.units() != nil }

// HasSeparateDWARF reports whether the units are those of a debug file.
func (f *File) HasSeparateDWARF() bool { return f.HasDWARF() && f.units().Separate }

func (f *File) units() *Section { return cmp.Or(f.Section(".debug_info"), f.Section(".zdebug_info")) }

// DebugLink returns the name and the CRC-32 of the file's debug file. The name is empty if there is no sound link.
func (f *File) DebugLink() (name string, crc uint32) {
	s := f.Section(DebugLinkSection)
	if s == nil {
		return "", 0
	}
	text, _, _ := bytes.Cut(s.Data, []byte{0})
	at := AlignUp(len(text)+1, 4)
	if at+4 > len(s.Data) {
		return "", 0
	}
	return string(text), binary.LittleEndian.Uint32(s.Data[at:])
}

// ParseDebugFile is Parse for a separate debug file, in which the loaded sections have headers but need have no bytes.
// The result has no segments, and only its sections and symbols may be used.
func ParseDebugFile(data []byte) (*File, error) {
	f := &File{Data: data}
	for _, step := range []func() error{f.readHeader, f.readSections, f.readTables} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// SharedLink leads to the file into which dwz has moved what several programs share.
type SharedLink struct {
	Section *Section
	// Path is empty if there is no link. Before and After are the section's other bytes.
	Path          string
	Before, After []byte
}

// SharedLink reads the link that GNU defined, or that of DWARF 5.
func (f *File) SharedLink() SharedLink {
	s, start := f.Section(AltLinkSection), 0
	if s == nil {
		const versionAndFlagSize = 3
		s, start = f.Section(".debug_sup"), versionAndFlagSize
	}
	if s == nil || len(s.Data) < start || s.Has(elf.SHF_COMPRESSED) {
		return SharedLink{}
	}
	path := cString(s.Data, uint32(start))
	return SharedLink{s, path, s.Data[:start], s.Data[start+len(path):]}
}
