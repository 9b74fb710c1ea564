package index

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

func TestAStateSetKeepsTheFirstOfEachStateInEverySearch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	paths := []arch.Path{
		{}, {Reg: 1}, {Depth: 1}, {Displaced: true}, {FromGOT: true}, {Stale: true}, {Age: 1}, {Offsets: [2]int32{-1, 0}}, {Offsets: [2]int32{0, -1}},
	}
	var set stateSet
	// The searches' numbers start again in this time.
	for search := range 1100 {
		var want []state
		set.reset()
		seen, places := map[state]bool{}, uint32(5)
		if search%512 == 0 {
			places = maxSteps
		}
		for range 4 * places {
			s := state{vaddr.In(random.Uint32N(places)), paths[random.IntN(len(paths))]}
			if set.add(s.addr, &s.path); !seen[s] && len(want) < maxSteps {
				seen[s], want = true, append(want, s)
			}
		}
		if !slices.Equal(set.list, want) {
			t.Fatalf("search %d has %v, not %v", search, set.list, want)
		}
	}
}

func TestSortedByIsAStableSort(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	byValue := func(a, b cell) int { return cmp.Compare(a.value, b.value) }
	for n := range 200 {
		var list []cell
		for i := range n {
			list = append(list, cell{vaddr.In(random.Uint32N(40) << (n % 27)), vaddr.In(random.Uint32N(3)), arch.Path{Age: uint8(i)}})
		}
		want := slices.SortedStableFunc(slices.Values(list), func(a, b cell) int { return cmp.Or(cmp.Compare(a.place, b.place), byValue(a, b)) })
		if got := sortedBy(list, func(c *cell) vaddr.In { return c.place }, byValue); !slices.Equal(got, want) {
			t.Fatalf("got %v, not %v", got, want)
		}
	}
}

func TestABitmapFindsEachAddressInTurn(t *testing.T) {
	set, want := bitmap{100, make([]uint64, 5)}, []vaddr.In{103, 163, 164, 356}
	for _, addr := range append(want, 101, 400) {
		set.add(addr)
	}
	var got []vaddr.In
	for addr := set.next(102, 400); addr < 400; addr = set.next(addr+1, 400) {
		got = append(got, addr)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, not %v", got, want)
	}
}

func TestMergeRunsIsAStableSort(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for n := range 200 {
		var refs []Ref
		for i := range n {
			refs = append(refs, Ref{Site: vaddr.In(i%(1+n/7) + random.IntN(3)), Target: vaddr.In(i)})
		}
		if want := slices.SortedStableFunc(slices.Values(refs), bySite); !slices.Equal(mergeRuns(refs), want) {
			t.Fatalf("got %v, not %v", refs, want)
		}
	}
}

func TestDifferentCellsNeverTie(t *testing.T) {
	paths := []arch.Path{{}, {Reg: 1}, {Depth: 1}, {Displaced: true}, {FromGOT: true}, {Stale: true}, {Age: 1}, {Offsets: [2]int32{0, 8}}}
	for _, p := range paths {
		for _, q := range paths {
			a, b := cell{path: p}, cell{path: q}
			if order := compareCells(a, b); (order == 0) != (p == q) || order != -compareCells(b, a) {
				t.Errorf("%+v and %+v compare as %d", p, q, order)
			}
		}
	}
}
