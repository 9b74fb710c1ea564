// Package order finds a good order for basic blocks, and for functions.
//
// Code runs fastest when the likely successor of a block comes right after it, and when a callee lies
// near its callers. Not every such wish can be met, and finding the best order is NP-hard, so both orders
// come from one greedy scheme. Every node starts as a chain of its own, and the two chains that gain
// most from being joined are merged, until no merge gains anything:
//
//	A -90-> C -90-> D       [A] [B] [C] [D]  ->  [A C] [B] [D]  ->  [A C D] [B]
//	A -10-> B -10-> D
//
// The two orders differ in what a gain is: see exttsp.go for blocks, and functions.go. The package
// takes sizes and counts, returns a permutation, and knows nothing of machine code.
package order

import (
	"cmp"
	"slices"
)

// Node is a basic block or a function.
type Node struct {
	Size  uint32 // in bytes
	Count uint64
}

// none is no index. It ends the linked lists, whose links are indices into slices.
const none = -1

// place says where a node currently lies.
type place struct {
	chain  int32
	next   int32 // the following node of the chain
	offset int64 // from the chain's start
	size   int64
}

// chain is a run of nodes that will be adjacent. Its ID is that of one of them.
type chain struct {
	head, tail int32
	length     int32 // in nodes; 0 once absorbed by another chain
	earliest   int32 // its lowest node ID, which breaks ties
	size       int64
	count      float64
}

func (c *chain) density() float64 { return c.count / float64(c.size) }

// partition divides the nodes into chains.
type partition struct {
	places []place
	chains []chain
}

// reset makes every node a chain of its own.
func (s *partition) reset(nodes []Node) {
	s.places = resize(s.places, len(nodes))
	s.chains = resize(s.chains, len(nodes))
	for i, n := range nodes {
		// Empty nodes would share an address and have no density.
		id, size := int32(i), int64(max(n.Size, 1))
		s.places[i] = place{chain: id, next: none, size: size}
		s.chains[i] = chain{head: id, tail: id, length: 1, earliest: id, size: size, count: float64(n.Count)}
	}
}

// insert moves the chain guest into host, behind the node after, or to the
// front if that is none. It takes time for the nodes from there on only.
func (s *partition) insert(host, guest, after int32) {
	h, g := &s.chains[host], &s.chains[guest]
	entry, offset := &h.head, int64(0)
	if after != none {
		p := &s.places[after]
		entry, offset = &p.next, p.offset+p.size
	}
	if *entry == none {
		h.tail = g.tail
	}
	s.places[g.tail].next, *entry = *entry, g.head
	s.renumber(host, g.head, offset)
	h.length += g.length
	h.size += g.size
	h.count += g.count
	h.earliest = min(h.earliest, g.earliest)
	g.length = 0
}

// rotate cuts a chain behind the node last, which must not be its tail, and swaps the two parts.
func (s *partition) rotate(id, last int32) {
	c := &s.chains[id]
	s.places[c.tail].next = c.head
	c.head, c.tail = s.places[last].next, last
	s.places[last].next = none
	s.renumber(id, c.head, 0)
}

// rename gives a chain the ID of an absorbed one.
func (s *partition) rename(from, to int32) {
	s.chains[to] = s.chains[from]
	s.chains[from].length = 0
	s.renumber(to, s.chains[to].head, 0)
}

func (s *partition) renumber(id, from int32, offset int64) {
	for n := from; n != none; n = s.places[n].next {
		p := &s.places[n]
		p.chain, p.offset = id, offset
		offset += p.size
	}
}

// order lists all nodes. The chain with the ID first leads, unless that is none,
// and the others follow by falling density (count per byte).
func (s *partition) order(first int32) []int32 {
	// To save an allocation, the chains' IDs are sorted at the end of the result. No chain is
	// empty, so the nodes written from the front never overtake the IDs still to be read.
	order := make([]int32, len(s.places))
	start := len(order)
	for id := len(s.chains) - 1; id >= 0; id-- {
		if s.chains[id].length > 0 && int32(id) != first {
			start--
			order[start] = int32(id)
		}
	}
	slices.SortFunc(order[start:], func(a, b int32) int {
		x, y := &s.chains[a], &s.chains[b]
		return cmp.Or(cmp.Compare(y.density(), x.density()), cmp.Compare(x.earliest, y.earliest))
	})
	if first != none {
		start--
		order[start] = first
	}
	written := 0
	for _, id := range order[start:] {
		for n := s.chains[id].head; n != none; n = s.places[n].next {
			order[written] = n
			written++
		}
	}
	return order
}

// resize returns n zeroed elements, in the memory of s if they fit.
func resize[T any](s []T, n int) []T {
	s = slices.Grow(s[:0], n)[:n]
	clear(s)
	return s
}
