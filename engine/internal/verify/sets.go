package verify

import (
	"math/bits"
	"sync/atomic"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// addressSet has a bit for each address that a file loads. It ignores other addresses.
// Only the blocks that have members take memory. Several workers may add at once, while none asks.
type addressSet struct {
	first  vaddr.In
	size   uint32
	blocks []atomic.Pointer[addressBlock]
}

const addressesInBlock = 1 << 12

type addressBlock [addressesInBlock / 64]uint64

func newAddressSet(file *elffile.File) addressSet {
	start, end := file.Extent()
	size := vaddr.Distance(start, end)&^63 + 64
	return addressSet{start, size, make([]atomic.Pointer[addressBlock], size/addressesInBlock+1)}
}

func (s *addressSet) Has(addr vaddr.In) bool {
	i := uint32(addr - s.first)
	if int(i/addressesInBlock) >= len(s.blocks) {
		return false
	}
	block := s.blocks[i/addressesInBlock].Load()
	return block != nil && block[i%addressesInBlock/64]>>(i%64)&1 != 0
}

func (s *addressSet) add(addr vaddr.In, size uint32) {
	for i := vaddr.Distance(s.first, addr); size > 0 && i < s.size; {
		block, n := &s.blocks[i/addressesInBlock], min(size, 64-i%64)
		if block.Load() == nil {
			block.CompareAndSwap(nil, new(addressBlock))
		}
		atomic.OrUint64(&block.Load()[i%addressesInBlock/64], ^uint64(0)>>(64-n)<<(i%64))
		i, size = i+n, size-n
	}
}

// groups yields the first address of each group of 64 that has a member.
func (s *addressSet) groups(yield func(vaddr.In) bool) {
	for i := range s.blocks {
		block := s.blocks[i].Load()
		for n := 0; block != nil && n < len(block); n++ {
			if block[n] != 0 && !yield(vaddr.Add(s.first, uint32(i*addressesInBlock+64*n))) {
				return
			}
		}
	}
}

// directory finds an address's place in a sorted list, with a few steps that stay in one or two cache lines.
type directory[P vaddr.Place] struct {
	sorted []P
	// The addresses from the first on are cut into buckets of 1<<shift. below counts those that lie before each bucket.
	below []uint32
	shift int
}

func newDirectory[P vaddr.Place](sorted []P) directory[P] {
	if len(sorted) == 0 {
		return directory[P]{}
	}
	span := uint32(sorted[len(sorted)-1] - sorted[0])
	d := directory[P]{sorted: sorted, shift: bits.Len32(span / uint32(len(sorted)))}
	d.below = make([]uint32, int(span>>d.shift)+2)
	for _, addr := range sorted {
		d.below[min(uint32(addr-sorted[0]), span)>>d.shift+1]++
	}
	for i := 1; i < len(d.below); i++ {
		d.below[i] += d.below[i-1]
	}
	return d
}

// countUpTo returns how many of the list's addresses are addr or lower.
func (d *directory[P]) countUpTo(addr P) int {
	if len(d.sorted) == 0 || addr < d.sorted[0] {
		return 0
	}
	bucket := min(int(uint32(addr-d.sorted[0])>>d.shift), len(d.below)-2)
	low, high := int(d.below[bucket]), int(d.below[bucket+1])
	for low < high {
		if middle := (low + high) / 2; d.sorted[middle] <= addr {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// entryTable gives the new entry of a moved function by its old one. It is consulted for every call,
// so it is a flat hash table, which needs one cache line for an answer where a map needs several.
type entryTable []struct {
	old vaddr.In
	now vaddr.Out
}

func newEntryTable(functions []function) entryTable {
	t := make(entryTable, 2<<bits.Len(uint(len(functions))))
	for i := range functions {
		slot := &t[t.find(functions[i].home.Start)]
		slot.old, slot.now = functions[i].home.Start, functions[i].newEntry
	}
	return t
}

// find returns the slot of an old entry, or else an empty one.
func (t entryTable) find(old vaddr.In) int {
	i := int(uint64(uint32(old)*0x9e3779b1) * uint64(len(t)) >> 32)
	for t[i].old != old && t[i].now != 0 {
		i = (i + 1) & (len(t) - 1)
	}
	return i
}
