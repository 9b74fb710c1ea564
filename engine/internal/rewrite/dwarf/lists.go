package dwarf

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// listFormat says how range and location lists are stored.
type listFormat uint8

const (
	// pairs are the addresses of .debug_ranges and .debug_loc.
	pairs listFormat = iota
	// tagged are the lists of DWARF 5.
	tagged
	// taggedSplit are those of a .dwo file, which name addresses by index.
	taggedSplit
	// gnuSplit is .debug_loc.dwo, their forerunner.
	gnuSplit
)

// item is an entry of a range or location list.
type item struct {
	interval
	expression []byte
	// views are GCC's numbers for the rows of the line table that share the start, and the end.
	views     [2]uint64
	isDefault bool
}

// lists reads a section's range or location lists, and collects new ones.
type lists struct {
	addition
	encoding
	format         listFormat
	hasExpressions bool
	old            []byte
	// bias is added to an offset in an attribute.
	bias uint64

	// isIndexed says that there is a table of offsets, which oldTable starts. If needsIndex, new lists must be in it.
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
	r.bytes(addressHeaderRest)
	l.isIndexed, l.oldTable, l.oldCount = true, base, r.fixed(4)
	r.bytes(l.oldCount * uint64(l.offsetSize))
	return r.err()
}

// startEditing makes the new table, whose slots name an empty list until they are set.
func (l *lists) startEditing() {
	if l.isIndexed {
		l.offsets, l.data = make([]int, l.oldCount), append(l.data, listEnd)
	}
}

func isListIndex(a *attribute) bool { return a.form == formRnglistx || a.form == formLoclistx }

// read appends the items of the list that an attribute names. mustMove says that it can't stay as it is, wherever its code goes.
func (l *lists) read(items []item, a *attribute, base uint64, addresses *addressTable) (_ []item, mustMove bool, err error) {
	offset := a.value + l.bias
	if isListIndex(a) {
		if a.value >= l.oldCount {
			return nil, false, errors.New("an index outside its table of lists")
		}
		table := readerAt(l.old, l.oldTable+a.value*uint64(l.offsetSize))
		offset = l.oldTable + table.fixed(l.offsetSize)
	} else if a.width < 4 {
		return nil, false, fmt.Errorf("a list with the form %#x", a.form)
	}
	r := listReader{reader: readerAt(l.old, offset), lists: l, addresses: addresses, base: base}
	for r.failure == nil && !r.bad {
		var it item
		if !r.next(&it) {
			break
		}
		if l.hasExpressions && l.version == 5 {
			it.expression = r.bytes(r.uleb())
		} else if l.hasExpressions {
			it.expression = r.bytes(r.fixed(2))
		}
		items = append(items, it)
	}
	return items, r.usedIndex || isListIndex(a) || l.format >= taggedSplit, cmp.Or(r.failure, r.err())
}

type listReader struct {
	reader
	lists     *lists
	addresses *addressTable
	base      uint64
	usedIndex bool
	failure   error
}

func (r *listReader) indexed() uint64 {
	addr, err := r.addresses.at(r.uleb())
	if r.usedIndex = true; err != nil {
		r.failure = err
	}
	return addr
}

// relative returns a range that counts from the base, unless the linker discarded the base's code.
func (r *listReader) relative(start, end uint64) interval {
	if r.base >= vaddr.Limit {
		return interval{}
	}
	return interval{r.base + start, r.base + end}
}

func (r *listReader) setBase(base uint64) {
	if r.base = base; base == 1 || base == 0 && r.lists.format != pairs {
		r.base = math.MaxUint64
	}
}

// next reads the addresses of an item, and reports whether there is one.
func (r *listReader) next(it *item) bool {
	for r.lists.format == pairs {
		start, end := r.fixed(addressSize), r.fixed(addressSize)
		if start != math.MaxUint64 {
			it.interval = r.relative(start, end)
			return start != 0 || end != 0
		}
		r.setBase(end)
	}
	for {
		kind := int(r.byte())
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
			r.setBase(r.fixed(addressSize))
			continue
		case listIndexIndex:
			it.interval = interval{r.indexed(), r.indexed()}
		case listIndexLength:
			if it.start = r.indexed(); r.lists.format == gnuSplit {
				it.end = it.start + r.fixed(4)
			} else {
				it.end = it.start + r.uleb()
			}
		case listOffsetPair:
			it.interval = r.relative(r.uleb(), r.uleb())
		case listDefault:
			it.isDefault = true
		case listStartEnd:
			it.interval = interval{r.fixed(addressSize), r.fixed(addressSize)}
		case listStartLength:
			it.start = r.fixed(addressSize)
			it.end = it.start + r.uleb()
		default:
			r.failure = fmt.Errorf("a list entry of the kind %#x", kind)
			return false
		}
		return true
	}
}

// write adds a list, and returns its offset among the new ones. zeroBase says that the unit's base address is 0.
func (l *lists) write(items []item, zeroBase bool, addresses *addressTable) int {
	out, offset := l.data, len(l.data)
	if l.format == pairs && !zeroBase && len(items) > 0 {
		out = appendFixed(appendFixed(out, addressSize, math.MaxUint64), addressSize, 0)
	}
	base := uint64(math.MaxUint64)
	for i := range items {
		switch it := &items[i]; {
		case it.isDefault:
			out = append(out, listDefault)
		case l.format == pairs:
			out = appendFixed(appendFixed(out, addressSize, it.start), addressSize, it.end)
		case l.format == gnuSplit:
			out = appendFixed(appendULEB(append(out, listIndexLength), addresses.add(it.start)), 4, it.end-it.start)
		case l.format == taggedSplit:
			out = appendULEB(appendULEB(append(out, listIndexLength), addresses.add(it.start)), it.end-it.start)
		default:
			if it.start < base {
				// Rounding down lets the ranges that lie a little earlier share the base.
				base = max(it.start&^0x1ff, 2)
				kind := byte(listBase)
				if !l.hasExpressions {
					kind--
				}
				out = appendFixed(append(out, kind), addressSize, base)
			}
			out = appendULEB(appendULEB(append(out, listOffsetPair), it.start-base), it.end-base)
		}
		if expression := items[i].expression; l.hasExpressions && l.version == 5 {
			out = append(appendULEB(out, uint64(len(expression))), expression...)
		} else if l.hasExpressions {
			out = append(appendFixed(out, 2, uint64(len(expression))), expression...)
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
	l.header = appendFixed(appendTableHeader(nil, l.encoding, 4+tableSize+len(l.data)), 4, uint64(len(l.offsets)))
	for _, offset := range l.offsets {
		l.header = appendFixed(l.header, l.offsetSize, uint64(tableSize+offset))
	}
}

// placeIn adds the new lists to a section.
func (l *lists) placeIn(s *section) {
	l.addition.placeIn(s)
	l.table = l.base - uint64(len(l.offsets)*l.offsetSize)
}
