package verify

import (
	"math/bits"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// span is the addresses from start up to end.
type span struct{ start, end uint32 }

func (s span) has(addr uint32) bool { return addr-s.start < s.end-s.start }

func (s span) size() uint32 { return s.end - s.start }

// addressSet has a bit for each address that a file loads. It ignores other addresses.
type addressSet struct {
	start uint32
	words []uint64
}

func newAddressSet(file *elffile.File) addressSet {
	start, end := file.Extent()
	return addressSet{start, make([]uint64, (end-start)/64+1)}
}

func (s *addressSet) has(addr uint32) bool {
	i := addr - s.start
	return int(i/64) < len(s.words) && s.words[i/64]>>(i%64)&1 != 0
}

func (s *addressSet) add(addr, size uint32) {
	for i := addr - s.start; size > 0 && int(i/64) < len(s.words); {
		n := min(size, 64-i%64)
		s.words[i/64] |= ^uint64(0) >> (64 - n) << (i % 64)
		i, size = i+n, size-n
	}
}

// bytesAt returns size bytes of one section, or nil. Its capacity reaches the section's end.
func bytesAt(file *elffile.File, addr, size uint32) []byte {
	if data := file.At(addr); uint32(len(data)) >= size {
		return data[:size]
	}
	return nil
}

func isCode(file *elffile.File, addr uint32) bool {
	s := file.SectionAt(addr)
	return s != nil && s.IsCode()
}

// entryTable gives the new entry of a moved function by its old one. Every call asks,
// so it is a hash table of pairs that answers from one cache line, which a map does not.
type entryTable []struct{ old, now uint32 }

func newEntryTable(functions []function) entryTable {
	t := make(entryTable, 2<<bits.Len(uint(len(functions))))
	for i := range functions {
		slot := &t[t.find(functions[i].home.start)]
		slot.old, slot.now = functions[i].home.start, functions[i].newEntry
	}
	return t
}

// find returns the slot of an old entry, or else an empty one.
func (t entryTable) find(old uint32) int {
	i := int(uint64(old*0x9e3779b1) * uint64(len(t)) >> 32)
	for t[i].old != old && t[i].now != 0 {
		i = (i + 1) & (len(t) - 1)
	}
	return i
}
