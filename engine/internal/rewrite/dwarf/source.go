package dwarf

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// source is a unit of the input with the tables that it uses, and what it becomes.
type source struct {
	*unit
	root entry
	// member is the unit itself, or the skeleton of a split unit.
	member *member

	abbrevSection     []byte
	strings           func() *stringSections
	stringBase        uint64
	addresses         oldAddresses
	ranges, locations lists
	// base is the virtual address that the unit's lists count from, unless they set another.
	base    uint64
	hasBase bool

	out newUnit
}

// newUnit is a unit of the output.
type newUnit struct {
	info              table
	ranges, locations listWriter
	offsets           offsetMap
	// names are those of the entries that were added.
	names []addedName
	// repeats holds the offsets of the entries in old bodies that may have a name, by the old offsets of those that they repeat.
	repeats map[uint64]uint64
}

type stringSections struct{ str, lineStr, offsets []byte }

func (s *source) isSplit() bool { return s != &s.member.source }

// member is a unit of the binary itself.
type member struct {
	source
	// code is what the root says that the unit covers.
	code []vaddr.InRange
	// hasMovedCode says that an entry or a line of the unit may describe code that has moved.
	hasMovedCode bool
	// split is set for a skeleton whose split unit must change.
	split *splitEdit

	// inlines are the copies that the unit must describe, in the order of their calls.
	inlines inlinedCopies
	// adopted is the code of callers that had no unit, and copied that of the unit's functions that are inlined.
	adopted, copied []vaddr.InRange
	browser         func() (*browser, error)

	abbrevs      *table
	lines        *lineTable
	newAddresses table
	// splitRanges are the range lists of a split unit before DWARF 5, which are in the binary.
	splitRanges *table
}

// isSkeleton reports whether the unit only stands for one in a .dwo or .dwp file.
func (m *member) isSkeleton() bool { return m.root.find(atDwoName, atGNUDwoName) != nil }

// lineOffset returns where the unit's line table is, if it has one.
func (m *member) lineOffset() (uint64, bool) {
	if a := m.root.find(atStmtList); a != nil && a.width >= 4 {
		return a.value, true
	}
	return 0, false
}

// open reads a unit's root, and finds its tables and its code.
func (u *updater) open(m *member, t *translator) (err error) {
	m.member, m.abbrevSection, m.strings = m, u.abbrev.data, u.strings
	if m.root, err = m.readRoot(m.abbrevSection); err != nil {
		return err
	}
	m.stringBase = m.root.number(atStrOffsetsBase)
	ranges, locations := u.listSections(m.encoding)
	m.ranges, m.locations = lists{encoding: m.encoding, old: ranges.data}, lists{encoding: m.encoding, old: locations.data, hasExpressions: true}
	if m.version == 5 {
		m.ranges.format, m.locations.format = tagged, tagged
		if base := m.root.find(atRnglistsBase); base != nil {
			err = m.ranges.useTable(base.value)
		}
		if base := m.root.find(atLoclistsBase); base != nil && err == nil {
			err = m.locations.useTable(base.value)
		}
	}
	if base := m.root.find(atAddrBase, atGNUAddrBase); base != nil && err == nil {
		r := wire.At(u.addr.data, base.value)
		m.addresses, err = r.Rest(), readError(&r)
	}
	if low := m.root.find(atLowPC); low != nil && low.role == isAddress && err == nil {
		m.base, err = m.addresses.of(low)
		m.hasBase = true
	}
	if err != nil || m.isType() {
		return err
	}
	items, hasCode, err := m.codeOf(&m.root, nil, t.imageBase)
	for _, it := range items {
		if isLive(it.code) {
			m.code = append(m.code, it.code)
		}
	}
	m.hasMovedCode = slices.ContainsFunc(m.code, t.hasMovedCode)
	// When lld folds identical functions, it removes the duplicate from its unit's ranges. It keeps the duplicate's
	// lines, so that breakpoints work, and those must follow the code too.
	if offset, ok := m.lineOffset(); ok && !m.hasMovedCode && (hasCode || m.root.tag != tagPartialUnit) {
		m.hasMovedCode = mayStartInMovedCode(u.line.data, offset, t) || !hasCode && !m.isSkeleton()
	}
	return err
}

// codeOf appends an entry's ranges, and reports whether it has attributes for that.
func (s *source) codeOf(d *entry, items []item, imageBase vaddr.Base) (_ []item, hasCode bool, err error) {
	if ranges := d.find(atRanges); ranges != nil {
		items, err = s.ranges.read(items, ranges, s, imageBase)
		return items, true, err
	}
	low, high := d.find(atLowPC), d.find(atHighPC)
	if low == nil || high == nil || low.role != isAddress {
		return items, false, nil
	}
	start, end, err := s.addresses.bounds(low, high)
	return append(items, item{start: start, end: end, code: liveRange(imageBase, start, end)}), true, err
}

// stringOffset returns where an attribute's text is in the unit's .debug_str, if it is there.
func (s *source) stringOffset(a *attribute) (uint64, bool) {
	if !a.isIndexedString() {
		return a.value, a.form == formStrp
	}
	slot := wire.At(s.strings().offsets, s.stringBase+a.value*uint64(s.offsetSize))
	offset := slot.Fixed(s.offsetSize)
	return offset, slot.Err == nil
}

// text returns the string that an attribute holds or names, or "". The attribute may be nil.
func (s *source) text(a *attribute) string {
	var r wire.Reader
	if a == nil {
		return ""
	} else if offset, ok := s.stringOffset(a); ok {
		r = wire.At(s.strings().str, offset)
	} else if a.form == formLineStrp {
		r = wire.At(s.strings().lineStr, a.value)
	} else if a.form == formString {
		r.Data = a.raw
	}
	return string(r.CString())
}
