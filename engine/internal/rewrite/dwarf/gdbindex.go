package dwarf

import (
	"fmt"
	"math"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// The header of .gdb_index is a version and the offsets of these areas.
const (
	gdbUnits = 1 + iota
	gdbTypeUnits
	gdbAddresses
	gdbSymbols
)

// followGDBIndex returns the parts of the new .gdb_index.
func (u *updater) followGDBIndex(section []byte) ([][]byte, error) {
	r := wire.Reader{Data: section}
	header := []uint64{r.Fixed(4)}
	if header[0] < 5 || header[0] > 9 {
		return nil, fmt.Errorf("version %d", header[0])
	}
	for len(header) < 6 || header[0] == 9 && len(header) < 7 {
		header = append(header, r.Fixed(4))
	}
	areas, end := make([][]byte, len(header)), uint64(len(section))
	for i := len(header) - 1; i >= gdbUnits; i-- {
		if r.Err != nil || header[i] < uint64(r.Pos) || header[i] > end {
			return nil, errCutShort
		}
		areas[i], end = section[header[i]:end], header[i]
	}
	if len(areas[gdbUnits])%16 != 0 || len(areas[gdbTypeUnits])%24 != 0 || len(areas[gdbAddresses])%20 != 0 {
		return nil, errCutShort
	}
	_, areas[gdbUnits] = u.followGDBUnits(areas[gdbUnits])
	areas[gdbTypeUnits], areas[gdbAddresses] = u.followGDBTypeUnits(areas[gdbTypeUnits]), u.followGDBAddresses(areas[gdbAddresses])

	areas[0] = wire.AppendFixed(nil, 4, header[0])
	offset := uint64(r.Pos)
	for _, area := range areas[gdbUnits:] {
		areas[0] = wire.AppendFixed(areas[0], 4, offset)
		if offset += uint64(len(area)); offset > math.MaxUint32 {
			return nil, errTooLarge
		}
	}
	return areas, nil
}

// followGDBUnits returns the units that the index numbers, with nil for one that is not there, and their new list.
func (u *updater) followGDBUnits(old []byte) (units []*member, area []byte) {
	for r := (wire.Reader{Data: old}); r.More(); {
		offset, size := r.U64(), r.U64()
		m := u.unitAround(offset)
		if units = append(units, m); m != nil {
			offset, size = m.out.info.base, uint64(len(m.out.info.data))
		}
		area = wire.AppendFixed(wire.AppendFixed(area, 8, offset), 8, size)
	}
	return units, area
}

// followGDBTypeUnits finds each unit by its signature and offset, since the list does not say which section or file holds it.
func (u *updater) followGDBTypeUnits(old []byte) (area []byte) {
	units := map[[2]uint64]*member{}
	for _, m := range u.members {
		if m.isType() {
			units[[2]uint64{m.id, m.offset}] = m
		}
	}
	for r := (wire.Reader{Data: old}); r.More(); {
		offset, entry, signature := r.U64(), r.U64(), r.U64()
		if m := units[[2]uint64{signature, offset}]; m != nil {
			offset, entry = m.out.info.base, m.out.offsets.find(entry)
		}
		area = wire.AppendFixed(wire.AppendFixed(wire.AppendFixed(area, 8, offset), 8, entry), 8, signature)
	}
	return area
}

func (u *updater) followGDBAddresses(old []byte) (area []byte) {
	t := &translator{moves: u.moves}
	add := func(low, high, unit uint64) {
		area = wire.AppendFixed(wire.AppendFixed(wire.AppendFixed(area, addressSize, low), addressSize, high), 4, unit)
	}
	addMoved := func(code vaddr.InRange, unit uint64) {
		t.reset()
		t.add(code)
		for _, r := range t.sorted() {
			low, high := virtualBounds(t.imageBase, r)
			add(low, high, unit)
		}
	}
	for r := (wire.Reader{Data: old}); r.More(); {
		low, high, unit := r.U64(), r.U64(), r.Fixed(4)
		if code := liveRange(t.imageBase, low, high); t.hasMovedCode(code) {
			addMoved(code, unit)
		} else {
			add(low, high, unit)
		}
	}
	return area
}
