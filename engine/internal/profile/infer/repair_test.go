package infer

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

const sure = 20

func known(count uint64) Estimate { return Estimate{count, sure} }

// diamond is an if-else, and then a loop of one block.
func diamond() []Edge {
	var edges []Edge
	for _, ends := range [][2]int32{{Outside, 0}, {0, 1}, {0, 2}, {1, 3}, {2, 3}, {3, 3}, {3, Outside}} {
		edges = append(edges, Edge{From: ends[0], To: ends[1]})
	}
	return edges
}

func TestFillsInWhatFollows(t *testing.T) {
	blocks, edges, _ := Repair([]Estimate{known(100), known(10), {}, known(5000)}, diamond())
	if !slices.Equal(blocks, []uint64{100, 10, 90, 5000}) || !slices.Equal(edges, []uint64{100, 10, 90, 10, 90, 4900, 100}) {
		t.Errorf("blocks %v, edges %v", blocks, edges)
	}
}

func TestOutvotesOneWrongCount(t *testing.T) {
	edges := diamond()
	edges[0].Estimate, edges[6].Estimate = known(100), known(100)
	blocks, _, _ := Repair([]Estimate{known(100), known(10), known(70000), known(100)}, edges)
	if blocks[0] != 100 || blocks[1]+blocks[2] != 100 || blocks[2] < 90 {
		t.Errorf("blocks %v", blocks)
	}
}

func TestKeepsGuessesThatFit(t *testing.T) {
	edges := diamond()
	for i, count := range []uint64{100, 30, 70, 30, 70, 0, 100} {
		edges[i].Count = count
	}
	blocks, _, _ := Repair([]Estimate{known(100), {Count: 30}, {Count: 70}, known(100)}, edges)
	if !slices.Equal(blocks, []uint64{100, 30, 70, 100}) {
		t.Errorf("blocks %v", blocks)
	}
}

func checkConserved(t *testing.T, blocks []Estimate, edges []Edge) {
	t.Helper()
	through, along, consistent := Repair(blocks, edges)
	in, out := make([]uint64, len(blocks)+1), make([]uint64, len(blocks)+1)
	for i, edge := range edges {
		out[edge.From+1] += along[i]
		in[edge.To+1] += along[i]
	}
	if !consistent || !slices.Equal(in[1:], through) || !slices.Equal(out[1:], through) || slices.Max(through) > math.MaxInt64 {
		t.Fatalf("%d blocks: consistent is %v, and the flow is not conserved", len(blocks), consistent)
	}
}

// These have dead ends, endless loops and blocks that nothing leads to.
func TestAnyGraphGetsAFlow(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	estimate := func() Estimate { return Estimate{random.Uint64() >> random.IntN(80), uint8(random.IntN(30))} }
	for range 2000 {
		blocks := make([]Estimate, 1+random.IntN(30))
		var edges []Edge
		for b := range blocks {
			blocks[b] = estimate()
			for range random.IntN(4) {
				edges = append(edges, Edge{random.Int32N(int32(len(blocks)+1)) - 1, random.Int32N(int32(len(blocks)+1)) - 1, estimate()})
			}
		}
		checkConserved(t, blocks, edges)
	}
}

// The budget is linear, so a consistent result shows that the work was.
func TestLongFunctionWithGapsStaysInBudget(t *testing.T) {
	const diamonds = 30000
	blocks, edges := make([]Estimate, 3*diamonds+1), []Edge{{From: Outside}, {From: 3 * diamonds, To: Outside}}
	for top := int32(0); top < 3*diamonds; top += 3 {
		blocks[top], blocks[top+1] = known(1000), known(uint64(top%1000))
		edges = append(edges, Edge{From: top, To: top + 1}, Edge{From: top, To: top + 2}, Edge{From: top + 1, To: top + 3}, Edge{From: top + 2, To: top + 3})
	}
	checkConserved(t, blocks, edges)
}
