package verify

import (
	"math/bits"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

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
