package ingest

import (
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/profile/infer"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// A native compiler's layout shows what it expects of a branch.
const (
	forwardTaken  = 0.2
	backwardTaken = 0.5
	// rarely is for the cold part and for landing pads.
	rarely = 1e-3
)

// The layout of code with many checks shows next to nothing, so its shape has to. These are the odds
// of a branch's way against the other, fitted to the counts of a linker and 13 test suites.
const (
	leavesLoopOdds = 0.37
	// A detour is one block that leads to where the other way goes.
	detourOdds = 0.45
	// A cmp with 0 mostly finds an empty field or a flag that is off. The test of a register goes either way.
	equalsZeroOdds, equalsOtherOdds = 2, 0.67
	takenOdds                       = 0.9
)

// guesses returns the graph's edges, then the entry, then the other ways in and out.
func (b *binder) guesses() []infer.GuessedEdge {
	g := b.graph
	var depths []int32
	if b.hasManyChecks() {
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
	isCold := func(id cfg.BlockID) bool { return b.graph.Blocks[id].Addr-main.Addr >= main.Size }
	switch {
	case taken.To == cfg.Exit:
		return forwardTaken
	case b.graph.Blocks[taken.To].Has(cfg.CallsCold):
		// Any guess above 0 would grow: samples are too few to show that a short block does not run.
		return 0
	case other.To != cfg.Exit && b.graph.Blocks[other.To].Has(cfg.CallsCold):
		return 1
	case other.To != cfg.Exit && b.hasManyChecks():
		forTaken := takenOdds * b.conditionOdds(taken.From) * b.wayOdds(taken, other, depths)
		// The conversion stops the compiler from fusing, which would round differently on some machines.
		return forTaken / (float64(forTaken) + b.wayOdds(other, taken, depths))
	case isCold(taken.To) && !isCold(taken.From):
		return rarely
	case taken.To <= taken.From:
		return backwardTaken
	}
	return forwardTaken
}

// wayOdds goes by where a way leads.
func (b *binder) wayOdds(way, other cfg.Edge, depths []int32) float64 {
	if depths[way.To] < depths[way.From] {
		return leavesLoopOdds
	}
	if first, end := b.graph.Out(way.To); end == first+1 && b.graph.Edges[first].To == other.To {
		return detourOdds
	}
	return 1
}

// conditionOdds returns those of a block's jump being taken, by what it tests.
func (b *binder) conditionOdds(id cfg.BlockID) float64 {
	first, end := b.Instructions(id)
	for i := end - 2; i >= first; i-- {
		inst, code := &b.Listing.Insts[i], b.Listing.Code(i)
		if _, sets := inst.Flags(code); sets == 0 {
			continue
		}
		if !inst.ComparesConstant() {
			return 1
		}
		equal := equalsOtherOdds
		if inst.Imm(code) == 0 {
			equal = equalsZeroOdds
		}
		switch b.graph.Blocks[id].Cond {
		case amd64.Equal:
			return equal
		case amd64.Equal.Invert():
			return 1 / equal
		}
		return 1
	}
	return 1
}
