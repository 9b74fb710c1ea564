package dwarf

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// oldAddresses is .debug_addr from the start of a unit's table on: virtual addresses, which entries name by index.
type oldAddresses []byte

var errAddressIndex = errors.New("an index outside its address table")

func (t oldAddresses) at(index uint64) (uint64, error) {
	if index >= uint64(len(t)/addressSize) {
		return 0, errAddressIndex
	}
	return binary.LittleEndian.Uint64(t[index*addressSize:]), nil
}

// of returns the address that an attribute holds or names.
func (t oldAddresses) of(a *attribute) (uint64, error) {
	if a.form == formAddr {
		return a.value, nil
	}
	return t.at(a.value)
}

// bounds returns the range of DW_AT_low_pc and DW_AT_high_pc. The second is an address or a size.
func (t oldAddresses) bounds(low, high *attribute) (start, end uint64, err error) {
	start, err = t.of(low)
	if err != nil || high.role != isAddress {
		return start, start + high.value, err
	}
	end, err = t.of(high)
	return start, end, err
}

// addressTable collects the addresses that a new unit names by index.
type addressTable struct {
	values []uint64
	// slots is a hash table. It is quicker than a map, and most entries of clang's ask.
	slots []addressSlot
}

// addressSlot holds the low half of an address, and its index plus one.
type addressSlot struct{ low, number uint32 }

// reset empties the table, and then fills it with old addresses that must keep their indexes.
func (t *addressTable) reset(kept oldAddresses) {
	t.values = t.values[:0]
	for ; len(kept) >= addressSize; kept = kept[addressSize:] {
		t.values = append(t.values, binary.LittleEndian.Uint64(kept))
	}
	t.rehash()
}

func (t *addressTable) rehash() {
	t.slots = flat.Cleared(t.slots, 4<<bits.Len(uint(len(t.values)|63)))
	for i, addr := range t.values {
		*t.slot(addr) = addressSlot{uint32(addr), uint32(i + 1)}
	}
}

// slot puts neighbours close to each other, since they are asked for together.
func (t *addressTable) slot(addr uint64) *addressSlot {
	for hash := addr>>7*0x9e3779b97f4a7c15>>32 + addr&0x7f/8; ; hash++ {
		if slot := &t.slots[hash&uint64(len(t.slots)-1)]; slot.number == 0 || slot.low == uint32(addr) && t.values[slot.number-1] == addr {
			return slot
		}
	}
}

// index returns the index of an address, which it adds if need be.
func (t *addressTable) index(addr uint64) uint64 {
	slot := t.slot(addr)
	if slot.number != 0 {
		return uint64(slot.number - 1)
	}
	t.values = append(t.values, addr)
	if *slot = (addressSlot{uint32(addr), uint32(len(t.values))}); 2*len(t.values) > len(t.slots) {
		t.rehash()
	}
	return uint64(len(t.values) - 1)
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

func (t *addressTable) encode(enc encoding) (header, data []byte) {
	if enc.version == 5 {
		header = appendTableHeader(nil, enc, addressSize*len(t.values))
	}
	return header, slices.Clone(flat.Bytes(t.values))
}
