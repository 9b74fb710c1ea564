package debuginfo

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/files"
)

// splitKind is a section that a split unit has a part of.
type splitKind int

const (
	splitInfo splitKind = iota
	splitTypes
	splitAbbrev
	splitLine
	splitLoc
	splitLoclists
	splitStrOffsets
	splitMacinfo
	splitMacro
	splitRnglists
	splitKinds
)

func (k splitKind) name() string {
	return ".debug_" + [...]string{"info", "types", "abbrev", "line", "loc", "loclists", "str_offsets", "macinfo", "macro", "rnglists"}[k] + ".dwo"
}

// column returns the kind's number in a package's index, or 0 if that version lacks it.
func (k splitKind) column(isGNU bool) uint64 {
	if isGNU {
		return [...]uint64{1, 2, 3, 4, 5, 0, 6, 7, 8, 0}[k]
	}
	return [...]uint64{1, 0, 3, 4, 0, 5, 6, 0, 7, 8}[k]
}

const splitStrings, unitIndex, typeIndex = ".debug_str.dwo", ".debug_cu_index", ".debug_tu_index"

// splitUnit is a unit of a .dwo or .dwp file.
type splitUnit struct {
	id uint64
	// isGNU tells DWARF 4 from DWARF 5.
	isType, isGNU bool
	parts         [splitKinds][]byte
	// strings and offsetSize are set for a unit of a .dwo file. Those of a package share its strings.
	strings    []byte
	offsetSize int
}

// readSplitSections returns the split sections of a file. GCC gives each type unit one of its own, so those of one name are joined.
func readSplitSections(path string) (map[string][]byte, error) {
	mapping, err := files.Map(path)
	if err != nil {
		return nil, err
	}
	defer mapping.Close()
	file, err := elf.NewFile(bytes.NewReader(mapping.Data))
	if err != nil {
		return nil, fmt.Errorf("%s: is no sound ELF file", path)
	}
	sections := map[string][]byte{splitStrings: nil, unitIndex: nil, typeIndex: nil}
	for kind := range splitKinds {
		sections[kind.name()] = nil
	}
	for _, s := range file.Sections {
		if before, ok := sections[s.Name]; ok {
			data, err := s.Data()
			if err != nil {
				return nil, fmt.Errorf("%s: %s is damaged", path, s.Name)
			}
			if sections[s.Name] = data; before != nil {
				sections[s.Name] = append(before, data...)
			}
		}
	}
	return sections, nil
}

func readSplitFile(path string) ([]splitUnit, error) {
	sections, err := readSplitSections(path)
	if err != nil {
		return nil, err
	}
	units, err := splitUnits(sections)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return units, nil
}

// splitUnits lists the units of a .dwo file, which share all its other sections.
func splitUnits(sections map[string][]byte) (found []splitUnit, err error) {
	shared := splitUnit{strings: sections[splitStrings]}
	for kind := splitAbbrev; kind < splitKinds; kind++ {
		shared.parts[kind] = sections[kind.name()]
	}
	for kind, unitKind := range []byte{splitInfo: unitCompile, splitTypes: unitType} {
		units, err := readUnits(sections[splitKind(kind).name()], unitKind)
		if err != nil {
			return nil, err
		}
		for _, u := range units {
			s := shared
			s.id, s.isType, s.isGNU, s.offsetSize, s.parts[kind] = u.id, u.isType(), u.version < 5, u.offsetSize, u.data
			if u.idAt == 0 {
				root, err := u.readRoot(s.parts[splitAbbrev])
				if err != nil {
					return nil, fmt.Errorf("the unit at %#x has %w", u.offset, err)
				}
				s.id = root.number(atGNUDwoID)
			}
			found = append(found, s)
		}
	}
	// Such units refer to each other by offsets that a package does not keep.
	if len(slices.DeleteFunc(slices.Clone(found), func(s splitUnit) bool { return s.isType })) > 1 {
		return nil, errors.New("holds several compilation units")
	}
	return found, nil
}
