package bind

import (
	"math"

	"github.com/postlink/postlink/engine/internal/cfg"
	"github.com/postlink/postlink/engine/internal/estimate"
	"github.com/postlink/postlink/engine/internal/index"
	"github.com/postlink/postlink/engine/internal/profile"
)

// arrivalCost is what reaching a block adds to its time, in instructions: mispredicted branches show up there.
const arrivalCost = 4

// fromSamples estimates counts from samples, source lines or the function's heat, or returns nil if
// it has none. With rough set, branch records count as heat. fits says that the samples fell on instructions.
func (b *binder) fromSamples(pieces []piece, rough bool) (counts *cfg.Counts, fits bool) {
	blocks := make([]estimate.Block, len(b.graph.Blocks))
	for id := range blocks {
		if first, end := b.Instructions(cfg.BlockID(id)); end > first {
			blocks[id].Cost = float64(end-first) + arrivalCost
		}
	}
	var placed, misplaced, unplaced, heat float64
	var calling []cfg.BlockID
	var lines []profile.Line
	for _, p := range pieces {
		lines = append(lines, p.Lines...)
		if rough && !p.Sampled {
			heat += float64(p.Entries) * instructionsPerBranch
		}
		for _, r := range p.Records {
			switch count := float64(r.Count); {
			case r.Kind == profile.Heat:
				heat += count
			case rough && (r.Kind == profile.Branch || r.Kind == profile.Exit):
				heat += count * instructionsPerBranch
			case r.Kind == profile.Uses && r.From != 0 && b.graph.BlockAt(b.address(p.part, r.From)) != cfg.Exit:
				calling = append(calling, b.graph.BlockAt(b.address(p.part, r.From)))
			case r.Kind != profile.Sample:
			case r.From == profile.UnknownOffset:
				unplaced += count
			case b.isInstruction(b.address(p.part, r.From)):
				blocks[b.graph.BlockAt(b.address(p.part, r.From))].Samples += math.Sqrt(count)
				placed += count
			default:
				misplaced += count
			}
		}
		if len(p.Accesses) > 0 && len(p.Records) == 0 {
			unplaced++
		}
	}
	fits = misplaced <= maxMisfits*(placed+misplaced)
	switch {
	case (placed > 0 || len(calling) > 0) && fits:
		// A call on a sample's stack shows that its block ran, but not how often.
		for _, id := range calling {
			blocks[id].Samples = max(blocks[id].Samples, 1)
		}
		// A cache miss piles samples on one instruction, while a hot block has them all
		// over. Squaring the mean of their roots keeps the second and discounts the first.
		for id, block := range blocks {
			if block.Samples > block.Cost {
				blocks[id].Samples *= block.Samples / block.Cost
			}
		}
		return b.estimate(blocks, instructionsPerSample, placed), true
	case b.placeLines(lines, blocks):
		return b.estimate(blocks, 1, 0), fits
	}
	if heat += (placed + misplaced + unplaced) * instructionsPerSample; heat == 0 {
		return nil, fits
	}
	// Far too little evidence to move the first guess, scaled up.
	const trace = 1e-6
	for id := range blocks {
		blocks[id].Samples = 0
	}
	blocks[0].Samples = trace
	return b.estimate(blocks, heat/trace, 0), fits
}

func (b *binder) isInstruction(addr uint32) bool {
	i, _ := b.Listing.Find(addr)
	return i >= 0
}

// estimate returns the flow that explains the samples, each of which stands for scale instructions.
// ticks is how many of them are real.
func (b *binder) estimate(blocks []estimate.Block, scale, ticks float64) *cfg.Counts {
	g := b.graph
	// The compiler of managed code has not set the cold paths apart, and a few samples can't either.
	const enoughToSplit = 32
	keepsAll := b.Index.Funcs[g.Func].Has(index.IsManaged) && ticks < enoughToSplit
	edges := b.guesses()
	flow := estimate.Flow(blocks, edges)
	counts := b.newCounts()
	counts.Sampled, counts.Entries = true, max(whole(flow[len(g.Edges)]*scale), 1)
	for i, edge := range edges {
		count := whole(flow[i] * scale)
		if keepsAll && flow[i] > 0 && edge.From != estimate.Outside && !g.Blocks[edge.From].Has(cfg.Seldom) {
			count = max(count, 1)
		}
		if i < len(g.Edges) {
			counts.Edges[i] = count
		}
		if edge.From != estimate.Outside {
			counts.Blocks[edge.From] = profile.Add(counts.Blocks[edge.From], count)
		}
	}
	counts.Blocks[0] = max(counts.Blocks[0], 1)
	return counts
}

// The compiler's layout shows what it expects of a branch.
const (
	forwardTaken  = 0.2
	backwardTaken = 0.5
	// rarely is for the cold part and for landing pads.
	rarely = 1e-3
)

// guesses returns the graph's edges, then the entry, then the other ways in and out.
func (b *binder) guesses() []estimate.Edge {
	g := b.graph
	edges := make([]estimate.Edge, len(g.Edges), len(g.Edges)+4)
	edges = append(edges, estimate.Edge{From: estimate.Outside, To: 0, Guess: 1})
	for id := range cfg.BlockID(len(g.Blocks)) {
		first, end := g.Out(id)
		for i := first; i < end; i++ {
			edges[i] = estimate.Edge{From: int32(id), To: int32(g.Edges[i].To), Guess: 1 / float64(end-first)}
		}
		if g.Blocks[id].Ending == cfg.CondJump {
			edges[first].Guess = b.chanceTaken(g.Edges[first])
			edges[first+1].Guess = 1 - edges[first].Guess
		}
		if first == end {
			edges = append(edges, estimate.Edge{From: int32(id), To: estimate.Outside, Guess: 1})
		}
		if g.Blocks[id].Has(cfg.LandingPad) {
			edges = append(edges, estimate.Edge{From: estimate.Outside, To: int32(id), Guess: rarely})
		}
	}
	return edges
}

func (b *binder) chanceTaken(edge cfg.Edge) float64 {
	main := &b.Index.Funcs[b.graph.Func]
	isCold := func(id cfg.BlockID) bool { return b.graph.Blocks[id].Addr-main.Addr >= main.Size }
	switch {
	case edge.To == cfg.Exit:
		return forwardTaken
	case b.graph.Blocks[edge.To].Has(cfg.Seldom):
		// Any guess above 0 would grow: samples are too few to show that a short block does not run.
		return 0
	case b.graph.Blocks[min(edge.From+1, b.graph.Hubs()-1)].Has(cfg.Seldom):
		return 1
	case isCold(edge.To) && !isCold(edge.From):
		return rarely
	case edge.To <= edge.From:
		return backwardTaken
	}
	return forwardTaken
}
