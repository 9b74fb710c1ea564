package verify

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

func TestDirectoryCountsAsASearchDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 500 {
		// The addresses repeat, crowd together, or spread over all 32 bits.
		pick := func() vaddr.In { return vaddr.In(random.Uint32() >> random.IntN(32) >> (round % 30)) }
		list := make([]vaddr.In, random.IntN(40))
		for i := range list {
			list[i] = pick()
		}
		if round%7 == 0 {
			list = append(list[:round%2*len(list)], 0, ^vaddr.In(0))
		}
		slices.Sort(list)
		d := newDirectory(list)
		for _, near := range append(slices.Clone(list), pick(), 0) {
			for _, addr := range []vaddr.In{near - 1, near, near + 1} {
				want := len(slices.DeleteFunc(slices.Clone(list), func(other vaddr.In) bool { return other > addr }))
				if got := d.countUpTo(addr); got != want {
					t.Fatalf("%x has %d addresses up to %x, but the directory counts %d", list, want, addr, got)
				}
			}
		}
	}
}
