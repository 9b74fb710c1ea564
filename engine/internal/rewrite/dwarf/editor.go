package dwarf

import (
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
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
	// base is the virtual address that the unit's lists count from, unless they set another.
	base    uint64
	hasBase bool
	// lostBase says that the new unit has no such base, so every list must be written again.
	lostBase bool
	// prepareRoot makes the changes that only the root entry needs.
	prepareRoot func(root *entry)
}

// fixup is a field of a unit that points into something that we append to a section.
// The field holds an offset from *base, which is known only once all groups are placed.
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
	items    []oldItem
	newItems []newItem
	// scopes are the old ranges of the functions and blocks in moved code.
	scopes  []scope
	buffers [3][]byte
	lines   lineRewriter
}

// scope is a range of a function, an inlined call or a lexical block.
type scope struct {
	vaddr.InRange
	// id is the offset of the scope's entry, and so higher for an inner scope.
	id uint32
}

// run edits a copy of the unit into out.
func (e *editor) run() error {
	if err := e.abbrevs.read(e.abbrevSection, e.unit); err != nil {
		return err
	}
	e.out = slices.Clone(e.data)
	deferred, err := e.walk()
	for i := 0; i < len(deferred) && err == nil; i++ {
		r := wire.At(e.data, uint64(deferred[i]))
		err = e.visit(&r, deferred[i], e.abbrevs.find(r.ULEB()))
	}
	if err == nil && e.abbrevs.changed() {
		wire.PutFixed(e.out[e.abbrevAt:][:e.offsetSize], uint64(len(e.newAbbrevs.data)))
		e.fixups = append(e.fixups, fixup{&e.newAbbrevs.base, int32(e.abbrevAt), int32(e.offsetSize)})
		e.newAbbrevs.data = e.abbrevs.appendTo(e.newAbbrevs.data)
	}
	return err
}

// walk visits the unit's entries, except for some that it returns the offsets of, to be visited last.
//
// Those may share a slot of the address table with a function or a call site. The first to ask keeps the slot,
// and the other needs a new index, which may take more bytes. Functions and call sites have no room for that.
func (e *editor) walk() (deferred []int, err error) {
	r := wire.At(e.data, uint64(e.rootAt))
	for r.More() && err == nil {
		at := r.Pos
		code := r.ULEB()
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
			err = skipValues(&r, a)
		case e.addresses.old != nil && canDefer(a):
			deferred, err = append(deferred, at), skipValues(&r, a)
		default:
			err = e.visit(&r, at, a)
		}
	}
	return deferred, errors.Join(err, readError(&r))
}

// canDefer reports whether an entry uses the address table, and can do without its old slot.
func canDefer(a *abbrev) bool {
	return a.tag != tagSubprogram && a.tag != tagCallSite && a.tag != tagGNUCallSite &&
		slices.ContainsFunc(a.specs, func(s spec) bool { return s.isIndexedAddress() })
}

// visit reads the entry at an offset, updates its attributes and stores it.
func (e *editor) visit(r *wire.Reader, at int, a *abbrev) error {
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
	return e.storeOrDrop(d)
}

// addRangeTable gives the unit a table of range lists, if its entries may need one. Their low_pc and high_pc
// can take as little as two bytes together, which is room for an index in that table but not for an offset.
// The root must point to the table, and finds the room by turning its 8-byte low_pc into an index too.
func (e *editor) addRangeTable(root *entry, low *attribute) {
	isTight := func(a abbrev) bool {
		return slices.ContainsFunc(a.specs, func(s spec) bool { return s.name == atHighPC && s.width == widthLEB })
	}
	if e.version != 5 || e.ranges.isIndexed || low.form != formAddr || root.find(atAddrBase) == nil || !slices.ContainsFunc(e.abbrevs.list, isTight) {
		return
	}
	slot := e.addresses.add(low.value)
	*low = attribute{spec: e.spec(atLowPC, formAddrx), value: slot, size: wire.ULEBSize(slot)}
	root.attributes = append(root.attributes, attribute{spec: e.offsetSpec(atRnglistsBase), size: e.offsetSize, base: &e.ranges.table})
	root.reshaped, e.ranges.isIndexed = true, true
	e.ranges.startEditing()
}

// storeOrDrop stores an entry. If that does not fit, it drops the addresses whose new index takes more bytes.
func (e *editor) storeOrDrop(d *entry) error {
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

// finish applies the fixups, once the additions to the sections have been placed.
func (e *editor) finish() error {
	for _, f := range e.fixups {
		field := e.out[f.at:][:f.size]
		value := new(wire.Reader{Data: field}).Fixed(len(field)) + *f.base
		if value>>(8*uint(f.size)) != 0 {
			return errors.New("offsets that would pass 4 GiB")
		}
		wire.PutFixed(field, value)
	}
	return nil
}

// maxFiller is the size of the longest DW_FORM_block1.
const maxFiller = 256

// store writes the entry over its old bytes, and reports whether it fits there.
func (e *editor) store(d *entry) bool {
	room, reshaped := d.end-d.at, d.reshaped
	for i := range d.attributes {
		if a := &d.attributes[i]; !a.dropped {
			room, reshaped = room-a.size, reshaped || a.grown
		}
	}
	// room is now what is left for the abbreviation code and the filler.
	out, filler := e.out[:d.at+max(room, 0)], 0
	if reshaped {
		e.shape = appendShape(e.shape[:0], d.abbrev, d.attributes, true)
		code := e.abbrevs.codeFor(d.abbrev, e.shape, room-maxFiller, room-1)
		if code == 0 {
			e.shape = appendShape(e.shape[:0], d.abbrev, d.attributes, false)
			code = e.abbrevs.codeFor(d.abbrev, e.shape, room, room)
		}
		if code == 0 {
			return false
		}
		out, filler = wire.AppendULEB(e.out[:d.at], code), room-wire.ULEBSize(code)
	}
	for i := range d.attributes {
		switch a := &d.attributes[i]; {
		case a.dropped:
		case a.raw != nil:
			out = append(out, a.raw...)
		case a.width == widthLEB:
			out = wire.AppendPaddedULEB(out, a.size, a.value)
		default:
			if a.base != nil {
				e.fixups = append(e.fixups, fixup{a.base, int32(len(out)), int32(a.size)})
			}
			out = wire.AppendFixed(out, a.size, a.value)
		}
	}
	if filler > 0 {
		clear(e.out[len(out):d.end])
		e.out[len(out)] = byte(filler - 1)
	}
	return true
}
