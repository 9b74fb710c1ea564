package dwarf

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/elffile"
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
}

// readSplitSections returns the split sections of a file. GCC gives each type unit one of its own, so those of one name are joined.
func readSplitSections(path string) (map[string][]byte, error) {
	mapping, err := files.Map(path)
	if err != nil {
		return nil, err
	}
	defer mapping.Close()
	file, err := elf.NewFile(elffile.Mended(mapping.Data))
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
			sections[s.Name] = data
			if before != nil {
				sections[s.Name] = append(before, data...)
			}
		}
	}
	return sections, nil
}

// splitFile is what a .dwo file holds besides its compilation unit.
type splitFile struct {
	path string
	// types holds the type units, for splitInfo and splitTypes.
	types   [splitAbbrev][]byte
	strings []byte
}

func readSplitFile(path string) (*splitFile, splitUnit, error) {
	sections, err := readSplitSections(path)
	if err != nil {
		return nil, splitUnit{}, err
	}
	file, dwo, err := parseSplitFile(sections)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return file, dwo, err
}

func parseSplitFile(sections map[string][]byte) (file *splitFile, dwo splitUnit, err error) {
	file = &splitFile{strings: sections[splitStrings]}
	file.types[splitTypes] = sections[splitTypes.name()]
	for kind := splitAbbrev; kind < splitKinds; kind++ {
		dwo.parts[kind] = sections[kind.name()]
	}
	units, err := readUnits(sections[splitInfo.name()], unitCompile)
	for _, u := range units {
		if u.isType() {
			file.types[splitInfo] = append(file.types[splitInfo], u.data...)
			continue
		}
		if dwo.parts[splitInfo] != nil {
			return nil, dwo, errors.New("holds several compilation units")
		}
		root, err := u.readRoot(dwo.parts[splitAbbrev])
		if err != nil {
			return nil, dwo, fmt.Errorf("the unit at %#x has %w", u.offset, err)
		}
		dwo.id, dwo.parts[splitInfo] = (&source{unit: &u, root: root}).splitID(), u.data
	}
	return file, dwo, err
}

func (f *splitFile) write(out io.Writer, machine elf.Machine, dwo *splitUnit) error {
	var object splitObject
	for kind, part := range dwo.parts {
		if splitKind(kind) < splitAbbrev {
			part = slices.Concat(f.types[kind], part)
		}
		object.add(splitKind(kind).name(), part)
	}
	object.add(splitStrings, f.strings)
	return object.write(out, machine)
}

// splitObject is the ELF form of a .dwo or .dwp file.
type splitObject struct {
	sections []elffile.PlainSection
	names    []byte
}

// add adds a section, unless it is empty.
func (o *splitObject) add(name string, parts ...[]byte) {
	if len(parts) > 0 && len(parts[0]) > 0 {
		header := elf.Section64{Name: uint32(1 + len(o.names)), Type: uint32(elf.SHT_PROGBITS), Addralign: 1}
		o.sections, o.names = append(o.sections, elffile.PlainSection{Section64: header, Parts: parts}), append(append(o.names, name...), 0)
	}
}

func (o *splitObject) write(out io.Writer, machine elf.Machine) error {
	o.add(".shstrtab", []byte{0})
	names := &o.sections[len(o.sections)-1]
	names.Type, names.Parts = uint32(elf.SHT_STRTAB), append(names.Parts, o.names)
	file := elffile.Plain{Sections: slices.Insert(o.sections, 0, elffile.PlainSection{}), Header: elf.Header64{
		Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_REL), Machine: uint16(machine), Version: uint32(elf.EV_CURRENT),
		Ehsize: elffile.HeaderSize, Shentsize: elffile.SectionSize, Shstrndx: uint16(len(o.sections)),
	}}
	return file.Write(out)
}
