package order

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

func sized(size uint32, counts ...uint64) []Node {
	nodes := make([]Node, len(counts))
	for i, count := range counts {
		nodes[i] = Node{size, count}
	}
	return nodes
}

func TestOrderBlocks(t *testing.T) {
	for _, c := range []struct {
		name  string
		nodes []Node
		edges []Edge
		want  []int32
	}{
		{"empty", nil, nil, nil},
		{"one block", sized(8, 1), []Edge{{0, 0, 5}}, []int32{0}},
		{"no profile", sized(8, 0, 0, 0, 0), []Edge{{0, 2, 0}, {0, 1, 0}, {1, 2, 0}, {2, 3, 0}}, []int32{0, 1, 2, 3}},
		{"likely arm falls through", sized(8, 100, 1, 99, 100),
			[]Edge{{0, 1, 1}, {0, 2, 99}, {1, 3, 1}, {2, 3, 99}}, []int32{0, 2, 3, 1}},
		{"tie keeps the order", sized(8, 100, 50, 50), []Edge{{0, 2, 50}, {0, 1, 50}}, []int32{0, 1, 2}},
		{"entry stays first in a loop", sized(8, 100, 1, 99), []Edge{{0, 1, 1}, {0, 2, 99}, {2, 0, 99}}, []int32{0, 2, 1}},
		{"loop test moves to the bottom", sized(8, 1, 101, 100, 1),
			[]Edge{{0, 1, 1}, {1, 2, 100}, {2, 1, 100}, {1, 3, 1}}, []int32{0, 2, 1, 3}},
		{"a chain is split for a side arm", sized(8, 100, 100, 45),
			[]Edge{{0, 1, 55}, {0, 2, 45}, {2, 1, 45}}, []int32{0, 2, 1}},
		{"cold runs stay whole and last", sized(8, 5, 0, 0, 0, 5),
			[]Edge{{0, 1, 0}, {0, 4, 5}, {1, 3, 0}}, []int32{0, 4, 1, 3, 2}},
		{"unreached cycle", sized(8, 1, 9, 9, 9), []Edge{{1, 3, 9}, {3, 2, 9}, {2, 1, 9}}, []int32{0, 1, 3, 2}},
		{"empty blocks and huge counts", sized(0, 1<<63, 1<<63, 1<<63), []Edge{{0, 2, 1 << 63}, {2, 1, 1 << 63}}, []int32{0, 2, 1}},
	} {
		if got := new(Scratch).OrderBlocks(c.nodes, c.edges); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

// modelScore is the paper's formula, written without the code under test.
func modelScore(nodes []Node, edges []Edge, order []int32) float64 {
	address, successors := make([]float64, len(nodes)), make([]int, len(nodes))
	end := 0.0
	for _, n := range order {
		address[n] = end
		end += float64(nodes[n].Size)
	}
	for _, e := range edges {
		successors[e.From]++
	}
	total := 0.0
	for _, e := range edges {
		distance := address[e.To] - address[e.From] - float64(nodes[e.From].Size)
		weight := 0.1 * max(0, min(1-distance/1024, 1+distance/640))
		if distance == 0 {
			weight = 1
			if successors[e.From] == 1 {
				weight = 1.05
			}
		}
		total += weight * float64(e.Count)
	}
	return total
}

// randomFunction makes a graph of mostly short, mostly biased branches, and
// counts random walks through it.
func randomFunction(rng *rand.Rand, n int) ([]Node, []Edge) {
	nodes, first, bias := make([]Node, n), make([]int, n+1), make([]float64, n)
	var edges []Edge
	for i := range nodes {
		nodes[i].Size = 2 + rng.Uint32N(60)
		bias[i] = rng.Float64()
		near, far := min(i+1+rng.IntN(2), n-1), min(max(i-3+rng.IntN(12), 0), n-1)
		if i < n-1 {
			edges = append(edges, Edge{From: int32(i), To: int32(near)})
			if far != near && rng.IntN(4) > 0 {
				edges = append(edges, Edge{From: int32(i), To: int32(far)})
			}
		}
		first[i+1] = len(edges)
	}
	for range 50 {
		at := 0
		for nodes[0].Count++; at != n-1; nodes[at].Count++ {
			taken := first[at]
			if rng.Float64() < 0.9*bias[at] {
				taken = first[at+1] - 1
			}
			edges[taken].Count++
			at = int(edges[taken].To)
		}
	}
	return nodes, edges
}

// permute calls visit with every arrangement of order[from:].
func permute(order []int32, from int, visit func()) {
	if from == len(order) {
		visit()
	}
	for i := from; i < len(order); i++ {
		order[from], order[i] = order[i], order[from]
		permute(order, from+1, visit)
		order[from], order[i] = order[i], order[from]
	}
}

func checkPermutation(t *testing.T, order []int32, n int) {
	t.Helper()
	if len(order) != n {
		t.Fatalf("got %d nodes, want %d", len(order), n)
	}
	for i, id := range slices.Sorted(slices.Values(order)) {
		if int(id) != i {
			t.Fatalf("node %d is missing or repeated", i)
		}
	}
}

func TestBlockOrderIsNearlyOptimal(t *testing.T) {
	const graphs = 500
	sum := 0.0
	for seed := range uint64(graphs) {
		rng := rand.New(rand.NewPCG(seed, 0))
		nodes, edges := randomFunction(rng, 3+rng.IntN(6))
		order := new(Scratch).OrderBlocks(nodes, edges)
		got, best := modelScore(nodes, edges, order), 0.0
		permute(order, 1, func() { best = max(best, modelScore(nodes, edges, order)) })
		if got < 0.8*best {
			t.Errorf("seed %d: score %.1f, optimum %.1f", seed, got, best)
		}
		sum += got / best
	}
	if mean := sum / graphs; mean < 0.995 {
		t.Errorf("mean share of the optimum is %.4f", mean)
	}
}

// Stale profiles break flow conservation, so any graph must give a valid order.
func TestArbitraryGraphsGiveRepeatablePermutations(t *testing.T) {
	var reused Scratch
	for seed := range uint64(2000) {
		rng := rand.New(rand.NewPCG(seed, 1))
		nodes := make([]Node, 1+rng.IntN(40))
		for i := range nodes {
			nodes[i] = Node{rng.Uint32N(4) * rng.Uint32N(200), rng.Uint64N(3) * rng.Uint64N(100)}
		}
		edges, calls := make([]Edge, rng.IntN(3*len(nodes))), []Call(nil)
		for i := range edges {
			e := Edge{rng.Int32N(int32(len(nodes))), rng.Int32N(int32(len(nodes))), rng.Uint64N(3) * rng.Uint64N(100)}
			edges[i], calls = e, append(calls, Call{e.From, e.To, vaddr.Offset(rng.Uint32N(100)), e.Count})
		}
		blocks, functions := new(Scratch).OrderBlocks(nodes, edges), OrderFunctions(nodes, calls)
		checkPermutation(t, blocks, len(nodes))
		checkPermutation(t, functions, len(nodes))
		if blocks[0] != 0 {
			t.Fatalf("seed %d: block %d displaced the entry", seed, blocks[0])
		}
		if !slices.Equal(blocks, reused.OrderBlocks(nodes, edges)) || !slices.Equal(functions, OrderFunctions(nodes, calls)) {
			t.Fatalf("seed %d: a second run differs", seed)
		}
	}
}

func TestPathLongerThanAChainIsKept(t *testing.T) {
	const n = 5 * maxBlockChain
	nodes, want := make([]Node, n+1), []int32{0}
	var edges []Edge
	for i := int32(n - 1); i > 0; i-- {
		from := want[len(want)-1]
		nodes[from], nodes[i] = Node{8, 7}, Node{8, 7}
		edges, want = append(edges, Edge{from, n, 0}, Edge{from, i, 7}), append(want, i)
	}
	if !slices.Equal(new(Scratch).OrderBlocks(nodes, edges), append(want, n)) {
		t.Error("the only executed path is not laid out straight")
	}
}

// interpreter makes a dispatch block with n handlers that all return to it.
func interpreter(rng *rand.Rand, n int) ([]Node, []Edge) {
	nodes, edges := sized(16, 1, 1), []Edge{{0, 1, 1}}
	for i := range int32(n) {
		count := 1 + rng.Uint64N(1000)
		nodes[1].Count += count
		nodes = append(nodes, Node{8 + rng.Uint32N(60), count})
		edges = append(edges, Edge{1, i + 2, count}, Edge{i + 2, 1, count})
	}
	return nodes, edges
}

func BenchmarkOrderBlocks(b *testing.B) {
	for _, shape := range []struct {
		name string
		make func(*rand.Rand, int) ([]Node, []Edge)
	}{{"branches", randomFunction}, {"interpreter", interpreter}} {
		for _, n := range []int{16, 500, 5000, 50000} {
			b.Run(fmt.Sprint(shape.name, "/", n), func(b *testing.B) {
				nodes, edges := shape.make(rand.New(rand.NewPCG(1, 2)), n)
				b.ReportAllocs()
				for b.Loop() {
					new(Scratch).OrderBlocks(nodes, edges)
				}
			})
		}
	}
}
