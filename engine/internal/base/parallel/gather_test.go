package parallel

import (
	"slices"
	"testing"
)

func TestGatherKeepsTheOrderOfTheItems(t *testing.T) {
	odd := func(start, end int, found []int) []int {
		for i := start | 1; i < end; i += 2 {
			found = append(found, i)
		}
		return found
	}
	for _, n := range []int{0, 2, 4096, 4098, 100_001} {
		for _, workers := range []Workers{1, 5} {
			if got := Gather(workers, n, odd); !slices.Equal(got, odd(0, n, nil)) {
				t.Errorf("%d workers found %d of %d items, or in another order", workers, len(got), n)
			}
		}
	}
}
