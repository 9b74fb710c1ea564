package opt

import (
	"math"
	"math/rand/v2"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/opt/inline"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Shuffled plans a stress test: it reorders and splits every function that has a graph, and inlines all that it can, by
// random counts. The seed must not be 0. A real profile leaves most code alone, which hides a missed reference; this exposes it.
func Shuffled(input *cfg.Input, functions []match.Function, seed uint64, workers parallel.Workers) *plan.Plan {
	movable := withGraphs(functions)
	// Each function has generators of its own, so that the result does not depend on which worker takes it.
	workers.Each(len(movable), func(_, i int) {
		g := movable[i].Graph
		movable[i] = &match.Function{Graph: g, Counts: randomCounts(g, rand.New(rand.NewPCG(^seed, uint64(g.Func))))}
	})
	inliner := inline.New(input.Index, movable, inline.Policy{MinSaved: math.Inf(-1)}, workers)
	p := &plan.Plan{Functions: make([]plan.Function, len(movable)), Shuffle: seed}
	keepers := make([]keeper, workers.Count())
	workers.Each(len(movable), func(worker, i int) {
		g, f := movable[i].Graph, &p.Functions[i]
		random := rand.New(rand.NewPCG(seed, uint64(g.Func)))
		*f = plan.Function{Graph: g, Align: leastAlignment(input.Index), Inlines: inliner.Choose(g, &movable[i].Counts), Resumed: inliner.Resumed(g.Func)}
		// A block that moves takes many others along, so only a few are picked, and only in half of the functions.
		if random.IntN(2) == 0 && !staysWhole(input.Index) {
			f.Kept = keepers[worker].choose(input.Index, f, func(id cfg.BlockID) bool { return id == 0 || random.IntN(8) == 0 })
		}
		f.Fragments = shuffleBlocks(input.Index, f, random)
		joinExclusiveBlocks(f)
	})
	return p
}

// randomCounts makes each edge likely, rare or never taken. A quarter of the blocks never ran, and so keep their calls.
func randomCounts(g *cfg.Graph, random *rand.Rand) cfg.Counts {
	const entries = 1000
	counts := cfg.Counts{Entries: entries, Blocks: make([]uint64, len(g.Blocks)), Edges: make([]uint64, len(g.Edges))}
	for i := range counts.Blocks {
		counts.Blocks[i] = random.Uint64N(4)
	}
	for i := range counts.Edges {
		counts.Edges[i] = [...]uint64{0, 1, entries / 2, entries}[random.IntN(4)]
	}
	return counts
}

func shuffleBlocks(x *index.Index, f *plan.Function, random *rand.Rand) [][]plan.Node {
	var nodes []plan.Node
	for id := range f.Graph.Hubs() {
		if f.Keeps(id) {
			continue
		}
		node := plan.Node{Block: id, Invert: random.IntN(2) == 0}
		if random.IntN(16) == 0 {
			node.Align, node.MaxPadding = 16, uint8(random.IntN(16))
		}
		nodes = append(nodes, node)
	}
	shuffle(nodes[1:], random)
	// As in planner.isHot.
	if last := len(nodes) - 1; last > 0 && f.Graph.Blocks[nodes[1].Block].Has(cfg.Restarts) {
		nodes[1], nodes[last] = nodes[last], nodes[1]
	}
	if staysWhole(x) || len(nodes) == 1 {
		return [][]plan.Node{nodes}
	}
	split := 1 + random.IntN(len(nodes)-1)
	if split += sortForSplit(x, f.Graph, nodes[split:]); split == len(nodes) {
		return [][]plan.Node{nodes}
	}
	return [][]plan.Node{nodes[:split], nodes[split:]}
}

func shuffledOrder(p *plan.Plan) (order plan.Order) {
	for i := range p.Functions {
		appendFragments(&order, p, int32(i))
	}
	random := rand.New(rand.NewPCG(p.Shuffle, 0))
	shuffle(order.Hot, random)
	shuffle(order.Cold, random)
	return order
}

func shuffle[T any](list []T, random *rand.Rand) {
	random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
}
