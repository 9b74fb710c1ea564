package sourcelines

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/internal/paths"
)

// These are the attributes of GNU's split DWARF 4.
const (
	attrGNUDwoName dwarf.Attr = 0x2130 + iota
	attrGNUDwoID
	attrGNURangesBase
	attrGNUAddrBase
)

const unitIndex = ".debug_cu_index"

var errOtherBuild = errors.New("lacks the unit's other half, and may be from another build")

func isSkeleton(root *dwarf.Entry) bool {
	return root.Tag == dwarf.TagSkeletonUnit || root.AttrField(attrGNUDwoName) != nil
}

// splitID returns the number that pairs a skeleton with its split unit. In DWARF 5, it ends the unit's header.
func (p *part) splitID(root *dwarf.Entry) uint64 {
	if root.AttrField(attrGNUDwoID) != nil {
		return number(root, attrGNUDwoID)
	}
	header := wire.At(p.sections[".debug_info"], uint64(root.Offset)-8)
	return header.U64()
}

// splitFile is a .dwo file or a package.
type splitFile struct {
	path     string
	sections sections
	// units has the sections of each unit of a package by its ID. It is nil for a .dwo file.
	units map[uint64]sections
}

func (r *reader) readSplitFile(path string) (*splitFile, error) {
	f := &splitFile{path: path}
	// A program may have thousands of .dwo files, so none stays mapped.
	return f, r.job.Borrow(path, func([]byte) bool { return false }, func(data []byte) (err error) {
		if f.sections, err = readSections(data, ".dwo"); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if f.sections[unitIndex] != nil {
			f.units = divide(f.sections)
		}
		return nil
	})
}

// divide cuts a package's sections into those of its units (DWARF 5, section 7.3.5). It leaves out a unit whose row is damaged.
func divide(whole sections) map[uint64]sections {
	r := wire.Reader{Data: whole[unitIndex]}
	version, columns, count, slots := r.Fixed(4), r.Fixed(4), r.Fixed(4), r.Fixed(4)
	units, names := map[uint64]sections{}, map[uint64]string{1: ".debug_info", 3: ".debug_abbrev", 6: ".debug_str_offsets"}
	if version == 5 {
		names[8] = ".debug_rnglists"
	}
	const maxColumns = 8
	if columns > maxColumns {
		return units
	}
	ids, rows, header := wire.Reader{Data: r.Bytes(8 * slots)}, wire.Reader{Data: r.Bytes(4 * slots)}, r.Bytes(4*columns)
	offsets, sizes := r.Bytes(4*columns*count), r.Bytes(4*columns*count)
	for r.Err == nil && ids.More() {
		id, row := ids.U64(), rows.Fixed(4)
		unit, isSound := sections{".debug_str": whole[".debug_str"]}, row > 0
		offset, size := wire.At(offsets, 4*columns*(row-1)), wire.At(sizes, 4*columns*(row-1))
		for column := (wire.Reader{Data: header}); isSound && column.More(); {
			name, start, length := names[column.Fixed(4)], offset.Fixed(4), size.Fixed(4)
			if name != "" {
				content := wire.At(whole[name], start)
				unit[name], isSound = content.Bytes(length), cmp.Or(content.Err, offset.Err) == nil
			}
		}
		if isSound {
			units[id] = unit
		}
	}
	return units
}

// findSplitFile returns the binary's package, or else the skeleton's .dwo file.
func (r *reader) findSplitFile(skeleton *dwarf.Entry) (_ *splitFile, err error) {
	if path := r.binary.Package; path != "" {
		if r.inPackage == nil {
			r.inPackage, err = r.readSplitFile(path)
		}
		return r.inPackage, err
	}
	name := cmp.Or(r.main.rootText(skeleton, dwarf.AttrDwoName), r.main.rootText(skeleton, attrGNUDwoName))
	folder := paths.Folder(r.binary.Path)
	places := []string{name, paths.Join(folder, name), paths.Join(folder, filepath.Base(name))}
	if !filepath.IsAbs(name) {
		places[0] = paths.Join(r.main.rootText(skeleton, dwarf.AttrCompDir), name)
	}
	found := slices.IndexFunc(places, func(path string) bool { _, err := os.Stat(path); return err == nil })
	return r.readSplitFile(places[max(found, 0)])
}

// splitUnit returns the unit that a skeleton stands for.
func (r *reader) splitUnit(skeleton *dwarf.Entry) (unit, error) {
	file, err := r.findSplitFile(skeleton)
	if err != nil {
		return unit{}, err
	}
	id, own := r.main.splitID(skeleton), file.sections
	if file.units != nil {
		own = file.units[id]
	}
	if len(own[".debug_info"]) == 0 {
		return unit{}, fmt.Errorf("%s: %w", file.path, errOtherBuild)
	}
	p, err := newPart(r.withTablesOf(skeleton, own))
	if err != nil {
		return unit{}, fmt.Errorf("%s: %w", file.path, err)
	}
	for entries := p.data.Reader(); ; entries.SkipChildren() {
		// Another build's unit may not even be readable with this skeleton's tables.
		root, _ := entries.Next()
		if root == nil {
			return unit{}, fmt.Errorf("%s: %w", file.path, errOtherBuild)
		}
		if root.Tag == dwarf.TagCompileUnit && p.splitID(root) == id {
			return unit{part: p, root: root, skeleton: skeleton}, nil
		}
	}
}

// withTablesOf adds to a split unit's sections the tables that the binary holds for it. A split unit
// does not say where its tables' entries start, so each table is cut to start with them.
func (r *reader) withTablesOf(skeleton *dwarf.Entry, own sections) sections {
	from := func(data []byte, offset uint64) []byte { return data[min(offset, uint64(len(data))):] }
	all := maps.Clone(own)
	all[".debug_addr"] = from(r.main.sections[".debug_addr"], cmp.Or(number(skeleton, dwarf.AttrAddrBase), number(skeleton, attrGNUAddrBase)))
	if skeleton.Tag != dwarf.TagSkeletonUnit {
		all[".debug_ranges"] = from(r.main.sections[".debug_ranges"], number(skeleton, attrGNURangesBase))
		return all
	}
	for name, afterLength := range map[string]uint64{".debug_str_offsets": 4, ".debug_rnglists": 8} {
		table := wire.Reader{Data: own[name]}
		if table.U32() == dwarf64Mark {
			table.U64()
		}
		all[name] = from(own[name], uint64(table.Pos)+afterLength)
	}
	return all
}

// ranges returns the virtual addresses of an entry's code.
func (u unit) ranges(entry *dwarf.Entry) ([][2]uint64, error) {
	list := entry.AttrField(dwarf.AttrRanges)
	if u.skeleton == nil || list == nil {
		return u.data.Ranges(entry)
	}
	// A split unit's lists count from its skeleton's address. debug/dwarf takes that from the entry itself if it is a root.
	base := dwarf.Field{Attr: dwarf.AttrLowpc, Val: u.skeleton.Val(dwarf.AttrLowpc), Class: dwarf.ClassAddress}
	return u.data.Ranges(&dwarf.Entry{Offset: entry.Offset, Tag: dwarf.TagCompileUnit, Field: []dwarf.Field{base, *list}})
}
