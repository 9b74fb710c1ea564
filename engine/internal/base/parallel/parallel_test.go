package parallel

import (
	"slices"
	"testing"
)

func TestSelectKeepsTheOrder(t *testing.T) {
	matches := func(item int) bool { return item%7 != 3 }
	for _, n := range []int{0, 1, 4096, 4097, 50000} {
		var want []int
		for item := range n {
			if matches(item) {
				want = append(want, item)
			}
		}
		for _, workers := range []Workers{1, 5} {
			if got := Select(workers, n, matches); !slices.Equal(got, want) {
				t.Errorf("%d workers select other items of %d than a loop does", workers, n)
			}
		}
	}
}
