package ingest

import (
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile/infer"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// A C or C++ compiler puts the path that it expects in a straight line, so the direction of a jump tells
// the chance that it is taken.
const (
	forwardTaken  = 0.2
	backwardTaken = 0.5
	// rarely is for the cold part and for landing pads.
	rarely = 1e-3
)

// guesses returns the edges with their chances before any sample is seen. The graph's own edges come first,
// then the one into the entry, then those into landing pads and out of blocks that have no successor.
func (b *binder) guesses() []infer.GuessedEdge {
	g := b.graph
	var depths []int32
	if b.model != nil {
		depths = g.LoopDepths()
	}
	edges := make([]infer.GuessedEdge, len(g.Edges), len(g.Edges)+4)
	edges = append(edges, infer.GuessedEdge{From: infer.Outside, To: 0, Guess: 1})
	for id := range cfg.BlockID(len(g.Blocks)) {
		first, end := g.Out(id)
		for i := first; i < end; i++ {
			edges[i] = infer.GuessedEdge{From: int32(id), To: int32(g.Edges[i].To), Guess: 1 / float64(end-first)}
		}
		if g.Blocks[id].Ending == cfg.CondJump {
			edges[first].Guess = b.chanceTaken(g.Edges[first], g.Edges[first+1], depths)
			edges[first+1].Guess = 1 - edges[first].Guess
		}
		if first == end {
			edges = append(edges, infer.GuessedEdge{From: int32(id), To: infer.Outside, Guess: 1})
		}
		if g.Blocks[id].Has(cfg.LandingPad) {
			edges = append(edges, infer.GuessedEdge{From: infer.Outside, To: int32(id), Guess: rarely})
		}
	}
	return edges
}

func (b *binder) chanceTaken(taken, other cfg.Edge, depths []int32) float64 {
	main := &b.Index.Funcs[b.graph.Func]
	isCold := func(id cfg.BlockID) bool { return !vaddr.Sized(main.Addr, main.Size).Has(b.graph.Blocks[id].Addr) }
	switch {
	case taken.To == cfg.Exit:
		return forwardTaken
	case b.graph.Blocks[taken.To].Has(cfg.CallsCold):
		// Any guess above 0 would grow: samples are too few to show that a short block does not run.
		return 0
	case other.To != cfg.Exit && b.graph.Blocks[other.To].Has(cfg.CallsCold):
		return 1
	case other.To != cfg.Exit && b.model != nil:
		forTaken := b.model.Taken * b.conditionOdds(taken.From) * b.edgeOdds(taken, other, depths)
		// The float64 conversion forbids a fused multiply-add, which would round differently on some machines.
		return forTaken / (float64(forTaken) + b.edgeOdds(other, taken, depths))
	case isCold(taken.To) && !isCold(taken.From):
		return rarely
	case taken.To <= taken.From:
		return backwardTaken
	}
	return forwardTaken
}

// edgeOdds returns the odds of one edge of a conditional jump, by where it leads.
func (b *binder) edgeOdds(edge, other cfg.Edge, depths []int32) float64 {
	if depths[edge.To] < depths[edge.From] {
		return b.model.LeavesLoop
	}
	if first, end := b.graph.Out(edge.To); end == first+1 && b.graph.Edges[first].To == other.To {
		return b.model.EntersThen
	}
	return 1
}

// conditionOdds returns the odds of a block's jump being taken, by what it tests.
func (b *binder) conditionOdds(id cfg.BlockID) float64 {
	first, end := b.Instructions(id)
	constant, jumpsIfEqual, ok := b.Decoder.EqualityTest(first, end, b.graph.Blocks[id].Cond)
	if !ok {
		return 1
	}
	equal := b.model.EqualsOther
	if constant == 0 {
		equal = b.model.EqualsZero
	}
	if jumpsIfEqual {
		return equal
	}
	return 1 / equal
}
