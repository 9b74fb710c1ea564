package ingest

import (
	"math"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/infer"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Costs are in instructions.
const (
	// arrivalCost is what reaching a block adds to its time: mispredicted branches show up there.
	// Run-time checks are always predicted.
	arrivalCost, checkedArrivalCost = 4, 1
	// callCost is the time of a short callee.
	callCost = 30
)

// fromSamples estimates counts from samples, source lines or the function's heat, or returns nil if
// it has none. With rough set, branch records count as heat. fits says that the samples fell on instructions.
func (b *binder) fromSamples(pieces []piece, rough bool) (counts *cfg.Counts, fits bool) {
	blocks, arrival := make([]infer.SampledBlock, len(b.graph.Blocks)), arrivalCost
	if b.hasManyChecks() {
		arrival = checkedArrivalCost
	}
	for id := range blocks {
		if first, end := b.Instructions(cfg.BlockID(id)); end > first {
			blocks[id].Cost = float64(end - first + arrival)
		}
	}
	var placed, misplaced, unplaced, heat float64
	calling := map[cfg.BlockID]float64{}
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
			case isCallOnStack(r) && b.graph.BlockAt(b.address(p.part, r.From)) != cfg.Exit:
				calling[b.graph.BlockAt(b.address(p.part, r.From))] += count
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
		// A cache miss piles samples on one instruction, while a hot block has them all
		// over. Squaring the mean of their roots keeps the second and discounts the first.
		for id, block := range blocks {
			if block.Samples > block.Cost {
				blocks[id].Samples *= block.Samples / block.Cost
			}
		}
		b.addCalls(blocks, calling)
		return b.estimate(blocks, instructionsPerSample), true
	case b.placeLines(lines, blocks):
		return b.estimate(blocks, 1), fits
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
	return b.estimate(blocks, heat/trace), fits
}

func isCallOnStack(r profile.Record) bool { return r.Kind == profile.Uses && r.From != 0 }

// addCalls adds what the samples' stacks show. calling has the samples below each block's calls.
func (b *binder) addCalls(blocks []infer.SampledBlock, calling map[cfg.BlockID]float64) {
	if !b.hasManyChecks() || !b.hasStacks {
		// The block ran, but how often is not known.
		for id := range calling {
			blocks[id].Samples = max(blocks[id].Samples, 1)
		}
		return
	}
	// Such code keeps its frame pointers, so a call that is on no stack was rare.
	for _, call := range b.graph.Calls {
		blocks[call.Block].Cost += callCost
	}
	// Many samples below a call mostly mean a slow callee.
	for id, samples := range calling {
		blocks[id].Samples += math.Sqrt(math.Sqrt(samples))
	}
}

func (b *binder) hasManyChecks() bool { return b.Index.Funcs[b.graph.Func].Has(index.ManyChecks) }

func (b *binder) isInstruction(addr uint32) bool {
	i, _ := b.Listing.Find(addr)
	return i >= 0
}

// estimate returns the flow that explains the samples, each of which stands for scale instructions.
func (b *binder) estimate(blocks []infer.SampledBlock, scale float64) *cfg.Counts {
	g := b.graph
	// The compiler has not set the cold paths apart, and samples can't either.
	keepsAll := b.hasManyChecks()
	edges := b.guesses()
	flow := infer.FromSamples(blocks, edges)
	counts := b.newCounts()
	counts.Sampled, counts.Entries = true, max(whole(flow[len(g.Edges)]*scale), 1)
	for i, edge := range edges {
		count := whole(flow[i] * scale)
		if keepsAll && flow[i] > 0 && edge.From != infer.Outside && !g.Blocks[edge.From].Has(cfg.CallsCold) {
			count = max(count, 1)
		}
		if i < len(g.Edges) {
			counts.Edges[i] = count
		}
		if edge.From != infer.Outside {
			counts.Blocks[edge.From] = profile.Add(counts.Blocks[edge.From], count)
		}
	}
	counts.Blocks[0] = max(counts.Blocks[0], 1)
	return counts
}
