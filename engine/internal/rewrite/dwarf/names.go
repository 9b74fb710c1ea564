package dwarf

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// nameIndex is one index of .debug_names. See DWARF 5, section 6.1.1.
type nameIndex struct {
	encoding
	// units are the compilation units and then the type units in the binary. One that the linker has discarded is nil.
	units        []*member
	oldOffsets   []uint64
	unitCount    int
	foreignTypes []byte
	augmentation []byte
	buckets      int
	abbrevs      []abbrev
	// names are in the order of their buckets.
	names []indexedName
	pool  []byte
}

// indexedName is a name with its series of entries.
type indexedName struct {
	hash         uint32
	text, series uint64 // offsets in .debug_str and in the pool
	// added are the encoded entries to put before the old ones, of which a new name has none.
	added []byte
	isNew bool
}

// The attributes of an index's entries.
const (
	indexUnit = 1 + iota
	indexTypeUnit
	indexEntry
	indexParent
)

// followNames returns .debug_names with the new offsets of units and entries, and with the entries that were added.
func (u *updater) followNames(section []byte) (parts [][]byte, err error) {
	var texts table
	defer u.placeStrings(&texts, false)
	for r := (wire.Reader{Data: section}); r.More(); {
		x, err := u.readNameIndex(&r)
		if err != nil {
			return nil, err
		}
		x.addNames(u, &texts)
		pool, err := x.followEntries()
		if err != nil {
			return nil, err
		}
		parts = append(parts, x.encode(pool))
	}
	return parts, nil
}

func (u *updater) readNameIndex(section *wire.Reader) (*nameIndex, error) {
	r, size := readRecord(section)
	x := &nameIndex{encoding: encoding{int(r.Fixed(2)), size}}
	if r.Fixed(2); r.Err == nil && x.version != 5 {
		return nil, fmt.Errorf("version %d", x.version)
	}
	units, types, foreign, buckets, names, abbrevSize := r.Fixed(4), r.Fixed(4), r.Fixed(4), r.Fixed(4), r.Fixed(4), r.Fixed(4)
	x.unitCount, x.buckets, x.augmentation = int(units), int(buckets), r.Bytes(r.Fixed(4))
	for range r.CheckCount(units+types, size) {
		offset := r.Fixed(size)
		x.units, x.oldOffsets = append(x.units, u.unitAround(offset)), append(x.oldOffsets, offset)
	}
	x.foreignTypes = r.Bytes(8 * foreign)
	r.Bytes(4 * buckets)
	x.names = make([]indexedName, r.CheckCount(names, 2*size))
	for i := 0; i < len(x.names) && buckets > 0; i++ {
		x.names[i].hash = r.U32()
	}
	for i := range x.names {
		x.names[i].text = r.Fixed(size)
	}
	for i := range x.names {
		x.names[i].series = r.Fixed(size)
	}
	table := wire.Reader{Data: r.Bytes(abbrevSize)}
	for code := table.ULEB(); code != 0; code = table.ULEB() {
		a := abbrev{code: code, tag: table.ULEB()}
		for name, form := table.ULEB(), table.ULEB(); name != 0; name, form = table.ULEB(), table.ULEB() {
			s := x.spec(uint16(name), uint16(form))
			if s.width == widthOther || s.form == formSdata || s.form == formImplicitConst {
				return nil, fmt.Errorf("the attribute form %#x", form)
			}
			a.specs = append(a.specs, s)
		}
		x.abbrevs = append(x.abbrevs, a)
	}
	x.pool = r.Rest()
	return x, cmp.Or(readError(&r), readError(&table))
}

// addNames lists the entries that were added to the index's units. texts collects what must be appended to .debug_str.
func (x *nameIndex) addNames(u *updater, texts *table) {
	codes, added := map[uint64]uint64{}, map[string][]byte{}
	next := uint64(1)
	for _, a := range x.abbrevs {
		next = max(next, a.code+1)
	}
	for unit, m := range x.units[:x.unitCount] {
		if m == nil || m.indexed() == nil {
			continue
		}
		for _, name := range m.indexed().out.names {
			if codes[name.tag] == 0 {
				codes[name.tag], next = next, next+1
				x.abbrevs = append(x.abbrevs, abbrev{code: codes[name.tag], tag: name.tag, specs: []spec{x.spec(indexUnit, formUdata), x.spec(indexEntry, formRef4)}})
			}
			spellings := []string{name.plain, name.linkage}
			if bytes.Equal(x.augmentation, []byte("GDB\x00")) {
				// gdb's own indexes have names with their scopes.
				spellings[0] = name.qualified
			}
			for _, text := range slices.Compact(spellings) {
				if text != "" {
					added[text] = wire.AppendFixed(wire.AppendULEB(wire.AppendULEB(added[text], codes[name.tag]), uint64(unit)), 4, name.offset)
				}
			}
		}
	}
	for i := 0; i < len(x.names) && len(added) > 0; i++ {
		r := wire.At(u.strings().str, x.names[i].text)
		if text := r.CString(); added[string(text)] != nil {
			x.names[i].added = added[string(text)]
			delete(added, string(text))
		}
	}
	for _, text := range slices.Sorted(maps.Keys(added)) {
		offset := max(u.str.size, uint64(len(u.strings().str))) + uint64(len(texts.data))
		x.names = append(x.names, indexedName{hash: nameHash(text), text: offset, added: added[text], isNew: true})
		texts.data = append(append(texts.data, text...), 0)
	}
}

// nameHash is Bernstein's hash of a name in lower case.
func nameHash(name string) uint32 {
	hash := uint32(5381)
	for _, c := range []byte(strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, name)) {
		hash = hash*33 + uint32(c)
	}
	return hash
}

// followEntries returns the new pool of entries, and makes the names point into it.
func (x *nameIndex) followEntries() ([]byte, error) {
	byCode := map[uint64]*abbrev{}
	for i := range x.abbrevs {
		byCode[x.abbrevs[i].code] = &x.abbrevs[i]
	}
	var out table
	var d entry
	// moved holds the new offset of each entry at its old one, since an entry may name its parent's.
	moved := make([]uint32, len(x.pool))
	left := len(x.pool)
	for i := range x.names {
		name := &x.names[i]
		r := wire.At(x.pool, name.series)
		name.series, out.data = uint64(len(out.data)), append(out.data, name.added...)
		for at := r.Pos; !name.isNew; at = r.Pos {
			code := r.ULEB()
			if code == 0 {
				break
			}
			if byCode[code] == nil {
				return nil, errNoAbbrev
			}
			if err := d.read(&r, at, byCode[code], x.encoding); err != nil {
				return nil, err
			}
			if left -= d.end - at; left < 0 {
				return nil, errors.New("names that share their entries")
			}
			moved[at] = uint32(len(out.data))
			x.appendEntry(&out, &d)
		}
		if out.data = append(out.data, 0); r.Err != nil {
			return nil, errCutShort
		}
	}
	for _, a := range x.abbrevs {
		for i, s := range a.specs {
			a.specs[i] = x.widened(s)
		}
	}
	return out.data, out.resolve(func(old uint64) uint64 { return uint64(moved[min(old, uint64(len(moved)-1))]) })
}

// widened gives an offset, which may grow, a form that is wide enough.
func (x *nameIndex) widened(s spec) spec {
	if (s.name == indexEntry || s.name == indexParent) && s.role == isReference && s.width < 4 {
		return x.spec(s.name, formRef4)
	}
	return s
}

// appendEntry appends an entry of the index with its new offset, and another if an old body repeats what it names.
func (x *nameIndex) appendEntry(out *table, d *entry) {
	unit, old := d.number(indexUnit), d.number(indexEntry)
	if a := d.find(indexTypeUnit); a != nil {
		unit = uint64(x.unitCount) + a.value
	}
	offsets := []uint64{old}
	if unit < uint64(len(x.units)) && x.units[unit] != nil && x.units[unit].indexed() != nil {
		updated := &x.units[unit].indexed().out
		if offsets[0] = updated.offsets.find(old); updated.repeats[old] != 0 {
			offsets = append(offsets, updated.repeats[old])
		}
	}
	for _, offset := range offsets {
		out.data = wire.AppendULEB(out.data, d.code)
		for _, a := range d.attributes {
			switch width := int(x.widened(a.spec).width); {
			case a.name == indexEntry && width > 0:
				out.data = wire.AppendFixed(out.data, width, offset)
			case a.name == indexParent && a.role == isReference:
				out.appendField(inInfo, width, a.value, nil)
			default:
				out.data = append(out.data, a.raw...)
			}
		}
	}
}

func (x *nameIndex) encode(pool []byte) []byte {
	var abbrevs []byte
	for _, a := range x.abbrevs {
		abbrevs = wire.AppendULEB(wire.AppendULEB(abbrevs, a.code), a.tag)
		for _, s := range a.specs {
			abbrevs = wire.AppendULEB(wire.AppendULEB(abbrevs, uint64(s.name)), uint64(s.form))
		}
		abbrevs = append(abbrevs, 0, 0)
	}
	abbrevs = append(abbrevs, 0)

	out := wire.AppendFixed(appendLength(nil, x.offsetSize, 0), 4, 5)
	for _, n := range []int{x.unitCount, len(x.units) - x.unitCount, len(x.foreignTypes) / 8, x.buckets, len(x.names), len(abbrevs), len(x.augmentation)} {
		out = wire.AppendFixed(out, 4, uint64(n))
	}
	out = append(out, x.augmentation...)
	for i, offset := range x.oldOffsets {
		if m := x.units[i]; m != nil {
			offset = m.out.info.base
		}
		out = wire.AppendFixed(out, x.offsetSize, offset)
	}
	out = append(out, x.foreignTypes...)
	if x.buckets > 0 {
		bucket := func(name indexedName) int { return int(name.hash) % x.buckets }
		slices.SortStableFunc(x.names, func(a, b indexedName) int { return bucket(a) - bucket(b) })
		buckets := len(out)
		out = append(out, make([]byte, 4*x.buckets)...)
		for i, name := range slices.Backward(x.names) {
			wire.PutFixed(out[buckets+4*bucket(name):][:4], uint64(i+1))
		}
		for _, name := range x.names {
			out = wire.AppendFixed(out, 4, uint64(name.hash))
		}
	}
	for _, name := range x.names {
		out = wire.AppendFixed(out, x.offsetSize, name.text)
	}
	for _, name := range x.names {
		out = wire.AppendFixed(out, x.offsetSize, name.series)
	}
	out = append(append(out, abbrevs...), pool...)
	setLength(out, x.offsetSize)
	return out
}
