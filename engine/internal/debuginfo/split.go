package debuginfo

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/xxh3"
)

func (m *member) splitID() uint64 { return cmp.Or(m.id, m.root.number(atGNUDwoID)) }

// newSplitID returns an ID for a unit that changes, so that no debugger pairs it with the old .dwo file or another layout's package.
func (u *updater) newSplitID(m *member) uint64 {
	return xxh3.HashSeed(appendFixed(appendFixed(nil, 8, m.splitID()), 8, m.offset), u.layoutID())
}

func (e *editor) setSplitID(root *entry, id uint64) {
	if e.idAt != 0 {
		putFixed(e.out[e.idAt:][:8], id)
	} else if a := root.find(atGNUDwoID); a != nil {
		a.set(id)
	}
}

// findSplit returns a skeleton's other half, and after it the type units that only its file has.
func (u *updater) findSplit(m *member) ([]splitUnit, error) {
	switch p, err := u.inPackage(); {
	case err != nil:
		return nil, err
	case p != nil:
		if i, ok := p.byID[m.splitID()]; ok {
			return []splitUnit{p.units[i]}, nil
		}
		return nil, fmt.Errorf("no other half in %s, which may be from another build", p.path)
	}
	name := u.text(m, atDwoName, atGNUDwoName)
	paths := []string{filepath.Join(u.text(m, atCompDir), name), filepath.Join(u.folder, name), filepath.Join(u.folder, filepath.Base(name))}
	if filepath.IsAbs(name) {
		paths[0] = name
	}
	path := paths[max(0, slices.IndexFunc(paths, func(path string) bool { _, err := os.Stat(path); return err == nil }))]
	units, err := readSplitFile(path)
	if err != nil {
		return nil, fmt.Errorf("its other half in a file that can't be read: %w", err)
	}
	i := slices.IndexFunc(units, func(s splitUnit) bool { return !s.isType && s.id == m.splitID() })
	if i < 0 {
		return nil, fmt.Errorf("no other half in %s, which may be from another build", path)
	}
	own := units[i]
	return slices.Insert(slices.DeleteFunc(units, func(s splitUnit) bool { return !s.isType }), 0, own), nil
}

// splitEdit is the change to a split unit. Its lists and abbreviations replace the old ones, as it has them to itself.
type splitEdit struct {
	editor            *editor
	abbrevs           addition
	ranges, locations lists
	id                uint64
	// rangesBase is what the offsets of GNU's range lists count from, which are in the binary.
	rangesBase uint64
}

func (g *group) updateSplit(m *member, skeleton *editor) error {
	half := &g.split[0]
	units, err := readUnits(half.parts[splitInfo], unitCompile)
	if err != nil || len(units) != 1 || units[0].encoding != m.encoding {
		return errors.New("another half that does not match it")
	}
	s := &splitEdit{id: g.newSplitID(m), rangesBase: m.root.number(atGNURangesBase)}
	e := &editor{
		group: g, unit: &units[0], scratch: skeleton.scratch, base: skeleton.base, rebased: true,
		abbrevSection: half.parts[splitAbbrev], newAbbrevs: &s.abbrevs, ranges: &s.ranges, locations: &s.locations,
	}
	e.prepareRoot = func(root *entry) { e.setSplitID(root, s.id) }
	s.editor, g.splitEdit = e, s
	if m.version < 5 {
		s.ranges = lists{encoding: m.encoding, old: g.ranges.old, bias: s.rangesBase}
		s.locations = lists{encoding: m.encoding, old: half.parts[splitLoc], format: gnuSplit, hasExpressions: true}
		return e.run()
	}
	s.ranges = lists{encoding: m.encoding, old: half.parts[splitRnglists], format: taggedSplit, isIndexed: true, needsIndex: true}
	s.locations = lists{encoding: m.encoding, old: half.parts[splitLoclists], format: taggedSplit, hasExpressions: true}
	for _, l := range []*lists{&s.ranges, &s.locations} {
		if len(l.old) > 0 {
			if err := l.useTable(uint64(lengthSize(m.offsetSize) + listHeaderRest)); err != nil {
				return err
			}
		}
		l.startEditing()
	}
	return e.run()
}

// place puts GNU's range lists in the binary.
func (s *splitEdit) place(g *group) {
	if s.ranges.version < 5 {
		s.ranges.placeIn(&g.updater.ranges)
		s.ranges.base -= s.rangesBase
	}
}

func (s *splitEdit) finish(g *group) error {
	half := &g.split[0]
	replace := func(kind splitKind, l *lists) {
		l.close()
		l.base, half.parts[kind] = uint64(len(l.header)), slices.Concat(l.header, l.data)
	}
	if s.ranges.version < 5 {
		replace(splitLoc, &s.locations)
	} else {
		replace(splitRnglists, &s.ranges)
		replace(splitLoclists, &s.locations)
	}
	if half.id, half.parts[splitInfo] = s.id, s.editor.out; s.abbrevs.data != nil {
		half.parts[splitAbbrev] = s.abbrevs.data
	}
	return s.editor.finish()
}

// gatherPackage returns all split units, as gdb looks for no .dwo file once it has found a package.
func (u *updater) gatherPackage(groups []*group) (*Package, error) {
	out := &Package{}
	for _, g := range groups {
		out.units = append(out.units, g.split...)
	}
	if len(out.units) == 0 {
		return nil, nil
	}
	if in, _ := u.inPackage(); in != nil {
		out.strings = in.strings
		out.units = append(out.units, slices.DeleteFunc(slices.Clone(in.units), func(s splitUnit) bool { return !s.isType })...)
	}
	if slices.ContainsFunc(out.units, func(s splitUnit) bool { return s.isGNU != out.units[0].isGNU }) {
		return nil, errors.New("it mixes split DWARF 4 and split DWARF 5, which no .dwp file can hold")
	}
	return out, nil
}
