package dwarf

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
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
	var units []*member
	units, areas[gdbUnits] = u.followGDBUnits(areas[gdbUnits])
	areas[gdbTypeUnits], areas[gdbAddresses] = u.followGDBTypeUnits(areas[gdbTypeUnits]), u.followGDBAddresses(areas[gdbAddresses], units)
	if err := addGDBSymbols(&areas[gdbSymbols], &areas[len(areas)-1], units, header[0]); err != nil {
		return nil, err
	}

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

func (u *updater) followGDBAddresses(old []byte, units []*member) (area []byte) {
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
	for i, m := range units {
		for j := 0; m != nil && j < len(m.adopted); j++ {
			addMoved(m.adopted[j], uint64(i))
		}
	}
	return area
}

// addGDBSymbols lists each unit under the functions that are inlined in it, or gdb would not look there.
// A slot of the hash table holds two offsets in the pool: of a name, and of its list of units.
func addGDBSymbols(slots, pool *[]byte, units []*member, version uint64) error {
	const isFunction, firstWithKinds = 3 << 28, 7
	added := map[string][]uint32{}
	for i, m := range units {
		if m == nil || m.indexed() == nil {
			continue
		}
		value := uint32(i)
		if version >= firstWithKinds {
			value |= isFunction
		}
		for _, name := range m.indexed().out.names {
			if list := added[name.qualified]; name.tag == tagSubprogram && (list == nil || list[len(list)-1] != value) {
				added[name.qualified] = append(list, value)
			}
		}
	}
	if len(added) == 0 {
		return nil
	}
	type symbol struct {
		text        string
		name, units uint32
	}
	var symbols []symbol
	out := slices.Clone(*pool)
	appendUnits := func(s *symbol, old []byte) {
		s.units = uint32(len(out))
		out = append(append(wire.AppendFixed(out, 4, uint64(len(old)/4+len(added[s.text]))), old...), flat.Bytes(added[s.text])...)
		delete(added, s.text)
	}
	for r := (wire.Reader{Data: *slots}); r.More(); {
		s := symbol{name: r.U32(), units: r.U32()}
		if s.name == 0 && s.units == 0 {
			continue
		}
		name, list := wire.At(*pool, uint64(s.name)), wire.At(*pool, uint64(s.units))
		if s.text = string(name.CString()); added[s.text] != nil {
			appendUnits(&s, list.Bytes(4*list.Fixed(4)))
		}
		if symbols = append(symbols, s); name.Err != nil || list.Err != nil {
			return errCutShort
		}
	}
	for _, text := range slices.Sorted(maps.Keys(added)) {
		s := symbol{text: text}
		appendUnits(&s, nil)
		s.name, out = uint32(len(out)), append(append(out, text...), 0)
		symbols = append(symbols, s)
	}
	table := make([][2]uint32, max(len(*slots)/8, 1<<bits.Len(uint(len(symbols)*4/3))))
	if len(table)&(len(table)-1) != 0 {
		return errors.New("a table of symbols whose size is no power of two")
	}
	for _, s := range symbols {
		var hash uint32
		for _, c := range []byte(s.text) {
			if c >= 'A' && c <= 'Z' {
				c += 'a' - 'A'
			}
			hash = hash*67 + uint32(c) - 113
		}
		mask := uint32(len(table) - 1)
		slot := hash & mask
		for table[slot] != [2]uint32{} {
			slot = (slot + (hash*17&mask | 1)) & mask
		}
		table[slot] = [2]uint32{s.name, s.units}
	}
	*slots, *pool = flat.Bytes(table), out
	return nil
}
