package index

import (
	"sort"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// likelyLength guesses how many bytes a loop reads from a code address: the largest constant in the instructions near
// the read or near where the address was taken, or else a page.
func (j *rangeFinder) likelyLength(in inspection) uint32 {
	const near, longest = 32, 1 << 16
	length := int64(1)
	if id := j.StartingAt(in.value); id == None || j.Funcs[id].Immovable == Unnamed {
		return 1 // constants among the code
	}
	for _, addr := range []vaddr.In{in.origin, in.at} {
		for _, c := range j.constantsNear(addr, near) {
			if start := int64(vaddr.Virtual(j.File.Base, in.value)); !j.File.IsPIC() && c.value > start {
				c.value -= start // the end's address
			}
			if c.value <= longest {
				length = max(length, c.value)
			}
		}
	}
	if length == 1 && in.effect&arch.MaybeStale == 0 && !in.wasLoaded {
		return elffile.PageSize
	}
	return uint32(length)
}

// constant is a number in an instruction. argument is its position among a call's arguments, or -1.
type constant struct {
	value    int64
	argument int
}

// constantsNear returns those in the instructions that start at most so many bytes from addr, with no call between.
func (j *rangeFinder) constantsNear(addr vaddr.In, distance uint32) (constants []constant) {
	id := j.RangeAt(addr)
	if id == None {
		return nil
	}
	if j.listings[id] == nil {
		j.listings[id] = new(rangeListing).of(j.Index, id)
	}
	decoder := j.listings[id]
	insts := decoder.Listing().Insts
	first := sort.Search(len(insts), func(i int) bool { return insts[i].End() > addr })
	end := first
	for first > 0 && vaddr.Distance(insts[first-1].Addr, addr) <= distance && !insts[first-1].Flow.IsCall() {
		first--
	}
	for end < len(insts) && insts[end].Addr <= vaddr.Add(addr, distance) && !insts[end].Flow.IsCall() {
		end++
	}
	for i := first; i < end; i++ {
		if value, argument, ok := decoder.Constant(i); ok {
			constants = append(constants, constant{value, argument})
		}
	}
	return constants
}
