package debuginfo

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/flat"
)

// Package is the content of a .dwp file. See DWARF 5, section 7.3.5.
type Package struct {
	path    string
	units   []splitUnit
	strings []byte
	// byID finds the compilation units.
	byID map[uint64]int
}

// gnuIndexVersion is the version of the index for DWARF 4.
const gnuIndexVersion = 2

// readPackage returns nil for an empty path.
func readPackage(path string) (*Package, error) {
	if path == "" {
		return nil, nil
	}
	sections, err := readSplitSections(path)
	if err != nil {
		return nil, fmt.Errorf("its other half in a file that can't be read: %w", err)
	}
	p := &Package{path: path, strings: sections[splitStrings], byID: map[uint64]int{}}
	for _, name := range []string{unitIndex, typeIndex} {
		if err := p.readIndex(sections, name); err != nil {
			return nil, fmt.Errorf("its other half in %s, whose %w", path, inSection(name, err))
		}
	}
	return p, nil
}

func (p *Package) readIndex(sections map[string][]byte, name string) error {
	r := reader{data: sections[name]}
	if !r.more() {
		return nil
	}
	version, columns, count, slots := r.fixed(4), r.fixed(4), r.fixed(4), r.fixed(4)
	if version != gnuIndexVersion && version != 5 || columns > uint64(splitKinds) {
		return fmt.Errorf("version %d, with %d columns", version, columns)
	}
	ids, rows, header := reader{data: r.bytes(8 * slots)}, reader{data: r.bytes(4 * slots)}, r.bytes(4*columns)
	offsets, sizes := r.bytes(4*columns*count), r.bytes(4*columns*count)
	for !r.bad && ids.more() {
		id, row := ids.fixed(8), rows.fixed(4)
		if row == 0 {
			continue
		}
		s := splitUnit{id: id, isType: name == typeIndex, isGNU: version == gnuIndexVersion}
		offset, size := readerAt(offsets, 4*columns*(row-1)), readerAt(sizes, 4*columns*(row-1))
		for column := (reader{data: header}); column.more(); {
			number, kind := column.fixed(4), splitInfo
			for kind < splitKinds && kind.column(s.isGNU) != number {
				kind++
			}
			if kind == splitKinds || number == 0 {
				return fmt.Errorf("the column %d", number)
			}
			part := readerAt(sections[kind.name()], offset.fixed(4))
			if s.parts[kind] = part.bytes(size.fixed(4)); part.bad || offset.bad {
				return errCutShort
			}
		}
		if !s.isType {
			p.byID[id] = len(p.units)
		}
		p.units = append(p.units, s)
	}
	return r.err()
}

// packer lays out the sections of a package.
type packer struct {
	sections [splitKinds]section
	// placed finds the parts that several units share, by their first byte.
	placed  map[*byte]uint64
	strings []byte
	offsets map[string]uint64
}

// place returns the offset of a unit's part in its section.
func (k *packer) place(s *splitUnit, kind splitKind) uint64 {
	part := s.parts[kind]
	if len(part) == 0 {
		return 0
	}
	offset, ok := k.placed[&part[0]]
	if !ok {
		offset = k.sections[kind].size
		if k.placed[&part[0]] = offset; kind == splitStrOffsets && s.strings != nil {
			part = k.mergeStrings(s)
		}
		k.sections[kind].append(part)
	}
	return offset
}

// mergeStrings adds the strings of a .dwo file to the package's, and returns its new table of offsets.
func (k *packer) mergeStrings(s *splitUnit) []byte {
	table, at := slices.Clone(s.parts[splitStrOffsets]), 0
	if !s.isGNU {
		at = lengthSize(s.offsetSize) + 4
	}
	for ; at+s.offsetSize <= len(table); at += s.offsetSize {
		field := table[at:][:s.offsetSize]
		r := readerAt(s.strings, new(reader{data: field}).fixed(len(field)))
		text := r.cString()
		offset, ok := k.offsets[string(text)]
		if !ok {
			offset = uint64(len(k.strings))
			k.offsets[flat.String(text)], k.strings = offset, append(append(k.strings, text...), 0)
		}
		putFixed(field, offset)
	}
	return table
}

// index places the compilation units or the type units, each ID once, and returns their index.
func (k *packer) index(all []splitUnit, types bool) []byte {
	seen := map[uint64]bool{}
	var units []*splitUnit
	for i := range all {
		if s := &all[i]; s.isType == types && !seen[s.id] {
			seen[s.id], units = true, append(units, s)
		}
	}
	if len(units) == 0 {
		return nil
	}
	var columns, offsets, sizes []uint32
	var kinds []splitKind
	for kind := range splitKinds {
		column := kind.column(units[0].isGNU)
		if column != 0 && slices.ContainsFunc(units, func(s *splitUnit) bool { return len(s.parts[kind]) > 0 }) {
			kinds, columns = append(kinds, kind), append(columns, uint32(column))
		}
	}
	slots := uint64(1) << bits.Len(uint(3*len(units)/2))
	ids, rows := make([]uint64, slots), make([]uint32, slots)
	for i, s := range units {
		slot := s.id % slots
		for rows[slot] != 0 {
			slot = (slot + (s.id>>32 | 1)) % slots
		}
		ids[slot], rows[slot] = s.id, uint32(i+1)
		for _, kind := range kinds {
			offsets, sizes = append(offsets, uint32(k.place(s, kind))), append(sizes, uint32(len(s.parts[kind])))
		}
	}
	header := []uint32{5, uint32(len(kinds)), uint32(len(units)), uint32(slots)}
	if units[0].isGNU {
		header[0] = gnuIndexVersion
	}
	return slices.Concat(flat.Bytes(header), flat.Bytes(ids), flat.Bytes(slices.Concat(rows, columns, offsets, sizes)))
}

// Write writes the package as an ELF file.
func (p *Package) Write(out io.Writer) error {
	k := packer{placed: map[*byte]uint64{}, strings: p.strings, offsets: map[string]uint64{}}
	units, types := k.index(p.units, false), k.index(p.units, true)

	file := elffile.Plain{Sections: make([]elffile.PlainSection, 1), Header: elf.Header64{
		Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_REL), Machine: uint16(elf.EM_X86_64), Version: uint32(elf.EV_CURRENT), Ehsize: elffile.HeaderSize, Shentsize: elffile.SectionSize,
	}}
	names := []byte{0}
	add := func(name string, kind elf.SectionType, parts ...[]byte) {
		if len(parts) > 0 && len(parts[0]) > 0 {
			header := elf.Section64{Name: uint32(len(names)), Type: uint32(kind), Addralign: 1}
			file.Sections, names = append(file.Sections, elffile.PlainSection{Section64: header, Parts: parts}), append(append(names, name...), 0)
		}
	}
	for kind := range splitKinds {
		if max(k.sections[kind].size, uint64(len(k.strings))) > math.MaxUint32 {
			return errors.New("would have a section of more than 4 GiB; optimize with --strip-debug")
		}
		add(kind.name(), elf.SHT_PROGBITS, k.sections[kind].parts...)
	}
	add(splitStrings, elf.SHT_PROGBITS, k.strings)
	add(unitIndex, elf.SHT_PROGBITS, units)
	add(typeIndex, elf.SHT_PROGBITS, types)
	file.Header.Shstrndx = uint16(len(file.Sections))
	add(".shstrtab", elf.SHT_STRTAB, names)
	file.Sections[file.Header.Shstrndx].Parts[0] = names
	return file.Write(out)
}
