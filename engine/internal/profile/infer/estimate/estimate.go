// Package estimate turns samples, which say where time went, into a flow that
// says how often each edge of a graph was taken.
//
// Samples are few and noisy, so the flow starts as the guess that the compiler's
// own layout implies, and moves away from it only as far as they give reason to.
package estimate

import "math"

// Outside is the far end of an edge into or out of the function.
const Outside = -1

// Block is the evidence about one block.
type Block struct {
	// Cost is the number of samples expected for one unit of flow. With 0 the block says nothing.
	Cost    float64
	Samples float64
}

// Edge is an edge with a first guess: the share of its source's flow that it
// takes, or for an edge from Outside its share of the entries.
type Edge struct {
	From, To int32
	Guess    float64
}

const (
	guessSweeps = 8
	fitSweeps   = 40
	// doubt is added to both the samples seen in a block and those expected. Over
	// all sweeps the first guess weighs about as much as doubt/fitSweeps samples.
	doubt = 20
	// floor keeps every edge able to grow.
	floor = 1e-5
)

// Flow returns the flow on each edge. Every block needs an edge out.
func Flow(blocks []Block, edges []Edge) []float64 {
	g := newGraph(len(blocks), edges)
	for range guessSweeps {
		for b := range blocks {
			through := max(g.sum(g.in.of(b)), floor)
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
func (g *graph) fit(b int, block Block) {
	in, out := g.sum(g.in.of(b)), g.sum(g.out.of(b))
	if len(g.in.of(b)) == 0 {
		in = out
	}
	through := math.Sqrt(in * out)
	if through == 0 {
		return
	}
	// The conversion stops the compiler from fusing, which would round differently on some machines.
	through *= (block.Samples + doubt) / (float64(block.Cost*through) + doubt)
	g.scale(g.in.of(b), through/in)
	g.scale(g.out.of(b), through/g.sum(g.out.of(b)))
}

type graph struct {
	in, out adjacency
	flow    []float64
}

func newGraph(blocks int, edges []Edge) *graph {
	g := &graph{
		in:   newAdjacency(blocks, edges, func(e Edge) int32 { return e.To }),
		out:  newAdjacency(blocks, edges, func(e Edge) int32 { return e.From }),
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

func newAdjacency(blocks int, edges []Edge, end func(Edge) int32) adjacency {
	// Outside takes the first list, and filling moves each start up to the next one.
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
