package globals

import (
	"cmp"
	"math"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// block is the unit of reordering in place. A section has no room to spare, so a new order must need no more padding
// than the old one. A block is neighbouring clusters whose start and end are aligned for every cluster that
// can move. So blocks fit together in any order, and two of one size can change places.
type block struct {
	vaddr.InRange
	clusters []*cluster
	// rank is the first position that one of the clusters has in the hot order, or cold.
	rank int
}

const cold = math.MaxInt

// run is adjacent blocks. Pinned data separates one run from the next.
type run struct {
	vaddr.InRange
	blocks []block
}

// permute packs the hot clusters within their own section, as many as possible at the start of its largest run.
func (p *planner) permute(s *section) {
	runs := s.cutIntoRuns()
	slices.SortStableFunc(runs, func(a, b run) int { return cmp.Compare(b.Size(), a.Size()) })
	gatherHot(runs)
	packer := packer{planner: p, section: s, skew: uint32(s.Start() % LineSize), lines: map[uint32][]*cluster{}}
	for _, r := range runs {
		packer.arrange(r)
	}
}

func (s *section) cutIntoRuns() (runs []run) {
	ranks, align := map[*cluster]int{}, uint32(1)
	for i, c := range s.hot {
		// A hot cluster can move only if it ends up in a block. arrange then takes this reason back.
		ranks[c], c.pinned = i, noRoom
	}
	canMove := func(c *cluster) bool { return c.pinned == "" || c.pinned == noRoom }
	for _, c := range s.clusters {
		if canMove(c) {
			align = max(align, c.align)
		}
	}
	var b block
	for _, c := range s.clusters {
		if !canMove(c) || len(b.clusters) > 0 && b.End != c.Start {
			b = block{}
		}
		if !canMove(c) || len(b.clusters) == 0 && uint32(c.Start)%align != 0 {
			continue
		}
		if len(b.clusters) == 0 {
			b = block{InRange: c.InRange, rank: cold}
		}
		if rank, isHot := ranks[c]; isHot {
			b.rank = min(b.rank, rank)
		}
		b.clusters, b.End = append(b.clusters, c), c.paddedEnd
		if uint32(b.End)%align != 0 {
			continue
		}
		if len(runs) == 0 || runs[len(runs)-1].End != b.Start {
			runs = append(runs, run{InRange: b.InRange})
		}
		last := &runs[len(runs)-1]
		last.blocks, last.End, b = append(last.blocks, b), b.End, block{}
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
				coldBySize[b.Size()] = append(coldBySize[b.Size()], place{b, i})
			} else {
				hot = append(hot, place{b, i})
			}
		}
	}
	slices.SortFunc(hot, func(a, b place) int { return cmp.Compare(a.rank, b.rank) })
	for _, h := range hot {
		if others := coldBySize[h.Size()]; len(others) > 0 && others[0].run < h.run {
			coldBySize[h.Size()] = others[1:]
			*h.block, *others[0].block = *others[0].block, *h.block
		}
	}
}

// arrange puts a run's hot blocks first, with cold ones between those that must not share a line.
func (p *packer) arrange(r run) {
	slices.SortStableFunc(r.blocks, func(a, b block) int { return cmp.Compare(a.rank, b.rank) })
	count, _ := slices.BinarySearchFunc(r.blocks, cold, func(b block, rank int) int { return cmp.Compare(b.rank, rank) })
	hot, spare := r.blocks[:count], r.blocks[count:]
	at := vaddr.OffsetFrom(p.section.Start(), r.Start)
	put := func(b block) {
		for _, c := range b.clusters {
			c.to, c.placed, c.pinned = at+vaddr.OffsetFrom(b.Start, c.Start), true, ""
			if c.total() > 0 {
				p.noteLines(c)
			}
		}
		at = vaddr.Add(at, b.Size())
	}
	for _, b := range hot {
		clashes := func(c *cluster) bool {
			return c.total() > 0 && !p.mayShareLines(c, at+vaddr.OffsetFrom(b.Start, c.Start))
		}
		for ; len(spare) > 0 && slices.ContainsFunc(b.clusters, clashes); spare = spare[1:] {
			put(spare[0])
		}
		put(b)
	}
	for _, b := range spare {
		put(b)
	}
}
