package dwarf

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// listFormat says how range and location lists are stored.
type listFormat uint8

const (
	// pairs is .debug_ranges and .debug_loc, before DWARF 5: each item is two addresses.
	pairs listFormat = iota
	// tagged is DWARF 5: each item starts with a byte that gives its kind.
	tagged
	// taggedSplit is the same in a .dwo file, which must name addresses by their index.
	taggedSplit
	// gnuSplit is .debug_loc.dwo, GNU's form of taggedSplit for DWARF 4.
	gnuSplit
)

// item is an entry of a range or location list.
type item[P vaddr.Place] struct {
	code       vaddr.Range[P]
	expression []byte
	// views refine the start and the end. Several rows of a line table can have one
	// address, and GCC numbers them to say from which one on a location holds.
	views [2]uint64
	// isDefault marks the location for all code that no other item covers.
	isDefault bool
}

type (
	oldItem = item[vaddr.In]
	newItem = item[vaddr.Out]
)

// lists reads a section's range or location lists, and collects new ones.
type lists struct {
	addition
	encoding
	imageBase      vaddr.Base
	format         listFormat
	hasExpressions bool
	old            []byte
	// bias is added to an offset in an attribute.
	bias uint64

	// isIndexed says that attributes can name a list by its index in a table of offsets, and needsIndex that
	// they must. The old table is at oldTable and has oldCount slots. offsets is the new one.
	isIndexed, needsIndex bool
	oldTable, oldCount    uint64
	offsets               []int
	// table is the new table's place in the section.
	table uint64
}

// listHeaderRest is what follows the length in the header of a table of lists.
const listHeaderRest = addressHeaderRest + 4

// useTable reads the table of offsets at base. The new one takes its place, so all its lists are written again.
func (l *lists) useTable(base uint64) error {
	r := tableAt(l.old, base, l.encoding, listHeaderRest)
	r.Bytes(addressHeaderRest)
	l.isIndexed, l.oldTable, l.oldCount = true, base, r.Fixed(4)
	r.Bytes(l.oldCount * uint64(l.offsetSize))
	return readError(&r)
}

// startEditing makes the new table, whose slots name an empty list until they are set.
func (l *lists) startEditing() {
	if l.isIndexed {
		l.offsets, l.data = make([]int, l.oldCount), append(l.data, listEnd)
	}
}

func isListIndex(a *attribute) bool { return a.form == formRnglistx || a.form == formLoclistx }

// read appends the items of the list that an attribute names. base is the virtual address that they count from.
// mustRewrite says that the list depends on a table that we replace, so it must be written again even if its code has not moved.
func (l *lists) read(items []oldItem, a *attribute, base uint64, addresses *addressTable) (_ []oldItem, mustRewrite bool, err error) {
	offset := a.value + l.bias
	if isListIndex(a) {
		if a.value >= l.oldCount {
			return nil, false, errors.New("an index outside its table of lists")
		}
		table := wire.At(l.old, l.oldTable+a.value*uint64(l.offsetSize))
		offset = l.oldTable + table.Fixed(l.offsetSize)
	} else if a.width < 4 {
		return nil, false, fmt.Errorf("a list with the form %#x", a.form)
	}
	r := listReader{Reader: wire.At(l.old, offset), lists: l, addresses: addresses, base: base}
	for r.failure == nil && r.Err == nil {
		var it oldItem
		if !r.next(&it) {
			break
		}
		if l.hasExpressions && l.version == 5 {
			it.expression = r.Bytes(r.ULEB())
		} else if l.hasExpressions {
			it.expression = r.Bytes(r.Fixed(2))
		}
		items = append(items, it)
	}
	return items, r.usedIndex || isListIndex(a) || l.format >= taggedSplit, cmp.Or(r.failure, readError(&r.Reader))
}

// listReader decodes one list.
type listReader struct {
	wire.Reader
	lists     *lists
	addresses *addressTable
	base      uint64 // the virtual address that offsets count from
	usedIndex bool
	failure   error
}

func (r *listReader) indexed() uint64 {
	addr, err := r.addresses.at(r.ULEB())
	r.usedIndex = true
	if err != nil {
		r.failure = err
	}
	return addr
}

// relative returns a range that counts from the base, unless the linker discarded the base's code.
// With a base of 0, the offsets are virtual addresses.
func (r *listReader) relative(start, end uint64) vaddr.InRange {
	if _, ok := r.lists.imageBase.In(r.base); !ok && r.base != 0 {
		return vaddr.InRange{}
	}
	return r.absolute(r.base+start, r.base+end)
}

func (r *listReader) absolute(start, end uint64) vaddr.InRange {
	return liveRange(r.lists.imageBase, start, end)
}

// setBase makes all tombstones alike. In the format pairs, 0 is none: it selects absolute addresses.
func (r *listReader) setBase(base uint64) {
	r.base = base
	if base == 1 || base == 0 && r.lists.format != pairs {
		r.base = math.MaxUint64
	}
}

// next reads the addresses of an item, and reports whether there is one.
func (r *listReader) next(it *oldItem) bool {
	for r.lists.format == pairs {
		start, end := r.Fixed(addressSize), r.Fixed(addressSize)
		if start != math.MaxUint64 {
			it.code = r.relative(start, end)
			return start != 0 || end != 0
		}
		r.setBase(end)
	}
	for {
		kind := int(r.Byte())
		if kind >= listDefault && !r.lists.hasExpressions {
			kind++
		}
		switch kind {
		case listEnd:
			return false
		case listBaseIndex:
			r.setBase(r.indexed())
			continue
		case listBase:
			r.setBase(r.Fixed(addressSize))
			continue
		case listIndexIndex:
			it.code = r.absolute(r.indexed(), r.indexed())
		case listIndexLength:
			start := r.indexed()
			if r.lists.format == gnuSplit {
				it.code = r.absolute(start, start+r.Fixed(4))
			} else {
				it.code = r.absolute(start, start+r.ULEB())
			}
		case listOffsetPair:
			it.code = r.relative(r.ULEB(), r.ULEB())
		case listDefault:
			it.isDefault = true
		case listStartEnd:
			it.code = r.absolute(r.Fixed(addressSize), r.Fixed(addressSize))
		case listStartLength:
			start := r.Fixed(addressSize)
			it.code = r.absolute(start, start+r.ULEB())
		default:
			r.failure = fmt.Errorf("a list entry of the kind %#x", kind)
			return false
		}
		return true
	}
}

// write adds a list, and returns its offset among the new ones. zeroBase says that the unit's base address is 0.
func (l *lists) write(items []newItem, zeroBase bool, addresses *addressTable) int {
	out, offset := l.data, len(l.data)
	if l.format == pairs && !zeroBase && len(items) > 0 {
		// This pair sets the base to 0.
		out = wire.AppendFixed(wire.AppendFixed(out, addressSize, math.MaxUint64), addressSize, 0)
	}
	base := uint64(math.MaxUint64)
	for i := range items {
		start, end := virtualBounds(l.imageBase, items[i].code)
		switch {
		case items[i].isDefault:
			out = append(out, listDefault)
		case l.format == pairs:
			out = wire.AppendFixed(wire.AppendFixed(out, addressSize, start), addressSize, end)
		case l.format == gnuSplit:
			out = wire.AppendFixed(wire.AppendULEB(append(out, listIndexLength), addresses.add(start)), 4, end-start)
		case l.format == taggedSplit:
			out = wire.AppendULEB(wire.AppendULEB(append(out, listIndexLength), addresses.add(start)), end-start)
		default:
			if start < base {
				// Rounding down lets later ranges that lie a little lower share the base. 0 and 1 would be tombstones.
				base = max(start&^0x1ff, 2)
				kind := byte(listBase)
				if !l.hasExpressions {
					kind--
				}
				out = wire.AppendFixed(append(out, kind), addressSize, base)
			}
			out = wire.AppendULEB(wire.AppendULEB(append(out, listOffsetPair), start-base), end-base)
		}
		if expression := items[i].expression; l.hasExpressions && l.version == 5 {
			out = append(wire.AppendULEB(out, uint64(len(expression))), expression...)
		} else if l.hasExpressions {
			out = append(wire.AppendFixed(out, 2, uint64(len(expression))), expression...)
		}
	}
	if l.format == pairs {
		out = append(out, make([]byte, 2*addressSize-1)...)
	}
	l.data = append(out, listEnd)
	return offset
}

// redirect makes an attribute that named an old list name a new one.
func (l *lists) redirect(a *attribute, offset int) {
	if isListIndex(a) {
		l.offsets[a.value] = offset
	} else {
		a.setOffset(offset, &l.base)
	}
}

// refer turns an attribute into a DW_AT_ranges. If byIndex, the caller appends offset to the table.
func (l *lists) refer(a *attribute, offset int, byIndex bool) {
	if byIndex {
		*a = attribute{spec: l.spec(atRanges, formRnglistx), size: 1}
		a.set(uint64(len(l.offsets)))
		return
	}
	*a = attribute{spec: l.offsetSpec(atRanges), size: l.offsetSize}
	a.setOffset(offset, &l.base)
}

// close makes the header that DWARF 5 puts before the lists.
func (l *lists) close() {
	if l.version < 5 || len(l.data) == 0 {
		return
	}
	tableSize := len(l.offsets) * l.offsetSize
	l.header = wire.AppendFixed(appendTableHeader(nil, l.encoding, 4+tableSize+len(l.data)), 4, uint64(len(l.offsets)))
	for _, offset := range l.offsets {
		l.header = wire.AppendFixed(l.header, l.offsetSize, uint64(tableSize+offset))
	}
}

// placeIn adds the new lists to a section.
func (l *lists) placeIn(s *section) {
	l.addition.placeIn(s)
	l.table = l.base - uint64(len(l.offsets)*l.offsetSize)
}
