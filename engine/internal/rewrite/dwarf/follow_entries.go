package dwarf

import (
	"errors"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// follow updates the attributes that depend on addresses.
func (e *editor) follow(d *entry) (err error) {
	var low, high *attribute
	for i := 0; i < len(d.attributes) && err == nil; i++ {
		switch a := &d.attributes[i]; {
		case a.dropped:
		case a.role == isAddress && a.name == atLowPC:
			low = a
		case a.name == atHighPC:
			high = a
		case a.role == isAddress:
			err = e.followAddress(d, a)
		case a.role == isExpression:
			a.rewritten, err = e.followExpression(a.block(), e.source)
		case a.role == isRangeList:
			err = e.followRanges(d, a)
		case a.role == isLocationList:
			err = e.followLocations(d, a)
		case a.role != isCodeOffset || !e.member.hasMovedCode:
		case a.name == atStartScope:
			err = errors.New("the attribute DW_AT_start_scope")
		default:
			// The move has made this offset of the entry wrong. It is not needed, since we put the range that starts there first.
			d.drop(a)
		}
	}
	switch {
	case err != nil:
	case low != nil && high != nil:
		err = e.followScope(d, low, high)
	case low != nil:
		err = e.followAddress(d, low)
	case high != nil && high.role == isAddress:
		err = e.followAddress(d, high)
	}
	return err
}

func (e *editor) followAddress(d *entry, a *attribute) error {
	addr, err := e.addresses.of(a)
	switch {
	case d.at == e.rootAt && a.name == atLowPC:
		// This is the base that lists count from, not an instruction's address.
	case a.name == atCallReturnPC || d.tag == tagGNUCallSite && a.name == atLowPC:
		addr = e.virtual(addr, e.returnAddress)
	case a.name == atEntryPC && e.hasKeptCode(liveRange(e.imageBase, addr, addr+1)):
		// That lies outside the scope's new ranges.
		d.dropAll(atEntryPC, atGNUEntryView)
		return err
	default:
		addr = e.virtual(addr, e.instruction)
	}
	e.setAddress(a, addr)
	return err
}

func (e *editor) setAddress(a *attribute, addr uint64) {
	if a.value, a.raw = addr, nil; a.form != formAddr {
		a.value = e.newAddresses.index(addr)
	}
}

// followScope updates low_pc and high_pc. If the code is no longer one range, a range list takes their place.
func (e *editor) followScope(d *entry, low, high *attribute) error {
	start, end, err := e.addresses.bounds(low, high)
	if err != nil {
		return err
	}
	if old := liveRange(e.imageBase, start, end); e.hasMovedCode(old) {
		e.startScope(d)
		e.addScope(d, old)
		ranges := e.scopeRanges(d)
		if len(ranges) == 0 {
			ranges = append(ranges, vaddr.Sized(e.instruction(old.Start), 0))
		}
		if len(ranges) > 1 || d.at == e.rootAt {
			e.replaceByRanges(d, low, high, ranges)
			return nil
		}
		start, end = virtualBounds(e.imageBase, ranges[0])
	}
	e.setAddress(low, start)
	if high.role == isAddress {
		e.setAddress(high, end)
	} else if high.value != end-start {
		d.setNumber(high, end-start, e.encoding)
	}
	return nil
}

func (e *editor) replaceByRanges(d *entry, low, high *attribute, ranges []vaddr.OutRange) {
	w := &e.out.ranges
	d.replace(high, attribute{spec: w.spec(atRanges)})
	w.refer(high, e.writeList(w, e.appendItems(e.newItems[:0], ranges)))
	switch {
	case d.at == e.rootAt:
		// A unit's low_pc remains the base of its lists. GNU addr2line reads those before it can look up an index.
		if low.form != formAddr && !e.isSplit() {
			d.replace(low, attribute{spec: e.spec(atLowPC, formAddr)})
		}
		e.setAddress(low, e.base)
	case d.tag == tagSubprogram && d.find(atEntryPC) == nil:
		low.name = atEntryPC
		e.setAddress(low, vaddr.Virtual(e.imageBase, ranges[0].Start))
	default:
		d.drop(low)
	}
}

// startScope starts to collect an entry's new ranges.
func (e *editor) startScope(d *entry) {
	e.reset()
	if d.at == e.rootAt {
		e.addAll(e.member.adopted)
	}
}

// addScope translates one of an entry's ranges, and if the entry is a scope, remembers it for lines and inlined copies.
func (e *editor) addScope(d *entry, r vaddr.InRange) {
	e.add(r)
	if (d.tag == tagSubprogram || d.tag == tagInlined || d.tag == tagLexicalBlock) && e.side == newBody && e.hasMovedCode(r) {
		e.sawKeptCode = e.sawKeptCode || d.tag == tagSubprogram && e.hasKeptCode(r)
		if x := e.partAt(r.Start); d.tag == tagSubprogram && x != nil && x.cold.Size() > 0 {
			e.sawSplit = x
		}
		e.scopes = append(e.scopes, scope{r, uint32(d.at)})
		e.claim(d, r)
	}
}
