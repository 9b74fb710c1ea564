package ingest

import (
	"math"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/infer"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// blockCost is the time that reaching a block takes, in instructions. Mispredicted branches show up there.
const blockCost = 4

// fromSamples estimates counts from samples, else from source lines, else from the function's heat alone. It
// returns nil if there is none of these. rough says that the branch records could not be placed, so
// that they count as heat. fits says that nearly all samples fell on the start of an instruction.
func (b *binder) fromSamples(parts []importedPart, rough bool) (counts *cfg.Counts, fits bool) {
	blocks, arrival := make([]infer.SampledBlock, len(b.graph.Blocks)), float64(blockCost)
	if b.model != nil {
		arrival = b.model.BlockCost
	}
	for id := range blocks {
		if first, end := b.Instructions(cfg.BlockID(id)); end > first {
			blocks[id].Cost = float64(end-first) + arrival
		}
	}
	var placed, misplaced, unplaced, heat float64
	calling := map[cfg.BlockID]float64{}
	var lines []profile.Line
	for _, p := range parts {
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
		// A cache miss piles samples on one instruction, while a hot block has them on all. So far Samples is the
		// sum of the square roots of the instructions' samples. Squaring that and dividing by the block's
		// length gives back about the total if they are spread evenly, and much less for a pile.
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
	heat += (placed + misplaced + unplaced) * instructionsPerSample
	if heat == 0 {
		return nil, fits
	}
	// Only the function's heat is known. A sample this small leaves the guessed flow as it is, and the scale then brings that up to the heat.
	const tiny = 1e-6
	for id := range blocks {
		blocks[id].Samples = 0
	}
	blocks[0].Samples = tiny
	return b.estimate(blocks, heat/tiny), fits
}

func isCallOnStack(r profile.Record) bool { return r.Kind == profile.Uses && r.From != 0 }

// addCalls adds what the samples' stacks show. calling has the samples below each block's calls.
func (b *binder) addCalls(blocks []infer.SampledBlock, calling map[cfg.BlockID]float64) {
	if b.model == nil || !b.hasStacks {
		// The block ran, but how often is not known.
		for id := range calling {
			blocks[id].Samples = max(blocks[id].Samples, 1)
		}
		return
	}
	// Code with a model keeps its frame pointers, so its stacks are whole, and a call that is on none was rare.
	for _, call := range b.graph.Calls {
		blocks[call.Block].Cost += b.model.CallCost
	}
	// Many samples below a call mostly mean a slow callee.
	for id, samples := range calling {
		blocks[id].Samples += math.Sqrt(math.Sqrt(samples))
	}
}

func (b *binder) isInstruction(addr vaddr.In) bool {
	i, _ := b.Listing.Find(addr)
	return i >= 0
}

// estimate returns the flow that explains the samples, each of which stands for scale instructions.
func (b *binder) estimate(blocks []infer.SampledBlock, scale float64) *cfg.Counts {
	g := b.graph
	// A block with no count goes to the cold part. Where the compiler has not set the cold paths apart, samples
	// are too few to tell them either, so only the blocks that are known to be unlikely may round to 0.
	keepsWarm := b.model != nil
	edges := b.guesses()
	flow := infer.FromSamples(blocks, edges)
	counts := b.newCounts()
	counts.Sampled, counts.Entries = true, max(toCount(flow[len(g.Edges)]*scale), 1)
	for i, edge := range edges {
		count := toCount(flow[i] * scale)
		if keepsWarm && flow[i] > 0 && edge.From != infer.Outside && !g.Blocks[edge.From].Has(cfg.CallsCold) {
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
