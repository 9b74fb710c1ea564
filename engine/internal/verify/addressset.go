package verify

import (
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
