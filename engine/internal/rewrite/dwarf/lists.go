package dwarf

import (
	"encoding/binary"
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
type item struct {
	// start and end are virtual. In an item that has been read, code is the same range, unless that is not live.
	start, end uint64
	code       vaddr.InRange
	expression []byte
	// views refine the start and the end. Several rows of a line table can have one
	// address, and GCC numbers them to say from which one on a location holds.
	views [2]uint32
	// rewritten is the index of the expression that replaces the old one, or 0.
	rewritten int32
	// isDefault marks the location for all code that no other item covers.
	isDefault bool
}

// lists reads a unit's range or location lists.
type lists struct {
	encoding
	format         listFormat
	hasExpressions bool
	old            []byte
	// bias is added to an offset in an attribute.
	bias uint64

	// isIndexed says that attributes can name a list by its index in a table of offsets, which is at oldTable and has oldCount slots.
	isIndexed          bool
	oldTable, oldCount uint64
}

// listHeaderRest is what follows the length in the header of a table of lists.
const listHeaderRest = addressHeaderRest + 4

// useTable reads the table of offsets at base.
func (l *lists) useTable(base uint64) error {
	r := tableAt(l.old, base, l.encoding, listHeaderRest)
	r.Bytes(addressHeaderRest)
	l.isIndexed, l.oldTable, l.oldCount = true, base, r.Fixed(4)
	r.Bytes(l.oldCount * uint64(l.offsetSize))
	return readError(&r)
}

func isListIndex(a *attribute) bool { return a.form == formRnglistx || a.form == formLoclistx }

// read appends the items of the list that an attribute of s names.
func (l *lists) read(items []item, a *attribute, s *source, imageBase vaddr.Base) ([]item, error) {
	offset := a.value + l.bias
	if isListIndex(a) {
		if a.value >= l.oldCount {
			return nil, errors.New("an index outside its table of lists")
		}
		slot := l.old[l.oldTable+a.value*uint64(l.offsetSize):]
		if offset = l.oldTable + uint64(binary.LittleEndian.Uint32(slot)); l.offsetSize == 8 {
			offset = l.oldTable + binary.LittleEndian.Uint64(slot)
		}
	} else if a.width < 4 {
		return nil, fmt.Errorf("a list with the form %#x", a.form)
	}
	var r listReader
	r.Data, r.lists, r.addresses, r.imageBase, r.base = l.old, l, &s.addresses, imageBase, s.base
	r.Bytes(offset)
	r.hasLiveBase = r.base == 0 || r.isInImage(r.base)
	for r.failure == nil && r.Err == nil {
		items = append(items, item{})
		it := &items[len(items)-1]
		if !r.next(it) {
			items = items[:len(items)-1]
			break
		}
		if l.hasExpressions && l.version == 5 {
			it.expression = r.Bytes(r.ULEB())
		} else if l.hasExpressions {
			it.expression = r.Bytes(r.Fixed(2))
		}
	}
	if r.failure != nil {
		return nil, r.failure
	}
	return items, readError(&r.Reader)
}

// listReader decodes one list.
type listReader struct {
	wire.Reader
	lists     *lists
	addresses *oldAddresses
	imageBase vaddr.Base
	// base is the virtual address that offsets count from. It is not live if the linker discarded its code.
	base        uint64
	hasLiveBase bool
	failure     error
}

func (r *listReader) indexed() uint64 {
	addr, err := r.addresses.at(r.ULEB())
	if err != nil {
		r.failure = err
	}
	return addr
}

func (r *listReader) isInImage(virtual uint64) bool {
	_, ok := r.imageBase.In(virtual)
	return ok
}

func (r *listReader) relative(it *item, start, end uint64) {
	if r.hasLiveBase {
		r.absolute(it, r.base+start, r.base+end)
	} else if r.base == 0 {
		it.start, it.end = start, end
	}
}

func (r *listReader) absolute(it *item, start, end uint64) {
	it.start, it.end, it.code = start, end, liveRange(r.imageBase, start, end)
}

// setBase tells tombstones from addresses. In the format pairs, 0 is none: it selects absolute addresses.
func (r *listReader) setBase(base uint64) {
	r.base, r.hasLiveBase = base, base > 1 && r.isInImage(base) || base == 0 && r.lists.format == pairs
}

// next reads the addresses of an item, and reports whether there is one.
func (r *listReader) next(it *item) bool {
	for r.lists.format == pairs {
		start, end := r.Fixed(addressSize), r.Fixed(addressSize)
		if start != math.MaxUint64 {
			r.relative(it, start, end)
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
			r.absolute(it, r.indexed(), r.indexed())
		case listIndexLength:
			start := r.indexed()
			if r.lists.format == gnuSplit {
				r.absolute(it, start, start+r.Fixed(4))
			} else {
				r.absolute(it, start, start+r.ULEB())
			}
		case listOffsetPair:
			r.relative(it, r.ULEB(), r.ULEB())
		case listDefault:
			it.isDefault = true
		case listStartEnd:
			r.absolute(it, r.Fixed(addressSize), r.Fixed(addressSize))
		case listStartLength:
			start := r.Fixed(addressSize)
			r.absolute(it, start, start+r.ULEB())
		default:
			r.failure = fmt.Errorf("a list entry of the kind %#x", kind)
			return false
		}
		return true
	}
}
