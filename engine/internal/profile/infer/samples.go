package infer

import "math"

// SampledBlock is the evidence about one block.
type SampledBlock struct {
	// Cost is the number of samples expected for one unit of flow. With 0 the block says nothing.
	Cost    float64
	Samples float64
}

// GuessedEdge is an edge with a first guess: the share of its source's flow that it
// takes, or for an edge from Outside its share of the entries.
type GuessedEdge struct {
	From, To int32
	Guess    float64
}

const (
	guessSweeps = 8
	fitSweeps   = 40
	// smoothing is added to both the samples seen in a block and those expected, so that a few samples
	// change little. Over all sweeps, the first guess weighs about as much as smoothing/fitSweeps samples.
	smoothing = 20
	// minFlow keeps flows above 0. Fitting only multiplies, so an edge at 0 could never grow.
	minFlow = 1e-5
)

// FromSamples turns samples, which say where time went, into the flow on each edge. Every block needs an edge out.
//
// Samples are few and noisy. So the flow starts from the edges' guesses, and each sweep over the
// blocks moves it towards the samples: a little where they are few, and far where they are many.
func FromSamples(blocks []SampledBlock, edges []GuessedEdge) []float64 {
	g := newGraph(len(blocks), edges)
	for range guessSweeps {
		for b := range blocks {
			through := max(g.sum(g.in.of(b)), minFlow)
			for _, e := range g.out.of(b) {
				g.flow[e] = through * edges[e].Guess
			}
		}
	}
	var seen, expected float64
	for b, block := range blocks {
		seen, expected = seen+block.Samples, expected+float64(block.Cost*g.sum(g.out.of(b)))
	}
	if seen == 0 || expected == 0 {
		return make([]float64, len(edges))
	}
	for e := range g.flow {
		g.flow[e] *= seen / expected
	}
	for range fitSweeps / 2 {
		for b := range blocks {
			g.fit(b, blocks[b])
		}
		for b := len(blocks) - 1; b >= 0; b-- {
			g.fit(b, blocks[b])
		}
	}
	return g.flow
}

// fit scales a block's edges so that as much flows out as in, and so that this is nearer to its samples.
func (g *graph) fit(b int, block SampledBlock) {
	in, out := g.sum(g.in.of(b)), g.sum(g.out.of(b))
	if len(g.in.of(b)) == 0 {
		in = out
	}
	through := math.Sqrt(in * out)
	if through == 0 {
		return
	}
	// The float64 conversion forbids a fused multiply-add, which would round differently on some machines.
	through *= (block.Samples + smoothing) / (float64(block.Cost*through) + smoothing)
	g.scale(g.in.of(b), through/in)
	g.scale(g.out.of(b), through/g.sum(g.out.of(b)))
}

type graph struct {
	in, out adjacency
	flow    []float64
}

func newGraph(blocks int, edges []GuessedEdge) *graph {
	g := &graph{
		in:   newAdjacency(blocks, edges, func(e GuessedEdge) int32 { return e.To }),
		out:  newAdjacency(blocks, edges, func(e GuessedEdge) int32 { return e.From }),
		flow: make([]float64, len(edges)),
	}
	for i, e := range edges {
		if e.From == Outside {
			g.flow[i] = e.Guess
		}
	}
	return g
}

func (g *graph) sum(edges []int32) (sum float64) {
	for _, e := range edges {
		sum += g.flow[e]
	}
	return sum
}

func (g *graph) scale(edges []int32, factor float64) {
	for _, e := range edges {
		g.flow[e] *= factor
	}
}

// adjacency lists edges by one of their ends.
type adjacency struct{ starts, edges []int32 }

func newAdjacency(blocks int, edges []GuessedEdge, end func(GuessedEdge) int32) adjacency {
	// This is a counting sort. The edges of Outside come first. Placing an edge advances its list's start,
	// so at the end starts[b] has moved from the start of the list before block b's to the start of b's own.
	a := adjacency{make([]int32, blocks+2), make([]int32, len(edges))}
	for _, e := range edges {
		a.starts[end(e)+2]++
	}
	for b := range blocks + 1 {
		a.starts[b+1] += a.starts[b]
	}
	for i, e := range edges {
		a.edges[a.starts[end(e)+1]] = int32(i)
		a.starts[end(e)+1]++
	}
	return a
}

func (a adjacency) of(block int) []int32 { return a.edges[a.starts[block]:a.starts[block+1]] }
