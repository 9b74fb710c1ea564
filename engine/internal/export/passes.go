package export

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// passCounter tells how often a line of the source ran, from the counts of the blocks that hold its code.
//
// The compiler may have spread the line over blocks that run one after the other, and then it ran as often as the
// hottest. Or it has copied the line into blocks of which only one runs, as it does with the test of a loop or the
// tail of a branch, and then their counts add up. Samples can't tell the two apart, but the counts of edges can:
// a block adds the flow that reaches it without having passed another of the line's blocks in the same iteration.
type passCounter struct {
	graph  *cfg.Graph
	counts *cfg.Counts
	// into lists the edges that were taken to each block, and rank is its place in an order in which only loops lead back.
	into [][]int
	rank []int
	// startsLoop marks the blocks that an edge leads back to.
	startsLoop []bool

	// passed holds for the current line the share of each block's flow that has run the line by the block's end.
	passed map[cfg.BlockID]float64
	// earliest is the least rank of the line's blocks, and steps is how many more edges may be followed for one.
	earliest, steps int
}

// stepsPerBlock keeps the cost linear. Flow that comes from farther away is taken to have passed the line.
const stepsPerBlock = 64

func newPassCounter(g *cfg.Graph, counts *cfg.Counts) *passCounter {
	n := len(g.Blocks)
	p := &passCounter{graph: g, counts: counts, into: make([][]int, n), rank: make([]int, n), startsLoop: make([]bool, n)}
	type visit struct {
		block cfg.BlockID
		done  int
	}
	const unseen, open = 0, -1
	next := n
	// Landing pads are entered by no edge, so any block may start a search.
	for root := range cfg.BlockID(n) {
		if p.rank[root] != unseen {
			continue
		}
		p.rank[root] = open
		for stack := []visit{{block: root}}; len(stack) > 0; {
			top := &stack[len(stack)-1]
			first, end := g.Out(top.block)
			edge := first + top.done
			if top.done++; edge == end {
				p.rank[top.block], next, stack = next, next-1, stack[:len(stack)-1]
				continue
			}
			to := g.Edges[edge].To
			if to == cfg.Exit || counts.Edges[edge] == 0 {
				continue
			}
			p.into[to] = append(p.into[to], edge)
			switch p.rank[to] {
			case open:
				p.startsLoop[to] = true
			case unseen:
				p.rank[to], stack = open, append(stack, visit{block: to})
			}
		}
	}
	return p
}

// hottest returns the greatest count of the blocks.
func (p *passCounter) hottest(blocks []cfg.BlockID) (most uint64) {
	for _, block := range blocks {
		most = max(most, p.counts.Blocks[block])
	}
	return most
}

// passes returns how often the line ran whose code lies in the blocks, of which none is listed twice.
func (p *passCounter) passes(blocks []cfg.BlockID) (sum uint64) {
	if len(blocks) == 1 {
		return p.hottest(blocks)
	}
	blocks = slices.DeleteFunc(slices.Clone(blocks), func(block cfg.BlockID) bool { return p.counts.Blocks[block] == 0 })
	p.passed, p.earliest = make(map[cfg.BlockID]float64, len(blocks)), len(p.rank)
	for _, block := range blocks {
		p.passed[block], p.earliest = 1, min(p.earliest, p.rank[block])
	}
	for _, block := range blocks {
		p.steps = stepsPerBlock
		count := p.counts.Blocks[block]
		sum = profile.Add(sum, count-min(count, toCount(p.arriving(block)*float64(count))))
	}
	return max(sum, p.hottest(blocks))
}

// arriving returns the share of a block's flow that has run the line before the block starts.
func (p *passCounter) arriving(block cfg.BlockID) float64 {
	if p.startsLoop[block] || p.rank[block] <= p.earliest {
		return 0
	}
	if p.steps -= len(p.into[block]); p.steps < 0 {
		return 1
	}
	var passed, all float64
	for _, edge := range p.into[block] {
		from, count := p.graph.Edges[edge].From, float64(p.counts.Edges[edge])
		share, known := p.passed[from]
		if !known {
			share = p.arriving(from)
			p.passed[from] = share
		}
		passed, all = passed+float64(share*count), all+count
	}
	return passed / max(all, 1)
}

// toCount rounds an estimate.
func toCount(estimate float64) uint64 { return uint64(min(estimate+0.5, 1<<63)) }
