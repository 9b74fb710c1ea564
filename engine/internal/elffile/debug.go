package elffile

import (
	"bytes"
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
func (f *File) HasDWARF() bool {
	return f.Section(".debug_info") != nil || f.Section(".zdebug_info") != nil
}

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

// SharedLinkStart reports whether the section names the file to which dwz has moved what several programs share,
// in GNU's way or in that of DWARF 5. start is the offset of that file's path, which a zero byte ends.
func (s *Section) SharedLinkStart() (start int, isLink bool) {
	const versionAndFlagSize = 3
	if s.Name == ".debug_sup" {
		return versionAndFlagSize, len(s.Data) > versionAndFlagSize
	}
	return 0, s.Name == AltLinkSection
}
