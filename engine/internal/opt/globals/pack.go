package globals

import "slices"

const (
	// LineSize is the size of a cache line.
	LineSize = 64
	// minHotWrites is the least number of writes for which a cluster is kept from strangers.
	minHotWrites = 1000
)

// space is the free addresses of a section, in address order.
type space []span

// take removes a range that lies within free range i.
func (sp *space) take(i int, start, end uint32) {
	whole := (*sp)[i]
	(*sp)[i].start = end
	if end == whole.end {
		*sp = slices.Delete(*sp, i, i+1)
	}
	if whole.start < start {
		whole.end = start
		*sp = slices.Insert(*sp, i, whole)
	}
}

// packer places the clusters of one section.
type packer struct {
	*Layout
	section *section
	free    space
	// lines holds the hot clusters that begin or end on each cache line.
	lines map[uint32][]*cluster
}

// alignFrom returns the first address from addr on at which the cluster keeps its alignment.
func (c *cluster) alignFrom(addr uint32) uint32 { return addr + (c.start-addr)&(c.align-1) }

// place puts a cluster in the first place that suits it among the free ranges from the first on.
func (p *packer) place(c *cluster, first int) bool {
	for i := first; i < len(p.free); i++ {
		for addr := c.alignFrom(p.free[i].start); uint64(addr)+uint64(c.size()) <= uint64(p.free[i].end); addr = c.alignFrom((addr/LineSize + 1) * LineSize) {
			if !p.mayShareLines(c, addr) {
				continue
			}
			c.addr = addr
			p.free.take(i, addr, addr+c.size())
			p.noteLines(c)
			return true
		}
	}
	return false
}

func (p *packer) noteLines(c *cluster) {
	for _, line := range edgeLines(c, c.addr) {
		p.lines[line] = append(p.lines[line], c)
	}
}

func edgeLines(c *cluster, addr uint32) [2]uint32 {
	return [2]uint32{addr / LineSize, (addr + c.size() - 1) / LineSize}
}

// mayShareLines keeps a written cluster from the lines of those that are not used with it:
// another thread may be using them, and would lose the line at every write.
func (p *packer) mayShareLines(c *cluster, addr uint32) bool {
	if !p.section.isWritable() || p.section.protected || p.Shuffle != 0 {
		return true
	}
	// A write costs a neighbour nothing if its users use the written cluster as well.
	disturbs := func(writer, victim *cluster) bool {
		return (writer.escapes || writer.writes >= minHotWrites) && p.affinity[pair(writer, victim)] <= victim.total()/8
	}
	for _, line := range edgeLines(c, addr) {
		for _, other := range p.lines[line] {
			if disturbs(c, other) || disturbs(other, c) {
				return false
			}
		}
	}
	return true
}

// packFrom lays the hot clusters out from addr, and returns the address after them.
func (l *Layout) packFrom(s *section, addr, limit uint32) (end uint32) {
	// Only the latest holes are filled, so that the order holds.
	const holesTried = 8
	p := packer{Layout: l, section: s, free: space{{addr, limit}}, lines: map[uint32][]*cluster{}}
	end = addr
	for _, c := range s.hot {
		if !p.place(c, max(0, len(p.free)-holesTried)) {
			c.stay = noRoom
			continue
		}
		end = max(end, c.addr+c.size())
	}
	return end
}
