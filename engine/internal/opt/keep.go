package opt

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// A cold block gains nothing by moving, and its old bytes stay in the file anyway. So it is kept where it is, if
// all its ways on can be made to lead to the code that now runs. No old instruction is overwritten for that:
//
//	old body:  A  B: ...; jmp C  C  D: ...; call abort        new code:  A: ...; je B
//	                       |                                             C: ...; je D
//	                       +-------- patched to lead here ---------------^
//
// Only a near jump can be patched so. A short jump, a fall-through, an old jump table and an old exception table
// all lead to the old place of their target, which ties the two blocks: the first can be kept only if the second is.
// Thus each instruction runs in just one place, and a breakpoint on it is never missed.

// keeper decides which blocks of one function at a time are kept. Its slices are scratch space.
type keeper struct {
	graph *cfg.Graph
	// moves is indexed by node: a block, or after those a jump table.
	moves []bool
	// The ties to each node form a list. lastTie holds the position in ties of its head, plus one.
	lastTie []int32
	ties    []tie
	pending []int32
}

// tie says that a node must move if another does.
type tie struct{ node, next int32 }

// choose returns whether each block is kept, or nil if none can be. mustMove names the blocks that are wanted in the new code.
func (k *keeper) choose(x *index.Index, f *plan.Function, mustMove func(cfg.BlockID) bool) []bool {
	g := f.Graph
	if !g.OldBodyCanRun {
		return nil
	}
	nodes := int(g.Hubs()) + len(g.Tables)
	k.graph, k.moves, k.lastTie, k.ties = g, flat.Cleared(k.moves, nodes), flat.Cleared(k.lastTie, nodes), k.ties[:0]
	entry := vaddr.Sized(g.Blocks[0].Addr, arch.LongestEntryPatch)
	entry.End = max(entry.End, vaddr.Add(g.Forwarding.Addr, uint32(g.Forwarding.Size)))
	for id := range g.Hubs() {
		if block := &g.Blocks[id]; mustMove(id) || k.usesLabels(id) || entry.Has(block.Addr) || len(f.InlinesIn(id)) > 0 {
			k.move(int32(id))
		} else {
			k.tieToSuccessors(x, id)
		}
	}
	for _, e := range g.Exclusive {
		k.tie(int32(e.Block), int32(e.Load))
		k.tie(int32(e.Load), int32(e.Block))
	}
	k.tieToLandingPads()
	k.tieSwitches(x)
	for len(k.pending) > 0 {
		node := k.pending[len(k.pending)-1]
		k.pending = k.pending[:len(k.pending)-1]
		for i := k.lastTie[node]; i != 0; i = k.ties[i-1].next {
			k.move(k.ties[i-1].node)
		}
	}
	moves := k.moves[:g.Hubs()]
	if !slices.Contains(moves, false) {
		return nil
	}
	kept := make([]bool, len(moves))
	for id := range kept {
		kept[id] = !moves[id]
	}
	return kept
}

// usesLabels reports whether a block has a label, or ends in a computed goto. All of those move together.
func (k *keeper) usesLabels(id cfg.BlockID) bool {
	g, block := k.graph, &k.graph.Blocks[id]
	edge, _ := g.Out(id)
	return block.Has(cfg.Label) || block.Ending == cfg.IndirectJump && g.Edges[edge].To != cfg.Exit && g.Edges[edge].To == g.LabelHub()
}

func (k *keeper) move(node int32) {
	if !k.moves[node] {
		k.moves[node], k.pending = true, append(k.pending, node)
	}
}

func (k *keeper) tie(node, to int32) {
	k.ties = append(k.ties, tie{node, k.lastTie[to]})
	k.lastTie[to] = int32(len(k.ties))
}

func (k *keeper) tieToSuccessors(x *index.Index, id cfg.BlockID) {
	g, block := k.graph, &k.graph.Blocks[id]
	if block.Ending == cfg.IndirectJump || block.Has(cfg.EndsInNoReturn) {
		return
	}
	first, end := g.Out(id)
	for i := first; i < end; i++ {
		to := g.Edges[i].To
		// A block that is only a jump may vanish from the new code. The map could then not tell which block a patched jump stood for.
		if to != cfg.Exit && (i > first || !block.HasNearJump(&x.Arch.Traits) || g.Blocks[to].Body == 0) {
			k.tie(int32(id), int32(to))
		}
	}
}

func (k *keeper) tieToLandingPads() {
	g := k.graph
	for _, site := range g.Frame.CallSites() {
		if site.Pad == 0 {
			continue
		}
		pad := int32(g.BlockAt(site.Pad))
		for id := g.BlockAt(site.Start); id != cfg.Exit && id < g.Hubs() && g.Blocks[id].End() > site.Start && g.Blocks[id].Addr < site.End; id++ {
			k.tie(int32(id), pad)
		}
	}
}

// tieSwitches lets the blocks that name a jump table or jump through it be kept only all together, and with all its cases.
func (k *keeper) tieSwitches(x *index.Index) {
	g := k.graph
	if len(g.Tables) == 0 {
		return
	}
	nodeOf := make(map[vaddr.In]int32, len(g.Tables))
	for i := range g.Tables {
		node := int32(g.Hubs()) + int32(i)
		nodeOf[g.Tables[i].Addr] = node
		for _, edge := range g.Tables[i].Cases {
			if edge.To != cfg.Exit {
				k.tie(node, int32(edge.To))
			}
		}
	}
	for _, part := range x.Parts(g.Func) {
		for _, s := range x.SwitchesOf(part) {
			table := nodeOf[x.Tables[s.Table].Addr]
			for _, addr := range [...]vaddr.In{s.Site, s.Jump} {
				k.tie(int32(g.BlockAt(addr)), table)
				k.tie(table, int32(g.BlockAt(addr)))
			}
		}
	}
}
