package dwarf

import (
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// table is what one unit puts in a section.
type table struct {
	header, data []byte
	fixups       []fixup
	// base is the offset of data in the section, once it is placed.
	base     uint64
	isPlaced bool
}

// fixup is a field in a table's data whose value is not yet known when it is written.
type fixup struct {
	base *uint64
	at   int32
	size int8
	kind fixupKind
}

type fixupKind uint8

const (
	// fromBase is a field to which *base must be added.
	fromBase fixupKind = iota
	// inUnit and inUnitLEB hold the old offset of an entry in the same unit, and inInfo that of one in .debug_info.
	inUnit
	inUnitLEB
	inInfo
)

// appendField appends a field that needs a fixup.
func (t *table) appendField(kind fixupKind, size int, value uint64, base *uint64) {
	t.fixups = append(t.fixups, fixup{base, int32(len(t.data)), int8(size), kind})
	if kind == inUnitLEB {
		t.data = wire.AppendPaddedULEB(t.data, size, value)
	} else {
		t.data = wire.AppendFixed(t.data, size, value)
	}
}

// appendTable appends the data of another table, with its fixups.
func (t *table) appendTable(other *table) {
	for _, f := range other.fixups {
		f.at += int32(len(t.data))
		t.fixups = append(t.fixups, f)
	}
	t.data = append(t.data, other.data...)
}

// update replaces a field's value, and reports whether the new one fits.
func (t *table) update(f fixup, change func(uint64) uint64) bool {
	r := wire.Reader{Data: t.data, Pos: int(f.at)}
	if f.kind == inUnitLEB {
		value := change(r.ULEB())
		wire.AppendPaddedULEB(t.data[:f.at], int(f.size), value)
		return wire.ULEBSize(value) <= int(f.size)
	}
	value := change(r.Fixed(int(f.size)))
	wire.PutFixed(t.data[f.at:][:f.size], value)
	return value>>(8*uint(f.size)) == 0
}

// resolveInUnit applies and removes the fixups that name entries of the same unit. It reports whether all fit.
func (t *table) resolveInUnit(offsets *offsetMap) bool {
	fits := true
	t.fixups = slices.DeleteFunc(t.fixups, func(f fixup) bool {
		isInUnit := f.kind == inUnit || f.kind == inUnitLEB
		fits = fits && (!isInUnit || t.update(f, offsets.find))
		return isInUnit
	})
	return fits
}

var errTooLarge = errors.New("offsets that would pass 4 GiB")

// resolve applies the other fixups, once all tables are placed.
func (t *table) resolve(newOffset func(old uint64) uint64) error {
	for _, f := range t.fixups {
		change := newOffset
		if f.kind == fromBase {
			change = func(value uint64) uint64 { return value + *f.base }
		}
		if !t.update(f, change) {
			return errTooLarge
		}
	}
	t.fixups = nil
	return nil
}

// borrow makes the table grow in a worker's memory.
func (t *table) borrow(spare *table) { *t = table{data: spare.data[:0], fixups: spare.fixups[:0]} }

// giveBack copies the table out of that memory, so that it keeps no spare capacity.
func (t *table) giveBack(spare *table) {
	*spare = *t
	t.data, t.fixups = slices.Clone(t.data), slices.Clone(t.fixups)
}

// placeIn appends the table to a section, unless another unit has done so.
func (t *table) placeIn(s *section) {
	if !t.isPlaced && len(t.header)+len(t.data) > 0 {
		s.append(t.header, t.data)
		t.base, t.isPlaced = s.size-uint64(len(t.data)), true
	}
}
