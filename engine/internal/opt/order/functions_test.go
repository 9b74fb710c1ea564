package order

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

func TestOrderFunctions(t *testing.T) {
	for _, c := range []struct {
		name  string
		nodes []Node
		calls []Call
		want  []int32
	}{
		{"empty", nil, nil, nil},
		{"densest first, ties in order", []Node{{100, 0}, {100, 50}, {10, 50}, {100, 50}}, nil, []int32{2, 1, 3, 0}},
		{"callee follows a late call", sized(100, 10, 10, 10), []Call{{2, 0, 90, 10}}, []int32{2, 0, 1}},
		{"small callee precedes an early call", []Node{{1000, 100}, {10, 1}}, []Call{{0, 1, 5, 10}}, []int32{1, 0}},
		{"two families", sized(100, 10, 90, 10, 90), []Call{{0, 2, 90, 10}, {1, 3, 90, 90}}, []int32{1, 3, 0, 2}},
		{"a rare call does not dilute hot code", []Node{{1000, 1e6}, {50000, 10}, {1000, 1e5}, {1000, 1e5}},
			[]Call{{0, 1, 990, 1}, {2, 3, 990, 1e4}}, []int32{0, 2, 3, 1}},
	} {
		if got := OrderFunctions(c.nodes, c.calls); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

// randomProgram makes a call graph with a few very popular callees and counts
// that span many orders of magnitude.
func randomProgram(rng *rand.Rand, n int) ([]Node, []Call) {
	nodes := make([]Node, n)
	for i := range nodes {
		nodes[i].Size = 16 + rng.Uint32N(1<<(4+rng.IntN(7)))
	}
	calls := make([]Call, 6*n)
	for i := range calls {
		from, to := rng.IntN(n), int(math.Pow(float64(n), rng.Float64()))-1
		if i%2 == 0 {
			to = (from + 1 + rng.IntN(50)) % n
		}
		count := 1 + rng.Uint64N(1<<rng.IntN(16))
		calls[i] = Call{int32(from), int32(to), vaddr.Offset(rng.Uint32N(nodes[from].Size)), count}
		nodes[from].Count += count * 10
		nodes[to].Count += count * uint64(nodes[to].Size)
	}
	return nodes, calls
}

func callNearness(nodes []Node, calls []Call, order []int32) float64 {
	address := make([]float64, len(nodes))
	end, total := 0.0, 0.0
	for _, n := range order {
		address[n] = end
		end += float64(nodes[n].Size)
	}
	for _, c := range calls {
		if c.From != c.To {
			total += float64(c.Count) * math.Pow(math.Abs(address[c.To]-address[c.From]-float64(c.Offset)), -0.25)
		}
	}
	return total
}

func TestFunctionOrderIsNearlyOptimal(t *testing.T) {
	const graphs = 200
	sum := 0.0
	for seed := range uint64(graphs) {
		nodes, calls := randomProgram(rand.New(rand.NewPCG(seed, 0)), 6)
		order := OrderFunctions(nodes, calls)
		got, best := callNearness(nodes, calls, order), 0.0
		permute(order, 0, func() { best = max(best, callNearness(nodes, calls, order)) })
		sum += got / best
	}
	if mean := sum / graphs; mean < 0.94 {
		t.Errorf("mean share of the optimum is %.4f", mean)
	}
}

func TestUnitOfWorkDoesNotMatter(t *testing.T) {
	nodes, calls := randomProgram(rand.New(rand.NewPCG(1, 2)), 2000)
	want := OrderFunctions(nodes, calls)
	checkPermutation(t, want, len(nodes))
	for i := range nodes {
		nodes[i].Count *= 1024
	}
	if !slices.Equal(OrderFunctions(nodes, calls), want) {
		t.Error("scaling all counts changed the order")
	}
}

func BenchmarkOrderFunctions(b *testing.B) {
	for _, n := range []int{2500, 25000, 250000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			nodes, calls := randomProgram(rand.New(rand.NewPCG(1, 2)), n)
			b.ReportAllocs()
			for b.Loop() {
				OrderFunctions(nodes, calls)
			}
		})
	}
}
