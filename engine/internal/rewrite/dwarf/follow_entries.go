package dwarf

import (
	"errors"
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// followAttribute updates one attribute, if it depends on addresses.
func (e *editor) followAttribute(d *entry, a *attribute) (err error) {
	switch {
	case a.isAddress():
		return e.followAddress(d, a)
	case a.isExpression():
		a.raw, _, err = e.followExpression(a.raw, len(a.raw)-int(a.value))
	case a.name == atRanges:
		return e.followRanges(d, a)
	case a.isLocationList(e.encoding):
		return e.followLocations(d, a)
	case a.name == atStartScope:
		return errors.New("the attribute DW_AT_start_scope")
	case a.name == atEntryPC:
		// This form is an offset from the scope's start, which the move has made wrong. It is
		// not needed, since we put the range that starts at the entry first.
		d.drop(a)
	}
	return err
}

func (e *editor) followAddress(d *entry, a *attribute) error {
	old, err := e.addresses.of(a)
	addr := old
	switch {
	case d.at == e.rootAt && a.name == atLowPC:
		// This is the base that lists count from, not an instruction's address.
	case a.name == atCallReturnPC || d.tag == tagGNUCallSite && a.name == atLowPC:
		addr = e.virtual(old, e.returnAddress)
	default:
		addr = e.virtual(old, e.instruction)
	}
	e.changed = e.changed || addr != old
	if err == nil && !e.addresses.set(a, addr) {
		d.drop(a)
	}
	return err
}

// followScope stores an entry that has low_pc and high_pc. If its code is no longer one range, high_pc
// is replaced by a reference to a range list. The ways to do so are tried until one fits in the entry.
func (e *editor) followScope(d *entry, low, high *attribute) error {
	oldStart, oldEnd, err := e.addresses.bounds(low, high)
	if err != nil {
		return err
	}
	old := liveRange(e.imageBase, oldStart, oldEnd)
	moved, isRoot := e.hasMovedCode(old), d.at == e.rootAt
	ranges := []vaddr.OutRange{unmoved(old)}
	// start and end are the bounds of the first range. They may be tombstones, which must stay as they are.
	start, end := oldStart, oldEnd
	if moved {
		e.changed = true
		e.reset()
		e.addScope(d, old)
		if ranges = e.entryFirst(); len(ranges) == 0 {
			ranges = append(ranges, vaddr.Sized(e.instruction(old.Start), 0))
		}
		start, end = virtualBounds(e.imageBase, ranges[0])
	}
	e.saved = append(e.saved[:0], d.attributes...)
	reshaped := d.reshaped
	undo := func() { copy(d.attributes, e.saved); d.reshaped = reshaped }
	if len(ranges) == 1 && (!isRoot || !moved) {
		if e.addresses.setBounds(low, high, start, end) && e.store(d) {
			return nil
		}
		undo()
	}

	offset := e.appendRanges(ranges)
	for _, byIndex := range []bool{false, true} {
		if byIndex && !e.ranges.isIndexed || !byIndex && e.ranges.needsIndex {
			continue
		}
		for _, keepLow := range []bool{true, false} {
			undo()
			d.reshaped = true
			e.ranges.refer(high, offset, byIndex)
			if !keepLow {
				d.drop(low)
			} else if !e.keepLow(d, low, oldStart, start) {
				continue
			}
			if e.store(d) {
				if isRoot && !keepLow {
					e.lostBase = true
				}
				if byIndex {
					e.ranges.offsets = append(e.ranges.offsets, offset)
				}
				return nil
			}
		}
	}
	if e.offsetSize == 8 {
		return errNoRoom64
	}
	return fmt.Errorf("no room for a range list in the entry at %#x", d.at)
}

var errNoRoom64 = errors.New("64-bit offsets and no table of range lists, so that its entries have no room for one")

// keepLow tries to keep DW_AT_low_pc in an entry that now has a range list. For a unit it remains
// the base of its lists, and for a function it becomes DW_AT_entry_pc.
func (e *editor) keepLow(d *entry, low *attribute, old, entry uint64) bool {
	if d.at == e.rootAt {
		return e.addresses.set(low, old)
	}
	if d.tag != tagSubprogram && d.tag != tagInlined || d.find(atEntryPC) != nil {
		return false
	}
	low.name = atEntryPC
	return e.addresses.set(low, entry)
}

// addScope translates one of an entry's ranges, and remembers it for the line table if the entry is a scope.
func (e *editor) addScope(d *entry, r vaddr.InRange) {
	e.add(r)
	if d.tag == tagSubprogram || d.tag == tagInlined || d.tag == tagLexicalBlock {
		e.scopes = append(e.scopes, scope{r, uint32(d.at)})
	}
}
