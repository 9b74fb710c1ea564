package dwarf

import (
	"errors"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// addressTable is a group's part of .debug_addr: virtual addresses, which entries name by index.
//
// One slot can serve as the end of a call and as the start of the next block, and those two may now
// differ. So a slot takes the new value that its first user asks for, and a user that needs another gets a new slot.
type addressTable struct {
	old     []byte
	values  []uint64
	claimed []bool
	added   map[uint64]uint64 // the index of each new slot, by its value
}

var errAddressIndex = errors.New("an index outside its address table")

func (t *addressTable) at(index uint64) (uint64, error) {
	if index >= uint64(len(t.old)/addressSize) {
		return 0, errAddressIndex
	}
	r := wire.At(t.old, index*addressSize)
	return r.Fixed(addressSize), nil
}

// of returns the old address that an attribute holds or names.
func (t *addressTable) of(a *attribute) (uint64, error) {
	if a.form == formAddr {
		return a.value, nil
	}
	return t.at(a.value)
}

// bounds returns the old range of DW_AT_low_pc and DW_AT_high_pc. The second is an address or a size.
func (t *addressTable) bounds(low, high *attribute) (start, end uint64, err error) {
	start, err = t.of(low)
	if err != nil || !high.isAddress() {
		return start, start + high.value, err
	}
	end, err = t.of(high)
	return start, end, err
}

// startEditing copies the old slots, so that they can change.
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

// set gives an address attribute a new value, and reports whether its form can hold that.
// The attribute's old index must be valid.
func (t *addressTable) set(a *attribute, addr uint64) bool {
	if a.form == formAddr {
		return a.set(addr)
	}
	return a.set(t.claim(a.value, addr))
}

func (t *addressTable) setBounds(low, high *attribute, start, end uint64) bool {
	if high.isAddress() {
		return t.set(low, start) && t.set(high, end)
	}
	return t.set(low, start) && high.set(end-start)
}

// tableAt returns a reader for a DWARF 5 table, which stands after the table's length. A unit points
// to base, the end of the header. rest is the size of the header without the length.
func tableAt(section []byte, base uint64, enc encoding, rest int) wire.Reader {
	r := wire.At(section, base-uint64(lengthSize(enc.offsetSize)+rest))
	table, offsetSize := readRecord(&r)
	if offsetSize != enc.offsetSize {
		table.Fail(wire.ErrRange)
	}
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
		a.data = wire.AppendFixed(a.data, addressSize, value)
	}
	return a
}
