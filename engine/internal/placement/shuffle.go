package placement

import (
	"math/rand/v2"

	"github.com/postlink/postlink/engine/internal/cfg"
	"github.com/postlink/postlink/engine/internal/emit"
	"github.com/postlink/postlink/engine/internal/index"
	"github.com/postlink/postlink/engine/internal/match"
	"github.com/postlink/postlink/engine/internal/parallel"
)

// Shuffled moves and splits every function that has a graph, in an order that
// follows from the seed. A good layout hides missed references; this exposes them.
func Shuffled(x *index.Index, functions []match.Function, seed uint64, workers parallel.Workers) *Text {
	codes := make([]*emit.Code, len(functions))
	assemblers := emit.Assemblers(x, workers)
	workers.Each(len(functions), func(worker, i int) {
		if g := functions[i].Graph; g != nil {
			codes[i] = assemblers[worker].Assemble(shuffleBlocks(g, rand.New(rand.NewPCG(seed, uint64(g.Func)))))
		}
	})
	text := &Text{}
	for _, code := range codes {
		if code == nil {
			continue
		}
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
