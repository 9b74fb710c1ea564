package globals

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

const (
	// LineSize is the size of a cache line.
	LineSize = 64
	// minHotWrites is the number of writes from which a cluster may cause false sharing.
	minHotWrites = 1000
)

// space is the free ranges of a destination, in order.
type space []vaddr.Range[vaddr.Offset]

// take removes a range that lies within free range i.
func (sp *space) take(i int, start, end vaddr.Offset) {
	whole := (*sp)[i]
	(*sp)[i].Start = end
	if end == whole.End {
		*sp = slices.Delete(*sp, i, i+1)
	}
	if whole.Start < start {
		whole.End = start
		*sp = slices.Insert(*sp, i, whole)
	}
}

// packer places the clusters of one section.
type packer struct {
	*planner
	section *section
	free    space
	// skew is how far the destination starts into a cache line.
	skew uint32
	// lines holds the hot clusters that begin or end on each cache line.
	lines map[uint32][]*cluster
}

// pack lays out a section's hot clusters in a new section of at most room bytes, and returns its size.
func (p *planner) pack(s *section, room uint32) (size uint32) {
	// Alignment leaves holes. Only the latest are filled, since an earlier one would upset the order.
	const holesTried = 8
	packer := packer{planner: p, section: s, free: space{vaddr.Sized[vaddr.Offset](0, room)}, lines: map[uint32][]*cluster{}}
	for _, c := range s.hot {
		if !packer.fit(c, max(0, len(packer.free)-holesTried)) {
			c.pinned = noRoom
			continue
		}
		size = max(size, uint32(c.to)+c.Size())
	}
	return size
}

// alignFrom returns the first offset from at on that keeps the cluster's alignment. A new section is aligned for all its clusters.
func (c *cluster) alignFrom(at vaddr.Offset) vaddr.Offset {
	return vaddr.Add(at, (uint32(c.Start)-uint32(at))&(c.align-1))
}

// fit puts a cluster in the first place that suits it, searching the free ranges from position first on.
func (p *packer) fit(c *cluster, first int) bool {
	for i := first; i < len(p.free); i++ {
		for at := c.alignFrom(p.free[i].Start); uint64(at)+uint64(c.Size()) <= uint64(p.free[i].End); at = c.alignFrom((at/LineSize + 1) * LineSize) {
			if !p.mayShareLines(c, at) {
				continue
			}
			c.to, c.placed = at, true
			p.free.take(i, at, vaddr.Add(at, c.Size()))
			p.noteLines(c)
			return true
		}
	}
	return false
}

func (p *packer) noteLines(c *cluster) {
	for _, line := range p.edgeLines(c, c.to) {
		p.lines[line] = append(p.lines[line], c)
	}
}

// edgeLines returns the first and the last cache line of a cluster at an offset. Only those can be shared.
func (p *packer) edgeLines(c *cluster, at vaddr.Offset) [2]uint32 {
	start := p.skew + uint32(at)
	return [2]uint32{start / LineSize, (start + c.Size() - 1) / LineSize}
}

// mayShareLines reports whether the cluster can lie at an offset without false sharing: if one thread
// writes a cluster while another uses its neighbour on the same cache line, every write costs that thread a miss.
func (p *packer) mayShareLines(c *cluster, at vaddr.Offset) bool {
	if !p.section.isWritable() || p.section.relro || p.Shuffle != 0 {
		return true
	}
	// Two clusters that are often used one after the other are used by the same thread, and may share a line.
	disturbs := func(writer, victim *cluster) bool {
		return (writer.escapes || writer.writes >= minHotWrites) && p.affinity[pair(writer, victim)] <= victim.total()/8
	}
	for _, line := range p.edgeLines(c, at) {
		for _, other := range p.lines[line] {
			if disturbs(c, other) || disturbs(other, c) {
				return false
			}
		}
	}
	return true
}
