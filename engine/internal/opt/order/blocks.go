package order

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Edge is a jump or fall-through between two blocks. Edges that were never taken
// matter too: they tell which branches are conditional, and keep cold runs together.
type Edge struct {
	From, To int32
	Count    uint64
}

// Version changes whenever OrderBlocks would give another order for some input, as memos hold its results.
const Version = 1

// maxBlockChain is the most blocks that the merger puts in one chain. It bounds the cost of rating a merge.
const maxBlockChain = 512

// Scratch is working memory that one goroutine can reuse from function to function.
type Scratch struct{ model extTSP }

// OrderBlocks returns the IDs of all nodes in the order that scores best under
// ext-TSP (Newell and Pupyrev, "Improved Basic Block Reordering"), as far as
// greedy merging finds it. Node 0 stays first, blocks that never ran come last,
// and ties keep the input's order.
func (s *Scratch) OrderBlocks(nodes []Node, edges []Edge) []int32 {
	if len(nodes) <= 2 {
		return []int32{0, 1}[:len(nodes)]
	}
	t := &s.model
	t.reset(nodes)
	t.addJumps(edges)
	t.joinStraightRuns()
	t.merge(t, maxBlockChain)
	t.joinLeftovers(edges)
	return t.order(t.places[0].chain)
}

func (t *extTSP) addJumps(edges []Edge) {
	t.blocks = resize(t.blocks, len(t.places))
	t.arcs = slices.Grow(t.arcs[:0], len(edges))
	for _, e := range edges {
		t.blocks[e.From].successors++
		t.blocks[e.To].predecessors++
	}
	for _, e := range edges {
		// A jump to itself scores the same in every order.
		if e.Count > 0 && e.From != e.To {
			t.arcs = append(t.arcs, arc{
				from: e.From, to: e.To, site: vaddr.Offset(t.places[e.From].size),
				count: float64(e.Count), conditional: t.blocks[e.From].successors > 1,
			})
		}
	}
	// The merger breaks ties by the order of arcs: let the input's fall-throughs win.
	front := 0
	for i, a := range t.arcs {
		if a.to == a.from+1 {
			t.arcs[front], t.arcs[i] = a, t.arcs[front]
			front++
		}
	}
}

// joinStraightRuns chains each block to its only successor if it is that one's
// only predecessor. Nothing is gained by ever parting them.
func (t *extTSP) joinStraightRuns() {
	for i := range t.blocks {
		t.blocks[i].follower = none
	}
	for _, a := range t.arcs {
		if !a.conditional && t.blocks[a.to].predecessors == 1 && a.to != 0 {
			t.blocks[a.from].follower = a.to
		}
	}
	t.joinFollowers()
}

// joinLeftovers makes fall-throughs of the edges that merging left between the
// end of one chain and the start of another: those never taken, which saves a
// jump's bytes, and those between chains too long to merge.
func (t *extTSP) joinLeftovers(edges []Edge) {
	var open []Edge
	for _, e := range edges {
		from, to := &t.chains[t.places[e.From].chain], &t.chains[t.places[e.To].chain]
		if from != to && from.tail == e.From && to.head == e.To && e.To != 0 && (from.count > 0) == (to.count > 0) {
			open = append(open, e)
		}
	}
	if len(open) == 0 {
		return
	}
	// Among equal counts, prefer the input's own fall-through, then short steps forward. As unsigned numbers, steps back come last.
	slices.SortStableFunc(open, func(a, b Edge) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(uint32(a.To-a.From), uint32(b.To-b.From)))
	})
	for i := range t.blocks {
		t.blocks[i] = block{follower: none}
	}
	for _, e := range open {
		if from, to := &t.blocks[e.From], &t.blocks[e.To]; from.follower == none && !to.follows {
			from.follower, to.follows = e.To, true
		}
	}
	t.joinFollowers()
}

// joinFollowers appends to each chain the follower of its tail. It works from
// the start of each run, so that every block is moved once.
func (t *extTSP) joinFollowers() {
	for _, b := range t.blocks {
		if b.follower != none {
			t.blocks[b.follower].follows = true
		}
	}
	// The first round starts at blocks that follow none. That leaves only cycles, which the second round cuts at their lowest chain.
	for _, cycles := range [...]bool{false, true} {
		for id := range t.chains {
			c := &t.chains[id]
			if c.length == 0 || t.blocks[c.head].follows != cycles {
				continue
			}
			for next := t.blocks[c.tail].follower; next != none && next != c.head; next = t.blocks[c.tail].follower {
				t.insert(int32(id), t.places[next].chain, c.tail)
			}
		}
	}
}
