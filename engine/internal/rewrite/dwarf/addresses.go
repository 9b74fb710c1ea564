package dwarf

import (
	"errors"
)

// addressTable is a group's part of .debug_addr. Nothing in it says what a slot is
// for, so each takes the new value that its first user asks for.
type addressTable struct {
	old     []byte
	values  []uint64
	claimed []bool
	added   map[uint64]uint64
}

var errAddressIndex = errors.New("an index outside its address table")

func (t *addressTable) at(index uint64) (uint64, error) {
	if index >= uint64(len(t.old)/addressSize) {
		return 0, errAddressIndex
	}
	r := readerAt(t.old, index*addressSize)
	return r.fixed(addressSize), nil
}

// of returns the old address that an attribute holds or names.
func (t *addressTable) of(a *attribute) (uint64, error) {
	if a.form == formAddr {
		return a.value, nil
	}
	return t.at(a.value)
}

func (t *addressTable) bounds(low, high *attribute) (r interval, err error) {
	if r.start, err = t.of(low); err != nil || !high.isAddress() {
		r.end = r.start + high.value
		return r, err
	}
	r.end, err = t.of(high)
	return r, err
}

// startEditing makes the copy that changes.
func (t *addressTable) startEditing() {
	count := len(t.old) / addressSize
	t.values, t.claimed, t.added = make([]uint64, count), make([]bool, count), map[uint64]uint64{}
	for i := range t.values {
		t.values[i], _ = t.at(uint64(i))
	}
}

// claim returns a slot that holds addr: the given one, unless that must hold something else.
func (t *addressTable) claim(index, addr uint64) uint64 {
	if t.claimed[index] && t.values[index] != addr {
		return t.add(addr)
	}
	t.claimed[index], t.values[index] = true, addr
	return index
}

func (t *addressTable) add(addr uint64) uint64 {
	index, ok := t.added[addr]
	if !ok {
		index = uint64(len(t.values))
		t.values, t.added[addr] = append(t.values, addr), index
	}
	return index
}

// set changes an attribute that of has read, and reports whether its form allows that.
func (t *addressTable) set(a *attribute, addr uint64) bool {
	if a.form == formAddr {
		return a.set(addr)
	}
	return a.set(t.claim(a.value, addr))
}

func (t *addressTable) setBounds(low, high *attribute, r interval) bool {
	if high.isAddress() {
		return t.set(low, r.start) && t.set(high, r.end)
	}
	return t.set(low, r.start) && high.set(r.end-r.start)
}

// tableAt returns a reader for the rest of the DWARF 5 table whose header ends at base, with rest bytes after its length.
func tableAt(section []byte, base uint64, enc encoding, rest int) reader {
	r := readerAt(section, base-uint64(lengthSize(enc.offsetSize)+rest))
	table, offsetSize := r.record()
	table.bad = table.bad || offsetSize != enc.offsetSize
	return table
}

// addressHeaderRest is the size of a table's version, address size and segment size.
const addressHeaderRest = 4

// appendTableHeader starts a DWARF 5 table of addresses or lists, in which size bytes follow.
func appendTableHeader(dst []byte, enc encoding, size int) []byte {
	return append(appendLength(dst, enc.offsetSize, addressHeaderRest+size), 5, 0, addressSize, 0)
}

func (t *addressTable) encode(enc encoding) (a addition) {
	if enc.version == 5 {
		a.header = appendTableHeader(nil, enc, addressSize*len(t.values))
	}
	a.data = make([]byte, 0, addressSize*len(t.values))
	for _, value := range t.values {
		a.data = appendFixed(a.data, addressSize, value)
	}
	return a
}
