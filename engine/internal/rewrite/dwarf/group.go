package dwarf

import (
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// member is a unit in a group, with its root entry. Type units hold no addresses, and are in no group.
type member struct {
	*unit
	root entry
}

// tables identifies a unit's tables of addresses and lists, by their offsets. Units with equal ones form a group.
type tables struct {
	encoding
	addresses, ranges, locations uint64
}

func (m *member) tables() tables {
	return tables{m.encoding, m.root.number(atAddrBase, atGNUAddrBase), m.root.number(atRnglistsBase), m.root.number(atLoclistsBase)}
}

// isSkeleton reports whether the unit only stands for one in a .dwo or .dwp file.
func (m *member) isSkeleton() bool { return m.root.find(atDwoName, atGNUDwoName) != nil }

// group is one worker's job: the units that share tables, and so must be edited together. Most groups have
// one unit, but LLVM's link-time optimization makes larger ones. The edits are kept only if something has moved.
type group struct {
	*updater
	members []*member
	changed bool

	addresses                            addressTable
	ranges, locations                    lists
	newAddresses, newLines, abbrevTables addition
	editors                              []*editor
	split                                *splitEdit
}

// run edits the group's units, and collects what must be appended to other sections.
func (g *group) run(s *scratch) error {
	first := g.members[0]
	if err := g.openTables(first); err != nil {
		return g.inUnit(first, err)
	}
	// What the group adds grows in the worker's buffers. It is copied out at the end, so that no spare capacity is kept.
	additions := [...]*addition{&g.ranges.addition, &g.locations.addition, &g.newLines}
	for i, a := range additions {
		a.data = s.buffers[i][:0]
	}
	for _, m := range g.members {
		if err := g.update(m, s); err != nil {
			return g.inUnit(m, err)
		}
	}
	if !g.changed {
		*g = group{}
		return nil
	}
	for i, a := range additions {
		s.buffers[i], a.data = a.data, slices.Clone(a.data)
	}
	g.ranges.close()
	g.locations.close()
	if first.root.find(atAddrBase, atGNUAddrBase) != nil {
		g.newAddresses = g.addresses.encode(first.encoding)
	}
	g.addresses = addressTable{}
	return nil
}

// openTables finds the old tables of addresses and lists that the units share.
func (g *group) openTables(m *member) (err error) {
	g.ranges, g.locations = lists{encoding: m.encoding, imageBase: g.moves.imageBase}, lists{encoding: m.encoding, imageBase: g.moves.imageBase, hasExpressions: true}
	ranges, locations := g.listSections(m.encoding)
	g.ranges.old, g.locations.old = ranges.data, locations.data
	if m.version == 5 {
		g.ranges.format, g.locations.format = tagged, tagged
	}
	if base := m.root.find(atRnglistsBase); base != nil && m.version == 5 {
		err = g.ranges.useTable(base.value)
	}
	if base := m.root.find(atLoclistsBase); base != nil && m.version == 5 && err == nil {
		err = g.locations.useTable(base.value)
	}
	base := m.root.find(atAddrBase, atGNUAddrBase)
	if base == nil || err != nil {
		return err
	}
	r := tableAt(g.addr.data, base.value, m.encoding, addressHeaderRest)
	version := r.Fixed(2)
	r.Bytes(addressHeaderRest - 2)
	if m.version != 5 || version != 5 || r.Err != nil {
		// GNU's tables have no header, and Go writes one header for all of its tables.
		// So take the table to end where the next one starts.
		r = wire.At(g.addr.data, base.value)
		if i, _ := slices.BinarySearch(g.addressBases, base.value+1); i < len(g.addressBases) && r.Err == nil {
			r.Data = r.Data[:min(g.addressBases[i], uint64(len(r.Data)))]
		}
	}
	g.addresses.old = r.Rest()
	return readError(&r)
}

// baseAddress returns what a unit's lists count from, if it says so.
func (g *group) baseAddress(m *member) (base uint64, ok bool, err error) {
	low := m.root.find(atLowPC)
	if low == nil || !low.isAddress() {
		return 0, false, nil
	}
	base, err = g.addresses.of(low)
	return base, true, err
}

// mayHoldMovedCode judges a unit by its root entry alone.
func (g *group) mayHoldMovedCode(m *member, base uint64, s *scratch) (bool, error) {
	if ranges := m.root.find(atRanges); ranges != nil {
		items, _, err := g.ranges.read(s.items[:0], ranges, base, &g.addresses)
		return slices.ContainsFunc(items, func(it oldItem) bool { return s.hasMovedCode(it.code) }), err
	}
	if low, high := m.root.find(atLowPC), m.root.find(atHighPC); low != nil && high != nil && low.isAddress() {
		start, end, err := g.addresses.bounds(low, high)
		return s.hasMovedCode(liveRange(s.imageBase, start, end)), err
	}
	return m.root.tag == tagCompileUnit && !m.isSkeleton(), nil
}

// update edits one unit, with its split unit and its line table, unless nothing in it can have moved.
func (g *group) update(m *member, s *scratch) error {
	base, hasBase, err := g.baseAddress(m)
	if err != nil {
		return err
	}
	movedCode, err := g.mayHoldMovedCode(m, base, s)
	if err != nil {
		return err
	}
	lines := m.root.find(atStmtList)
	if lines != nil && lines.width < 4 {
		lines = nil
	}
	// When lld folds identical functions, it removes the duplicate from its unit's ranges.
	// It keeps the duplicate's lines, so that breakpoints work, and those must follow the code too.
	movedCode = movedCode || lines != nil && mayStartInMovedCode(g.line.data, lines.value, &s.translator)
	needed := movedCode || len(s.data) > 0 && (!m.isSkeleton() || len(g.addresses.old) > 0)
	if m.isSkeleton() && g.needs != nil {
		g.needs(g.splitPath(m))
	}
	if !needed {
		return nil
	}
	if m.isSkeleton() {
		if err := g.findSplit(m); err != nil {
			return err
		}
	}
	if len(g.editors) == 0 {
		g.addresses.startEditing()
		g.ranges.startEditing()
		g.locations.startEditing()
	}

	e := &editor{
		group: g, unit: m.unit, scratch: s, base: base, hasBase: hasBase,
		abbrevSection: g.abbrev.data, newAbbrevs: &g.abbrevTables, ranges: &g.ranges, locations: &g.locations,
	}
	if !movedCode {
		lines = nil
	}
	e.prepareRoot = func(root *entry) { g.redirectRoot(root, lines != nil, e) }
	g.editors, s.scopes = append(g.editors, e), s.scopes[:0]
	if err := e.run(); err != nil {
		return err
	}
	if m.isSkeleton() {
		if err := g.updateSplit(m, e); err != nil {
			return err
		}
	}
	if lines != nil {
		var changed bool
		g.newLines.data, changed, err = s.lines.rewrite(g.newLines.data, g.line.data, lines.value, &s.translator, s.scopes)
		g.changed = g.changed || changed
	}
	return err
}

// redirectRoot points a unit to its new tables.
func (g *group) redirectRoot(root *entry, newLines bool, e *editor) {
	for i := range root.attributes {
		switch a := &root.attributes[i]; {
		case a.width < 4:
		case a.name == atStmtList && newLines:
			a.setOffset(len(g.newLines.data), &g.newLines.base)
		case (a.name == atDwoName || a.name == atGNUDwoName) && a.form == formStrp && g.split.file != nil:
			a.setOffset(0, &g.split.name.base)
		case a.name == atAddrBase || a.name == atGNUAddrBase:
			a.setOffset(0, &g.newAddresses.base)
		case a.name == atRnglistsBase && g.ranges.isIndexed:
			a.setOffset(0, &g.ranges.table)
		case a.name == atLoclistsBase && g.locations.isIndexed:
			a.setOffset(0, &g.locations.table)
		}
	}
	if g.split != nil {
		e.setSplitID(root, g.newSplitID(g.members[0]))
	}
}

// place appends the group's additions to the sections.
func (g *group) place() error {
	ranges, locations := g.listSections(g.ranges.encoding)
	g.ranges.placeIn(ranges)
	g.locations.placeIn(locations)
	g.newAddresses.placeIn(&g.addr)
	g.newLines.placeIn(&g.line)
	g.abbrevTables.placeIn(&g.abbrev)
	if g.split == nil {
		return nil
	}
	if err := g.split.place(g); err != nil {
		return g.inUnit(g.members[0], err)
	}
	return nil
}

func (g *group) finish() (err error) {
	for _, e := range g.editors {
		err = errors.Join(err, e.finish())
	}
	if g.split != nil && err == nil {
		err = g.split.finish()
	}
	if err != nil {
		return g.inUnit(g.members[0], err)
	}
	return nil
}

// inUnit names the unit that an error is about.
func (u *updater) inUnit(m *member, err error) error {
	if name := u.text(m, atName, atDwoName, atGNUDwoName); name != "" {
		return fmt.Errorf("the unit %.200q has %w", name, err)
	}
	return fmt.Errorf("the unit at %#x has %w", m.offset, err)
}

// text returns a string of the root entry, or "".
func (u *updater) text(m *member, names ...uint16) string {
	a := m.root.find(names...)
	if a == nil {
		return ""
	}
	var r wire.Reader
	switch names := u.strings(); {
	case a.form == formString:
		r = wire.Reader{Data: a.raw}
	case a.form == formLineStrp:
		r = wire.At(names.lineStr.data, a.value)
	case a.form == formStrp:
		r = wire.At(names.str.data, a.value)
	case a.isIndexedString():
		slot := wire.At(names.offsets.data, m.stringSlot(a))
		r = wire.At(names.str.data, slot.Fixed(m.offsetSize))
	}
	return string(r.CString())
}

// stringSlot returns the offset in .debug_str_offsets that an attribute of the root names.
func (m *member) stringSlot(a *attribute) uint64 {
	return m.root.number(atStrOffsetsBase) + a.value*uint64(m.offsetSize)
}
