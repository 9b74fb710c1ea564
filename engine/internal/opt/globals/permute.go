package globals

import (
	"cmp"
	"math"
	"slices"
)

// A section has no room to spare, so it is permuted in blocks: neighbouring clusters between two addresses
// that are aligned for any of them. Blocks fit in any order, and two of one size can change places.
type block struct {
	span
	clusters []*cluster
	// rank is the first position that one of the clusters has in the hot order, or cold.
	rank int
}

const cold = math.MaxInt

// run is blocks with nothing between them that stays.
type run struct {
	span
	blocks []block
}

// permute packs the hot clusters within their own section.
func (l *Layout) permute(s *section) {
	runs := s.cutIntoRuns()
	slices.SortStableFunc(runs, func(a, b run) int { return cmp.Compare(b.size(), a.size()) })
	gatherHot(runs)
	p := packer{Layout: l, section: s, lines: map[uint32][]*cluster{}}
	for _, r := range runs {
		p.arrange(r)
	}
}

func (s *section) cutIntoRuns() (runs []run) {
	ranks, align := map[*cluster]int{}, uint32(1)
	for i, c := range s.hot {
		// Only those that end up in a block can move.
		ranks[c], c.stay = i, noRoom
	}
	canMove := func(c *cluster) bool { return c.stay == "" || c.stay == noRoom }
	for _, c := range s.clusters {
		if canMove(c) {
			align = max(align, c.align)
		}
	}
	var b block
	for _, c := range s.clusters {
		if !canMove(c) || len(b.clusters) > 0 && b.end != c.start {
			b = block{}
		}
		if !canMove(c) || len(b.clusters) == 0 && c.start%align != 0 {
			continue
		}
		if len(b.clusters) == 0 {
			b = block{span: c.span, rank: cold}
		}
		if rank, isHot := ranks[c]; isHot {
			b.rank = min(b.rank, rank)
		}
		if b.clusters, b.end = append(b.clusters, c), c.next; b.end%align != 0 {
			continue
		}
		if len(runs) == 0 || runs[len(runs)-1].end != b.start {
			runs = append(runs, run{span: b.span})
		}
		last := &runs[len(runs)-1]
		last.blocks, last.end, b = append(last.blocks, b), b.end, block{}
	}
	return runs
}

// gatherHot swaps each hot block for a cold one of its size in the earliest run that has one.
func gatherHot(runs []run) {
	type place struct {
		*block
		run int
	}
	var hot []place
	coldBySize := map[uint32][]place{}
	for i, r := range runs {
		for j := range r.blocks {
			if b := &r.blocks[j]; b.rank == cold {
				coldBySize[b.size()] = append(coldBySize[b.size()], place{b, i})
			} else {
				hot = append(hot, place{b, i})
			}
		}
	}
	slices.SortFunc(hot, func(a, b place) int { return cmp.Compare(a.rank, b.rank) })
	for _, h := range hot {
		if others := coldBySize[h.size()]; len(others) > 0 && others[0].run < h.run {
			coldBySize[h.size()] = others[1:]
			*h.block, *others[0].block = *others[0].block, *h.block
		}
	}
}

// arrange puts a run's hot blocks first, with cold ones between those that must not share a line.
func (p *packer) arrange(r run) {
	slices.SortStableFunc(r.blocks, func(a, b block) int { return cmp.Compare(a.rank, b.rank) })
	count, _ := slices.BinarySearchFunc(r.blocks, cold, func(b block, rank int) int { return cmp.Compare(b.rank, rank) })
	hot, spare, addr := r.blocks[:count], r.blocks[count:], r.start
	put := func(b block) {
		for _, c := range b.clusters {
			if c.addr, c.stay = c.start-b.start+addr, ""; c.total() > 0 {
				p.noteLines(c)
			}
		}
		addr += b.size()
	}
	for _, b := range hot {
		clashes := func(c *cluster) bool { return c.total() > 0 && !p.mayShareLines(c, c.start-b.start+addr) }
		for ; len(spare) > 0 && slices.ContainsFunc(b.clusters, clashes); spare = spare[1:] {
			put(spare[0])
		}
		put(b)
	}
	for _, b := range spare {
		put(b)
	}
}
