package index

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// stateSet is the states of one search, in the order in which they were added. A map would spend more time on hashing
// and clearing than the search takes.
type stateSet struct {
	// list has at most maxSteps states, as no search gets further.
	list []state
	// slots is a hash table. It is not cleared for each search: a slot with another search's number is empty.
	slots  *[1 << slotBits]stateKey
	search uint64
}

// stateKey is a state in two words. The top bits of place hold the number of the search.
type stateKey struct{ place, offsets uint64 }

const (
	slotBits    = 12
	searchShift = 55
	// The table never fills.
	_ = uint(1<<slotBits - 2*maxSteps)
)

func (s *stateSet) reset() {
	s.list, s.search = s.list[:0], s.search+1<<searchShift
	if s.slots == nil {
		s.slots = new([1 << slotBits]stateKey)
	} else if s.search == 0 {
		clear(s.slots[:])
		s.search = 1 << searchShift
	}
}

func (s *stateSet) add(addr vaddr.In, p *arch.Path) {
	const multiplier = 0x9e3779b97f4a7c15
	place := uint64(addr) | uint64(p.Reg)<<32 | uint64(p.Age)<<40 | bitIf(p.Displaced)<<48 | bitIf(p.FromGOT)<<49 | bitIf(p.Stale)<<50 | uint64(p.Depth&15)<<51
	key := stateKey{place | s.search, uint64(uint32(p.Offsets[0])) | uint64(p.Offsets[1])<<32}
	for at := (place + key.offsets*multiplier) * multiplier >> (64 - slotBits); len(s.list) < maxSteps; at++ {
		switch slot := &s.slots[at%(1<<slotBits)]; {
		case slot.place>>searchShift != s.search>>searchShift:
			*slot, s.list = key, append(s.list, state{})
			s.list[len(s.list)-1].addr, s.list[len(s.list)-1].path = addr, *p
			return
		case *slot == key:
			return
		}
	}
}

func bitIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}
