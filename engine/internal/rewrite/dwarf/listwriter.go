package dwarf

import (
	"bytes"
	"math"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// listWriter collects a new unit's range or location lists.
type listWriter struct {
	table
	*lists
	// origin is what attributes add to a list's offset. It is nil if readers do that themselves.
	origin *uint64
	// offsets is the table of the lists that are named by index, and offsetsBase its place in the section.
	offsets     []int32
	offsetsBase uint64
	// previous is the offset of the last list, which the next may repeat.
	previous int
}

// writeList adds a list, and returns its offset.
func (e *editor) writeList(w *listWriter, items []item) int {
	offset := len(w.data)
	// llvm-symbolizer 19 counts the ranges of a split unit from 0, whatever its skeleton says. So those name their own base.
	base, hasBase := e.base, e.hasBase && (e.base == 0 || w.hasExpressions || !e.isSplit())
	for i := range items {
		it := &items[i]
		switch {
		case it.isDefault:
			w.data = append(w.data, listDefault)
		case w.format == pairs:
			// A pair of zeros would end the list.
			if !hasBase || it.start < base || it.end == base {
				base, hasBase = 0, true
				w.data = wire.AppendFixed(wire.AppendFixed(w.data, addressSize, math.MaxUint64), addressSize, 0)
			}
			w.data = wire.AppendFixed(wire.AppendFixed(w.data, addressSize, it.start-base), addressSize, it.end-base)
		case w.format == gnuSplit:
			w.data = wire.AppendFixed(wire.AppendULEB(append(w.data, listIndexLength), e.newAddresses.index(it.start)), 4, it.end-it.start)
		case w.format == taggedSplit && w.hasExpressions:
			// gdb 13 adds no base to the offsets in these.
			e.appendStart(w, listIndexLength, listStartLength, it.start)
			w.data = wire.AppendULEB(w.data, it.end-it.start)
		default:
			if !hasBase || it.start < base || it.start-base >= nearby*nearby || i == 0 && len(items) > 2 && it.start-base >= nearby {
				better, pays := e.betterBase(w, items[i:], base, hasBase)
				if !pays && (!hasBase || it.start < base) {
					e.appendStart(w, listIndexLength, listStartLength, it.start)
					w.data = wire.AppendULEB(w.data, it.end-it.start)
					break
				}
				if pays {
					base, hasBase = better, true
					e.appendStart(w, listBaseIndex, listBase, base)
				}
			}
			w.data = wire.AppendULEB(wire.AppendULEB(append(w.data, listOffsetPair), it.start-base), it.end-base)
		}
		if w.hasExpressions {
			lengthSize := 2
			if w.version == 5 {
				lengthSize = 0
			}
			e.appendExpression(&w.table, lengthSize, it.expression, it.rewritten)
		}
	}
	if w.format == pairs {
		w.data = append(w.data, make([]byte, 2*addressSize-1)...)
	}
	w.data = append(w.data, listEnd)
	// A scope often has the same ranges as its parent.
	if !w.hasExpressions && offset > 0 && bytes.Equal(w.data[w.previous:offset], w.data[offset:]) {
		w.data = w.data[:offset]
		return w.previous
	}
	w.previous = offset
	return offset
}

// nearby is the least offset that takes two bytes.
const nearby = 0x80

// betterBase returns a base for the first items, and whether setting it makes the list shorter.
func (e *editor) betterBase(w *listWriter, items []item, base uint64, hasBase bool) (better uint64, pays bool) {
	const lookahead, reach = 8, nearby * nearby
	better, price := items[0].start, 1+addressSize
	if better < nearby {
		// That is a tombstone, which would make the items after it dead.
		return 0, false
	}
	if e.indexesAddresses(w) {
		// A round base is shared by many lists, and so is its slot.
		better, price = better&^(nearby-1), 4
		if !hasBase || items[0].start < base || items[0].start-base >= reach {
			return better, true
		}
	}
	saved := 0
	for i := range items[:min(len(items), lookahead)] {
		it := &items[i]
		if it.isDefault || it.start-better >= reach {
			break
		}
		if saved -= wire.ULEBSize(it.start-better) + wire.ULEBSize(it.end-better); hasBase && it.start >= base {
			saved += wire.ULEBSize(it.start-base) + wire.ULEBSize(it.end-base)
		} else {
			saved += addressSize + wire.ULEBSize(it.end-it.start)
		}
	}
	return better, saved > price
}

// indexesAddresses reports whether lists name addresses by their slots. GNU addr2line drops
// a unit that has such a range list, unless the list is itself named by index.
func (e *editor) indexesAddresses(w *listWriter) bool {
	return e.hasAddressTable && (w.hasExpressions || w.isIndexed)
}

// appendStart starts an item with an address.
func (e *editor) appendStart(w *listWriter, indexed, direct byte, addr uint64) {
	if e.indexesAddresses(w) {
		w.data = wire.AppendULEB(append(w.data, indexed), e.newAddresses.index(addr))
		return
	}
	if !w.hasExpressions {
		direct--
	}
	w.data = wire.AppendFixed(append(w.data, direct), addressSize, addr)
}

// spec declares a new attribute that names a list.
func (w *listWriter) spec(name uint16) spec {
	switch {
	case !w.isIndexed:
		return w.offsetSpec(name)
	case w.hasExpressions:
		return w.encoding.spec(name, formLoclistx)
	}
	return w.encoding.spec(name, formRnglistx)
}

// refer makes an attribute name the list at an offset.
func (w *listWriter) refer(a *attribute, offset int) {
	if !isListIndex(a) {
		a.setOffset(offset, w.origin)
		return
	}
	if n := len(w.offsets); n == 0 || w.offsets[n-1] != int32(offset) {
		w.offsets = append(w.offsets, int32(offset))
	}
	a.value, a.raw = uint64(len(w.offsets)-1), nil
}

// close makes the header that DWARF 5 puts before the lists.
func (w *listWriter) close() {
	if w.version < 5 || len(w.data) == 0 && (!w.isIndexed || w.format == taggedSplit) {
		return
	}
	if len(w.offsets) == 0 && w.oldCount > 0 {
		// All the lists were of discarded code, but readelf warns of an empty table.
		w.offsets, w.data = append(w.offsets, int32(len(w.data))), append(w.data, listEnd)
	}
	tableSize := len(w.offsets) * w.offsetSize
	w.header = appendTableHeader(make([]byte, 0, 24+tableSize), w.encoding, 4+tableSize+len(w.data))
	w.header = wire.AppendFixed(w.header, 4, uint64(len(w.offsets)))
	for _, offset := range w.offsets {
		w.header = wire.AppendFixed(w.header, w.offsetSize, uint64(tableSize)+uint64(offset))
	}
}

func (w *listWriter) placeIn(s *section) {
	w.table.placeIn(s)
	w.offsetsBase = w.base - uint64(len(w.offsets)*w.offsetSize)
}
