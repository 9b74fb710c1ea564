package cfg

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// One finder serves graph after graph, and its caller may go back or skip far ahead.
func TestRefFinderInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var finder RefFinder
	for range 200 {
		g, last := &Graph{}, vaddr.In(0)
		for range random.IntN(5 * maxRefSteps) {
			last += vaddr.In(1 + random.IntN(4))
			g.Refs = append(g.Refs, index.Ref{Site: last})
		}
		for range 50 {
			start := vaddr.In(random.IntN(int(last) + 3))
			end := start + vaddr.In(random.IntN(12))
			want := slices.DeleteFunc(slices.Clone(g.Refs), func(ref index.Ref) bool { return ref.Site < start || ref.Site >= end })
			if got := finder.In(g, start, end); !slices.Equal(got, want) {
				t.Fatalf("from %d up to %d, the fields are %v, want %v", start, end, got, want)
			}
		}
	}
}
