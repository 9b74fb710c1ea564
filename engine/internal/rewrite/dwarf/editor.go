package dwarf

import (
	"errors"
	"fmt"
	"slices"
)

// editor makes the entries of one unit follow the code.
type editor struct {
	*group
	*unit
	*scratch
	// out is the unit's new content.
	out    []byte
	fixups []fixup

	abbrevSection     []byte
	newAbbrevs        *addition
	ranges, locations *lists
	// base is the address that lists start to count from.
	base    uint64
	hasBase bool
	// rebased says that the output has no such address, so that no list can stay.
	rebased bool
	// prepareRoot makes the changes that only the root entry needs.
	prepareRoot func(root *entry)
}

// fixup is a field of a unit that counts from a place which is not known yet.
type fixup struct {
	base     *uint64
	at, size int32
}

// scratch is a worker's memory, reused from unit to unit.
type scratch struct {
	translator
	abbrevs  abbrevTable
	entry    entry
	saved    []attribute
	shape    []byte
	items    []item
	newItems []item
	// scopes are the old ranges of the functions and blocks in moved code.
	scopes  []scope
	buffers [3][]byte
	lines   lineRewriter
}

type scope struct {
	interval
	// id is higher for an inner scope.
	id uint32
}

func (e *editor) run() error {
	if err := e.abbrevs.read(e.abbrevSection, e.unit); err != nil {
		return err
	}
	e.out = slices.Clone(e.data)
	later, err := e.walk()
	for i := 0; i < len(later) && err == nil; i++ {
		r := readerAt(e.data, uint64(later[i]))
		err = e.visit(&r, later[i], e.abbrevs.find(r.uleb()))
	}
	if err == nil && e.abbrevs.changed() {
		putFixed(e.out[e.abbrevAt:][:e.offsetSize], uint64(len(e.newAbbrevs.data)))
		e.fixups = append(e.fixups, fixup{&e.newAbbrevs.base, int32(e.abbrevAt), int32(e.offsetSize)})
		e.newAbbrevs.data = e.abbrevs.appendTo(e.newAbbrevs.data)
	}
	return err
}

// walk visits the entries, but returns those that should have the last pick of the address
// table: they share slots with functions and calls, which have no room for another index.
func (e *editor) walk() (later []int, err error) {
	r := readerAt(e.data, uint64(e.rootAt))
	for r.more() && err == nil {
		at := r.pos
		code := r.uleb()
		if code == 0 {
			continue
		}
		switch a := e.abbrevs.find(code); {
		case a == nil:
			err = errNoAbbrev
		case at == e.rootAt:
			e.abbrevs.root = a
			err = e.visit(&r, at, a)
		case a == e.abbrevs.root:
			err = errors.New("a unit inside a unit")
		case !a.hasAddresses:
			err = r.skip(a)
		case e.addresses.old != nil && canWait(a):
			later, err = append(later, at), r.skip(a)
		default:
			err = e.visit(&r, at, a)
		}
	}
	return later, errors.Join(err, r.err())
}

func canWait(a *abbrev) bool {
	return a.tag != tagSubprogram && a.tag != tagCallSite && a.tag != tagGNUCallSite &&
		slices.ContainsFunc(a.specs, func(s spec) bool { return s.isIndexedAddress() })
}

func (e *editor) visit(r *reader, at int, a *abbrev) error {
	d := &e.entry
	if err := d.read(r, at, a, e.encoding); err != nil {
		return err
	}
	if at == e.rootAt {
		e.prepareRoot(d)
	}
	low, high := d.find(atLowPC), d.find(atHighPC)
	isScope := low != nil && high != nil && low.isAddress()
	for i := range d.attributes {
		if a := &d.attributes[i]; !isScope || a != low && a != high {
			if err := e.followAttribute(d, a); err != nil {
				return err
			}
		}
	}
	if isScope {
		return e.followScope(d, low, high)
	}
	if at == e.rootAt && low != nil {
		e.addRangeTable(d, low)
	}
	return e.storeOrShed(d)
}

// addRangeTable serves entries whose bounds may take only two bytes, enough for an index but not for an offset.
// The root makes room to name the table by giving its own address as an index too.
func (e *editor) addRangeTable(root *entry, low *attribute) {
	isTight := func(a abbrev) bool {
		return slices.ContainsFunc(a.specs, func(s spec) bool { return s.name == atHighPC && s.width == widthLEB })
	}
	if e.version != 5 || e.ranges.isIndexed || low.form != formAddr || root.find(atAddrBase) == nil || !slices.ContainsFunc(e.abbrevs.list, isTight) {
		return
	}
	slot := e.addresses.add(low.value)
	*low = attribute{spec: e.spec(atLowPC, formAddrx), value: slot, size: ulebSize(slot)}
	root.attributes = append(root.attributes, attribute{spec: e.offsetSpec(atRnglistsBase), size: e.offsetSize, base: &e.ranges.table})
	root.reshaped, e.ranges.isIndexed = true, true
	e.ranges.startEditing()
}

// storeOrShed stores an entry, if need be without the addresses whose index has outgrown its place.
func (e *editor) storeOrShed(d *entry) error {
	if e.store(d) {
		return nil
	}
	for i := range d.attributes {
		if d.attributes[i].grown {
			d.drop(&d.attributes[i])
		}
	}
	if e.store(d) {
		return nil
	}
	return fmt.Errorf("no room for an address in the entry at %#x", d.at)
}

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
		// As an offset it means nothing now, and the first range starts at the entry.
		d.drop(a)
	}
	return err
}

func (e *editor) followAddress(d *entry, a *attribute) error {
	old, err := e.addresses.of(a)
	addr := old
	switch {
	case d.at == e.rootAt && a.name == atLowPC:
		// This is the base of the lists, and no instruction.
	case a.name == atCallReturnPC || d.tag == tagGNUCallSite && a.name == atLowPC:
		addr = e.returnAddress(old)
	default:
		addr = e.instruction(old)
	}
	if e.changed = e.changed || addr != old; err == nil && !e.addresses.set(a, addr) {
		d.drop(a)
	}
	return err
}

// followScope stores an entry that has one range. If that falls apart, the bytes of its bounds come to name a list.
func (e *editor) followScope(d *entry, low, high *attribute) error {
	old, err := e.addresses.bounds(low, high)
	if err != nil {
		return err
	}
	moved, isRoot := e.touches(old), d.at == e.rootAt
	ranges := []interval{old}
	if moved {
		e.changed = true
		e.reset()
		e.addScope(d, old)
		if ranges = e.entryFirst(); len(ranges) == 0 {
			ranges = append(ranges, interval{e.instruction(old.start), e.instruction(old.start)})
		}
	}
	e.saved = append(e.saved[:0], d.attributes...)
	reshaped := d.reshaped
	undo := func() { copy(d.attributes, e.saved); d.reshaped = reshaped }
	if len(ranges) == 1 && (!isRoot || !moved) {
		if e.addresses.setBounds(low, high, ranges[0]) && e.store(d) {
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
			} else if !e.keepLow(d, low, old.start, ranges[0].start) {
				continue
			}
			if e.store(d) {
				if isRoot && !keepLow {
					e.rebased = true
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

// keepLow gives DW_AT_low_pc a meaning beside a range list: a unit's base address, or a function's entry.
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

// addScope collects what becomes of one of an entry's ranges.
func (e *editor) addScope(d *entry, r interval) {
	if e.add(r); d.tag == tagSubprogram || d.tag == tagInlined || d.tag == tagLexicalBlock {
		e.scopes = append(e.scopes, scope{r, uint32(d.at)})
	}
}

// finish adds the bases that are now known to the fields that wait for them.
func (e *editor) finish() error {
	for _, f := range e.fixups {
		field := e.out[f.at:][:f.size]
		value := new(reader{data: field}).fixed(len(field)) + *f.base
		if value>>(8*uint(f.size)) != 0 {
			return errors.New("offsets that would pass 4 GiB")
		}
		putFixed(field, value)
	}
	return nil
}
