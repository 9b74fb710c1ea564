package dwarf

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"os"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// dwp is the content of a package: a .dwp file, which joins the .dwo files of a program.
// See DWARF 5, section 7.3.5.
type dwp struct {
	path    string
	units   []splitUnit
	strings []byte
	// byID finds the compilation units.
	byID map[uint64]int
}

// gnuIndexVersion is the version of the index for DWARF 4.
const gnuIndexVersion = 2

// readPackage returns nil for an empty path.
func readPackage(path string) (*dwp, error) {
	if path == "" {
		return nil, nil
	}
	// Bazel's package of no files is an empty file.
	if info, err := os.Stat(path); err == nil && info.Size() == 0 {
		return &dwp{path: path}, nil
	}
	sections, err := readSplitSections(path)
	if err != nil {
		return nil, fmt.Errorf("its other half in a file that can't be read: %w", err)
	}
	p := &dwp{path: path, strings: sections[splitStrings], byID: map[uint64]int{}}
	for _, name := range []string{unitIndex, typeIndex} {
		if err := p.readIndex(sections, name); err != nil {
			return nil, fmt.Errorf("its other half in %s, whose %w", path, inSection(name, err))
		}
	}
	return p, nil
}

func (p *dwp) readIndex(sections map[string][]byte, name string) error {
	r := wire.Reader{Data: sections[name]}
	if !r.More() {
		return nil
	}
	version, columns, count, slots := r.Fixed(4), r.Fixed(4), r.Fixed(4), r.Fixed(4)
	if version != gnuIndexVersion && version != 5 || columns > uint64(splitKinds) {
		return fmt.Errorf("version %d, with %d columns", version, columns)
	}
	ids, rows, header := wire.Reader{Data: r.Bytes(8 * slots)}, wire.Reader{Data: r.Bytes(4 * slots)}, r.Bytes(4*columns)
	offsets, sizes := r.Bytes(4*columns*count), r.Bytes(4*columns*count)
	for r.Err == nil && ids.More() {
		id, row := ids.Fixed(8), rows.Fixed(4)
		if row == 0 {
			continue
		}
		s := splitUnit{id: id, isType: name == typeIndex, isGNU: version == gnuIndexVersion}
		offset, size := wire.At(offsets, 4*columns*(row-1)), wire.At(sizes, 4*columns*(row-1))
		for column := (wire.Reader{Data: header}); column.More(); {
			number, kind := column.Fixed(4), splitInfo
			for kind < splitKinds && kind.column(s.isGNU) != number {
				kind++
			}
			if kind == splitKinds || number == 0 {
				return fmt.Errorf("the column %d", number)
			}
			part := wire.At(sections[kind.name()], offset.Fixed(4))
			s.parts[kind] = part.Bytes(size.Fixed(4))
			if part.Err != nil || offset.Err != nil {
				return errCutShort
			}
		}
		if !s.isType {
			p.byID[id] = len(p.units)
		}
		p.units = append(p.units, s)
	}
	return readError(&r)
}

// packer lays out the sections of a package.
type packer struct {
	sections [splitKinds]section
	// placed finds the parts that several units share, by their first byte.
	placed map[*byte]uint64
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
		k.placed[&part[0]] = offset
		k.sections[kind].append(part)
	}
	return offset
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

func (p *dwp) write(out io.Writer, machine elf.Machine) error {
	k := packer{placed: map[*byte]uint64{}}
	units, types := k.index(p.units, false), k.index(p.units, true)
	var object splitObject
	for kind := range splitKinds {
		if k.sections[kind].size > math.MaxUint32 {
			return errors.New("would have a section of more than 4 GiB; optimize with --strip-debug")
		}
		object.add(kind.name(), k.sections[kind].parts...)
	}
	object.add(splitStrings, p.strings)
	object.add(unitIndex, units)
	object.add(typeIndex, types)
	return object.write(out, machine)
}
