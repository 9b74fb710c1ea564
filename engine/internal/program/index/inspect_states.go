package index

import "github.com/postlink/postlink/engine/internal/base/flat"

// stateSet is the states of one search, in the order in which they were added. A map would spend more time on hashing
// and clearing than the search takes.
type stateSet struct {
	list []state
	// slots is a hash table of positions in list, plus 1. Its size is a power of two.
	slots []uint32
}

func (s *stateSet) reset() {
	const fewestSlots = 32
	s.list, s.slots = s.list[:0], flat.Cleared(s.slots, fewestSlots)
}

func (s *stateSet) add(item state) {
	slot := s.find(item)
	if *slot != 0 {
		return
	}
	s.list = append(s.list, item)
	*slot = uint32(len(s.list))
	if 2*len(s.list) > len(s.slots) {
		s.slots = flat.Cleared(s.slots, 4*len(s.slots))
		for i, known := range s.list {
			*s.find(known) = uint32(i + 1)
		}
	}
}

// find returns the slot of an item, or else an empty one.
func (s *stateSet) find(item state) *uint32 {
	const multiplier = 0x9e3779b97f4a7c15
	hash := (uint64(item.addr) ^ uint64(item.path.Reg)<<32 ^ uint64(item.path.Offsets[0]^item.path.Offsets[1]<<8)<<38) * multiplier
	for at := hash >> 40; ; at++ {
		if slot := &s.slots[at&uint64(len(s.slots)-1)]; *slot == 0 || s.list[*slot-1] == item {
			return slot
		}
	}
}
