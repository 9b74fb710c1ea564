package opt

import (
	"math"
	"math/rand/v2"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
)

// Shuffled moves and splits every function that has a graph, and inlines all that it can, by counts and in
// an order that follow from the seed. A good layout hides missed references; this exposes them.
func Shuffled(p *cfg.Input, functions []match.Function, seed uint64, workers parallel.Workers) *Text {
	movable := withGraphs(functions)
	workers.Each(len(movable), func(_, i int) {
		g := movable[i].Graph
		movable[i] = &match.Function{Graph: g, Counts: randomCounts(g, rand.New(rand.NewPCG(^seed, uint64(g.Func))))}
	})
	inliner := newInliner(p, movable, math.Inf(-1), 0, workers)
	codes, assemblers := make([]*emit.Code, len(movable)), emit.Assemblers(p.Index, workers)
	workers.Each(len(movable), func(worker, i int) {
		g := movable[i].Graph
		plan := shuffleBlocks(g, rand.New(rand.NewPCG(seed, uint64(g.Func))))
		inliner.apply(plan, &movable[i].Counts)
		codes[i] = assemblers[worker].Assemble(plan)
	})
	text := &Text{}
	for _, code := range codes {
		text.Hot = append(text.Hot, &code.Fragments[0])
		for i := 1; i < len(code.Fragments); i++ {
			text.Cold = append(text.Cold, &code.Fragments[i])
		}
	}
	random := rand.New(rand.NewPCG(seed, 0))
	shuffle(text.Hot, random)
	shuffle(text.Cold, random)
	return text
}

// randomCounts makes each edge likely, rare or never taken. A quarter of the blocks keep their calls.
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

func shuffleBlocks(g *cfg.Graph, random *rand.Rand) *emit.Plan {
	nodes := make([]emit.Node, g.Hubs())
	for id := range nodes {
		nodes[id] = emit.Node{Block: cfg.BlockID(id), Invert: random.IntN(2) == 0}
		if random.IntN(16) == 0 {
			nodes[id].Align, nodes[id].MaxPadding = 16, uint8(random.IntN(16))
		}
	}
	if len(nodes) == 1 {
		return &emit.Plan{Graph: g, Fragments: [][]emit.Node{nodes}}
	}
	shuffle(nodes[1:], random)
	split := 1 + random.IntN(len(nodes)-1)
	return &emit.Plan{Graph: g, Fragments: [][]emit.Node{nodes[:split], nodes[split:]}}
}

func shuffle[T any](list []T, random *rand.Rand) {
	random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
}
