package dwarf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// group is one worker's job: the units that share a table of abbreviations, to which each may add.
// Most groups have one unit, but type units, LLVM's link-time optimization and dwz make larger ones.
type group struct {
	members []*member
	abbrevs table
}

// lineTable is a line table of the output.
type lineTable struct {
	table
	oldOffset uint64
	// owner is the group that writes the table anew. Without one it is a copy.
	owner *group
	// names are the strings for files that were added, which go into .debug_line_str or else .debug_str.
	names     table
	inLineStr bool
}

// formGroups groups the units, and gives each its tables of abbreviations and lines.
func (u *updater) formGroups() (groups []*group, err error) {
	type key struct {
		encoding
		offset uint64
	}
	type ownership struct {
		owner  *group
		offset uint64
	}
	byAbbrevs, byOffset, owned := map[key]*group{}, map[uint64]*lineTable{}, map[ownership]*lineTable{}
	for _, m := range u.members {
		g := byAbbrevs[key{m.encoding, m.abbrevOffset}]
		if g == nil {
			g = &group{}
			groups, byAbbrevs[key{m.encoding, m.abbrevOffset}] = append(groups, g), g
		}
		g.members, m.abbrevs = append(g.members, m), &g.abbrevs
		if offset, ok := m.lineOffset(); ok && m.hasMovedCode {
			if m.lines = owned[ownership{g, offset}]; m.lines == nil {
				m.lines = &lineTable{oldOffset: offset, owner: g}
				owned[ownership{g, offset}], byOffset[offset] = m.lines, m.lines
			}
		}
	}
	// Type units and partial units use the line table of another for its names of files.
	for _, m := range u.members {
		offset, ok := m.lineOffset()
		if !ok || m.lines != nil {
			continue
		}
		if byOffset[offset] == nil {
			r := wire.At(u.line.data, offset)
			if readRecord(&r); r.Err != nil {
				return nil, m.named(errCutShort)
			}
			byOffset[offset] = &lineTable{oldOffset: offset, table: table{data: r.Data[offset:r.Pos]}}
		}
		m.lines = byOffset[offset]
	}
	return groups, nil
}

// writeGroup writes the group's units, and the line tables that it owns.
func (u *updater) writeGroup(g *group, w *worker) error {
	if err := w.abbrevTable.read(u.abbrev.data, g.members[0].unit); err != nil {
		return g.members[0].named(err)
	}
	slices.SortStableFunc(g.members, func(a, b *member) int { return cmp.Compare(a.root.number(atStmtList), b.root.number(atStmtList)) })
	var open *lineTable
	for i, m := range g.members {
		var err error
		if open == nil && m.lines != nil && m.lines.owner == g && m.hasMovedCode {
			open, w.scopes = m.lines, w.scopes[:0]
			err = w.lines.read(u.line.data, open.oldOffset, &w.translator)
		}
		if err == nil && open != nil {
			err = w.lines.addCopies(m, open)
		}
		if err == nil {
			err = u.writeMember(m, w)
		}
		if err != nil {
			return m.named(err)
		}
		if open != nil && (i+1 == len(g.members) || g.members[i+1].root.number(atStmtList) != open.oldOffset) {
			w.lines.rewrite(open, &w.translator, w.scopes)
			open = nil
		}
	}
	g.abbrevs.data = w.abbrevTable.encode()
	return nil
}

// writeMember writes a unit with its split unit. References that turn out too narrow are widened in another try.
func (u *updater) writeMember(m *member, w *worker) error {
	var keptAddresses oldAddresses
	if m.isSkeleton() && m.split == nil {
		var err error
		if keptAddresses, err = u.keptAddressesOf(m); err != nil {
			return err
		}
	}
	scopes := len(w.scopes)
	for slack := uint64(0); ; {
		w.scopes = w.scopes[:scopes]
		w.newAddresses.reset(keptAddresses)
		e := &editor{source: &m.source, worker: w, abbrevs: &w.abbrevTable, slack: slack, hasAddressTable: m.root.find(atAddrBase, atGNUAddrBase) != nil}
		if m.lines != nil && len(m.inlines) > 0 {
			e.files = w.lines.files
		}
		e.prepareRoot = e.redirectRoot
		err := e.run()
		if err == nil && m.split != nil {
			err = m.split.write(e)
		}
		if !errors.Is(err, errNoSlack) || slack > maxUnitSize {
			if e.hasAddressTable {
				m.newAddresses.header, m.newAddresses.data = w.newAddresses.encode(m.encoding)
			}
			return err
		}
		slack = max(2*slack, uint64(e.growth())*5/4, 1)
	}
}

// redirectRoot points a unit of the binary to its new tables.
func (e *editor) redirectRoot(root *entry) {
	m, out := e.member, &e.out
	wire.PutFixed(out.info.data[e.abbrevAt:][:e.offsetSize], 0)
	out.info.fixups = append(out.info.fixups, fixup{base: &m.abbrevs.base, at: int32(e.abbrevAt), size: int8(e.offsetSize)})
	if m.split != nil {
		m.split.redirectSkeleton(e, root)
	}
	for i := range root.attributes {
		switch a := &root.attributes[i]; {
		case a.width < 4:
		case a.name == atStmtList && m.lines != nil:
			a.setOffset(0, &m.lines.base)
		case a.name == atAddrBase || a.name == atGNUAddrBase:
			a.setOffset(0, &m.newAddresses.base)
		case a.name == atRnglistsBase:
			a.setOffset(0, &out.ranges.offsetsBase)
		case a.name == atLoclistsBase:
			a.setOffset(0, &out.locations.offsetsBase)
		case a.name == atGNURangesBase && m.splitRanges != nil:
			a.setOffset(0, &m.splitRanges.base)
		}
	}
}

// place puts a unit and its tables in the sections. readelf expects the tables in the order of their units.
func (u *updater) place(m *member, info *section) {
	ranges, locations := u.listSections(m.encoding)
	m.out.info.placeIn(info)
	m.abbrevs.placeIn(&u.abbrev)
	m.newAddresses.placeIn(&u.addr)
	if m.splitRanges != nil {
		m.splitRanges.placeIn(&u.ranges)
	}
	m.out.ranges.placeIn(ranges)
	m.out.locations.placeIn(locations)
	if m.lines != nil {
		m.lines.placeIn(&u.line)
		u.placeStrings(&m.lines.names, m.lines.inLineStr)
	}
	if m.split != nil {
		u.placeStrings(&m.split.name, false)
	}
}

// placeStrings appends to .debug_line_str or to .debug_str.
func (u *updater) placeStrings(t *table, inLineStr bool) {
	switch {
	case len(t.data) == 0:
	case inLineStr:
		u.lineStr.data = u.strings().lineStr
		t.placeIn(&u.lineStr)
	default:
		u.str.data = u.strings().str
		t.placeIn(&u.str)
	}
}

// resolve fills in the fields of a unit that depend on the places of tables and other units.
func (u *updater) resolve(m *member) error {
	err := cmp.Or(m.out.info.resolve(u.newOffset), m.out.locations.resolve(u.newOffset))
	if err == nil && m.split != nil {
		err = m.split.finish()
	}
	return m.named(err)
}

// named says which unit an error is about.
func (m *member) named(err error) error {
	if err == nil {
		return nil
	}
	if name := m.text(m.root.find(atName, atDwoName, atGNUDwoName)); name != "" {
		return fmt.Errorf("the unit %.200q has %w", name, err)
	}
	return fmt.Errorf("the unit at %#x has %w", m.offset, err)
}
