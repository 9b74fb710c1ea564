package match

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/infer"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

func (e evidence) trust() uint8 {
	return [...]uint8{byPlace: 3, byCallee: 8, byLooseHash: 8, byStrictHash: 12}[e]
}

// inference gathers what is known of an edited function's counts, and guesses the rest.
type inference struct {
	g      *cfg.Graph
	blocks []infer.Estimate
	// edges starts with the graph's. Those from and to the outside follow.
	edges []infer.Edge
}

func newInference(g *cfg.Graph, entries uint64) *inference {
	in := &inference{g: g, blocks: make([]infer.Estimate, len(g.Blocks)), edges: make([]infer.Edge, len(g.Edges))}
	for i, edge := range g.Edges {
		in.edges[i] = infer.Edge{From: int32(edge.From), To: int32(edge.To)}
	}
	in.edges = append(in.edges, infer.Edge{From: infer.Outside, Estimate: infer.Estimate{Count: entries, Trust: byStrictHash.trust()}})
	return in
}

// inferCounts fills in counts, which has its Entries, from those of the old build.
func inferCounts(g *cfg.Graph, p *pairing, counts *cfg.Counts) {
	in := newInference(g, counts.Entries)
	// taken is scratch space: the count of the old edge to each block.
	taken := make([]infer.Estimate, len(p.old.blocks))
	for _, is := range p.paired {
		was := p.new.partner[is]
		in.blocks[is] = infer.Estimate{Count: p.old.blocks[was].Count, Trust: p.how[is].trust()}
		for i, to := range p.old.next[was] {
			taken[to] = infer.Estimate{Count: profile.Add(taken[to].Count, p.old.counts[was][i]), Trust: in.blocks[is].Trust}
		}
		first, end := g.Out(cfg.BlockID(is))
		known := false
		for i := first; i < end; i++ {
			if to := g.Edges[i].To; to != cfg.Exit {
				if old := p.new.partner[p.new.onward[to]]; old != unpaired && taken[old].Trust > 0 {
					in.edges[i].Estimate, taken[old], known = taken[old], infer.Estimate{}, true
				}
			}
		}
		// An unchanged block is taken to branch as it did, even if its successors could not be paired.
		if !known && p.how[is] == byStrictHash && end-first == 2 && len(p.old.next[was]) == 2 {
			for i, count := range p.old.counts[was] {
				in.edges[first+i].Estimate = infer.Estimate{Count: count, Trust: byPlace.trust()}
			}
		}
		for _, to := range p.old.next[was] {
			taken[to] = infer.Estimate{}
		}
	}
	in.solve(counts)
}

// guessCounts is for a function of which only the entries are known. All of it is taken to be warm.
func guessCounts(g *cfg.Graph, counts *cfg.Counts) {
	newInference(g, counts.Entries).solve(counts)
	for id, count := range counts.Blocks {
		counts.Blocks[id] = max(count, 1)
	}
	counts.Sampled = true
}

func (in *inference) solve(counts *cfg.Counts) {
	in.guess()
	for id := range cfg.BlockID(len(in.blocks)) {
		guess := infer.Estimate{Count: in.blocks[id].Count}
		if first, end := in.g.Out(id); first == end {
			in.edges = append(in.edges, infer.Edge{From: int32(id), To: infer.Outside, Estimate: guess})
		}
		if in.g.Blocks[id].Has(cfg.LandingPad) {
			guess.Trust = byStrictHash.trust()
			in.edges = append(in.edges, infer.Edge{From: infer.Outside, To: int32(id), Estimate: guess})
		}
	}
	// A flow that is not quite consistent is still the best there is to lay the blocks out by.
	counts.Blocks, counts.Edges, _ = infer.Repair(in.blocks, in.edges)
	counts.Edges = slices.Clip(counts.Edges[:len(in.g.Edges)])
}

// guess passes the counts on from the blocks that have one, over the edges that have none.
func (in *inference) guess() {
	arriving := make([]uint64, len(in.blocks))
	arriving[0] = in.edges[len(in.g.Edges)].Count
	for _, edge := range in.edges[:len(in.g.Edges)] {
		if edge.To != infer.Outside {
			arriving[edge.To] = profile.Add(arriving[edge.To], edge.Count)
		}
	}
	for _, id := range in.forwardOrder() {
		if in.blocks[id].Trust == 0 {
			in.blocks[id].Count = arriving[id]
		}
		first, end := in.g.Out(id)
		left, weights := in.blocks[id].Count, 0.0
		weight := func(i int) float64 {
			if to := in.edges[i].To; to != infer.Outside && in.blocks[to].Trust > 0 {
				// A successor with a known count first gets the flow that it still lacks. Others share what is left.
				const preference, least = 4, 0.01
				lacks := in.blocks[to].Count - min(in.blocks[to].Count, arriving[to])
				return (float64(min(lacks, in.blocks[id].Count)) + least) * preference
			}
			return float64(in.blocks[id].Count) * in.expected(i)
		}
		for i := first; i < end; i++ {
			left -= min(left, in.edges[i].Count)
			if in.edges[i].Trust == 0 {
				weights += weight(i)
			}
		}
		for i := first; i < end && left > 0; i++ {
			if edge := &in.edges[i]; edge.Trust == 0 {
				edge.Count = uint64(float64(min(left, infer.MaxCount)) * min(weight(i)/weights, 1))
				if edge.To != infer.Outside {
					arriving[edge.To] = profile.Add(arriving[edge.To], edge.Count)
				}
			}
		}
	}
}

// expected returns the odds of an edge that nothing is known of. The compiler lays out what
// it expects in a line, and the arm of a test that makes a call is the rarer one (Ball and Larus,
// "Branch Prediction for Free").
func (in *inference) expected(i int) float64 {
	const forward, toCall = 0.25, 0.1
	edge, odds := in.g.Edges[i], 1.0
	if in.g.Blocks[edge.From].Ending != cfg.CondJump {
		return odds
	}
	if first, _ := in.g.Out(edge.From); i == first && (edge.To == cfg.Exit || edge.To > edge.From) {
		odds = forward
	}
	if edge.To != cfg.Exit && in.g.Blocks[edge.To].Has(cfg.HasCall) {
		odds *= toCall
	}
	return odds
}

// forwardOrder returns the reachable blocks in reverse postorder.
func (in *inference) forwardOrder() (order []cfg.BlockID) {
	type visit struct {
		id   cfg.BlockID
		done int
	}
	seen := make([]bool, len(in.blocks))
	seen[0] = true
	for stack := []visit{{}}; len(stack) > 0; {
		top := &stack[len(stack)-1]
		first, end := in.g.Out(top.id)
		if first+top.done == end {
			order, stack = append(order, top.id), stack[:len(stack)-1]
			continue
		}
		to := in.g.Edges[first+top.done].To
		top.done++
		if to != cfg.Exit && !seen[to] {
			seen[to], stack = true, append(stack, visit{id: to})
		}
	}
	slices.Reverse(order)
	return order
}
