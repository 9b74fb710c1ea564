package dwarf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/internal/paths"
)

// splitID returns the number that pairs a skeleton with its split unit.
func (m *member) splitID() uint64 { return cmp.Or(m.id, m.root.number(atGNUDwoID)) }

// newSplitID returns an ID for a unit that changes, so that no debugger pairs it with the old .dwo file or another layout's package.
func (u *updater) newSplitID(m *member) uint64 {
	return xxh3.HashSeed(wire.AppendFixed(wire.AppendFixed(nil, 8, m.splitID()), 8, m.offset), u.layoutID())
}

func (e *editor) setSplitID(root *entry, id uint64) {
	if e.idAt != 0 {
		wire.PutFixed(e.out[e.idAt:][:8], id)
	} else if a := root.find(atGNUDwoID); a != nil {
		a.set(id)
	}
}

// findSplit loads the split unit that a skeleton stands for, from the package if there is one.
func (g *group) findSplit(m *member) error {
	switch p, err := g.inPackage(); {
	case err != nil:
		return err
	case p != nil:
		i, ok := p.byID[m.splitID()]
		if !ok {
			return fmt.Errorf("no other half in %s, which may be from another build", p.path)
		}
		g.split = &splitEdit{dwo: p.units[i], position: i}
		return nil
	}
	name, path := g.text(m, atDwoName, atGNUDwoName), g.splitPath(m)
	source := path
	if spare := filepath.Join(g.spare, filepath.Base(name)); g.spare != "" && !exists(path) && exists(spare) {
		source = spare
	}
	file, dwo, err := readSplitFile(source)
	if err != nil {
		return fmt.Errorf("its other half in a file that can't be read: %w", err)
	}
	if dwo.id != m.splitID() {
		return fmt.Errorf("no other half in %s, which may be from another build", path)
	}
	ending := splitEnding(paths.Folder(path), g.output)
	rename := func(name string) string { return paths.Suffixed(strings.TrimSuffix(name, ".dwo"), ending) }
	file.path = rename(path)
	g.split = &splitEdit{dwo: dwo, file: file, name: addition{data: append([]byte(rename(name)), 0)}}
	return nil
}

// splitEdit is the change to a split unit. No other unit uses its lists, so the new ones replace them.
type splitEdit struct {
	dwo splitUnit
	// file is the new .dwo file, and name what the skeleton calls it. Otherwise the unit has a position in the package.
	file     *splitFile
	name     addition
	position int

	editor            *editor
	abbrevs           addition
	ranges, locations lists
	id                uint64
	// Before DWARF 5, a split unit's range lists are in the binary. Its offsets to them count from rangesBase.
	rangesBase uint64
}

func (g *group) updateSplit(m *member, skeleton *editor) error {
	s := g.split
	dwo := &s.dwo
	units, err := readUnits(dwo.parts[splitInfo], unitCompile)
	if err != nil || len(units) != 1 || units[0].encoding != m.encoding {
		return errors.New("another half that does not match it")
	}
	s.id, s.rangesBase = g.newSplitID(m), m.root.number(atGNURangesBase)
	e := &editor{
		group: g, unit: &units[0], scratch: skeleton.scratch, base: skeleton.base, lostBase: true,
		abbrevSection: dwo.parts[splitAbbrev], newAbbrevs: &s.abbrevs, ranges: &s.ranges, locations: &s.locations,
	}
	e.prepareRoot = func(root *entry) { e.setSplitID(root, s.id) }
	s.editor = e
	if m.version < 5 {
		s.ranges = lists{encoding: m.encoding, imageBase: g.moves.imageBase, old: g.ranges.old, bias: s.rangesBase}
		s.locations = lists{encoding: m.encoding, imageBase: g.moves.imageBase, old: dwo.parts[splitLoc], format: gnuSplit, hasExpressions: true}
		return e.run()
	}
	s.ranges = lists{encoding: m.encoding, imageBase: g.moves.imageBase, old: dwo.parts[splitRnglists], format: taggedSplit, isIndexed: true, needsIndex: true}
	s.locations = lists{encoding: m.encoding, imageBase: g.moves.imageBase, old: dwo.parts[splitLoclists], format: taggedSplit, hasExpressions: true}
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

// place adds to the binary what it holds for the split unit: the name of its file, and GNU's range lists.
func (s *splitEdit) place(g *group) error {
	if s.ranges.version < 5 {
		s.ranges.placeIn(&g.updater.ranges)
		s.ranges.base -= s.rangesBase
	}
	if s.file == nil {
		return nil
	}
	names, m := g.strings(), g.members[0]
	s.name.placeIn(&names.str)
	name := m.root.find(atDwoName, atGNUDwoName)
	if name.form == formStrp {
		return nil
	}
	if names.offsets.parts == nil {
		names.offsets.set(slices.Clone(names.offsets.data))
	}
	slot := wire.At(names.offsets.data, m.stringSlot(name))
	slot.Bytes(uint64(m.offsetSize))
	if slot.Err != nil || !name.isIndexedString() {
		return errors.New("no room for the name of its new .dwo file")
	}
	wire.PutFixed(names.offsets.parts[0][slot.Pos-m.offsetSize:slot.Pos], s.name.base)
	return nil
}

func (s *splitEdit) finish() error {
	parts := &s.dwo.parts
	replace := func(kind splitKind, l *lists) {
		l.close()
		l.base, parts[kind] = uint64(len(l.header)), slices.Concat(l.header, l.data)
	}
	if s.ranges.version < 5 {
		replace(splitLoc, &s.locations)
	} else {
		replace(splitRnglists, &s.ranges)
		replace(splitLoclists, &s.locations)
	}
	if s.file != nil {
		// The file's type units go on using the old abbreviations.
		s.abbrevs.base, parts[splitAbbrev] = uint64(len(parts[splitAbbrev])), slices.Concat(parts[splitAbbrev], s.abbrevs.data)
	} else if s.abbrevs.data != nil {
		parts[splitAbbrev] = s.abbrevs.data
	}
	s.dwo.id, parts[splitInfo] = s.id, s.editor.out
	return s.editor.finish()
}

// SplitFile is a file of split DWARF that the output needs.
type SplitFile struct {
	// Path is beside the .dwo file that it is made from, or "" for the output's package.
	Path  string
	Write func(io.Writer) error
}

// splitFiles returns the new .dwo files, or the new package if the input has one.
func (u *updater) splitFiles(changed []*group) (list []SplitFile, err error) {
	p, err := u.inPackage()
	written := map[string]bool{}
	for _, g := range changed {
		switch s := g.split; {
		case s == nil:
		case s.file == nil:
			p.units[s.position] = s.dwo
		case written[s.file.path]:
			return nil, fmt.Errorf("several units would need %s", s.file.path)
		default:
			written[s.file.path] = true
			list = append(list, SplitFile{s.file.path, func(out io.Writer) error { return s.file.write(out, u.machine, &s.dwo) }})
		}
	}
	if p != nil {
		list = append(list, SplitFile{Write: func(out io.Writer) error { return p.write(out, u.machine) }})
	}
	return list, err
}
