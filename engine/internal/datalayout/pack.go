package datalayout

import (
	"cmp"
	"slices"
)

const (
	// LineSize is the size of a cache line.
	LineSize = 64
	// minHotWrites is the least number of writes for which a cluster is kept from strangers.
	minHotWrites = 1000
)

// space is the free addresses of a section, in the order in which they are tried.
type space []struct{ start, end uint32 }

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
func (p *packer) place(c *cluster, first int, hot bool) bool {
	for i := first; i < len(p.free); i++ {
		for addr := c.alignFrom(p.free[i].start); uint64(addr)+uint64(c.size()) <= uint64(p.free[i].end); addr = c.alignFrom((addr/LineSize + 1) * LineSize) {
			if hot && !p.mayShareLines(c, addr) {
				continue
			}
			c.addr = addr
			p.free.take(i, addr, addr+c.size())
			if hot {
				for _, line := range edgeLines(c, addr) {
					p.lines[line] = append(p.lines[line], c)
				}
			}
			return true
		}
	}
	return false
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
	written := func(c *cluster) bool { return c.escapes || c.writes >= minHotWrites }
	for _, line := range edgeLines(c, addr) {
		for _, other := range p.lines[line] {
			together := p.affinity[pair(c, other)] > max(c.total(), other.total())/8
			if !together && (written(c) || written(other)) {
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
	p := packer{l, s, space{{addr, limit}}, map[uint32][]*cluster{}}
	end = addr
	for _, c := range s.hot {
		if !p.place(c, max(0, len(p.free)-holesTried), true) {
			c.stay = noRoom
			continue
		}
		end = max(end, c.addr+c.size())
	}
	return end
}

// permute packs the hot ones among a run of clusters within that run. Those that they displace
// go where they came from; one that fits nowhere stays, and the rest is tried again around it.
// If that does not settle soon, each half of the run is permuted by itself.
func (l *Layout) permute(s *section, clusters, hot []*cluster) {
	const maxRounds = 8
	for range maxRounds {
		if l.tryPermuting(s, clusters, hot) {
			return
		}
	}
	for _, c := range clusters {
		if c.stay == noRoom {
			c.stay = ""
		}
	}
	for half := range slices.Chunk(clusters, (len(clusters)+1)/2) {
		l.permute(s, half, slices.DeleteFunc(slices.Clone(hot), func(c *cluster) bool { return c.start < half[0].start || c.start > half[len(half)-1].start }))
	}
}

func (l *Layout) tryPermuting(s *section, clusters, hot []*cluster) (fits bool) {
	p := packer{Layout: l, section: s, lines: map[uint32][]*cluster{}}
	runsOn := false
	for _, c := range clusters {
		c.addr = c.start
		if c.stay == "" && runsOn {
			p.free[len(p.free)-1].end = c.end
		} else if c.stay == "" {
			p.free = append(p.free, space{{c.start, c.end}}...)
		}
		runsOn = c.stay == ""
	}
	slices.SortStableFunc(p.free, func(a, b struct{ start, end uint32 }) int { return cmp.Compare(b.end-b.start, a.end-a.start) })
	fits = true
	placed := map[*cluster]bool{}
	for _, c := range hot {
		placed[c] = c.stay == "" && (p.place(c, 0, true) || p.place(c, 0, false))
	}

	slices.SortFunc(p.free, func(a, b struct{ start, end uint32 }) int { return cmp.Compare(a.start, b.start) })
	var displaced []*cluster
	i := 0
	for _, c := range clusters {
		if c.stay != "" || placed[c] {
			continue
		}
		for i < len(p.free) && p.free[i].end <= c.start {
			i++
		}
		if i < len(p.free) && p.free[i].start <= c.start && c.end <= p.free[i].end {
			p.free.take(i, c.start, c.end)
		} else {
			displaced = append(displaced, c)
		}
	}
	slices.SortStableFunc(displaced, func(a, b *cluster) int { return cmp.Compare(b.size(), a.size()) })
	for _, c := range displaced {
		if !p.place(c, 0, false) {
			c.stay, fits = noRoom, false
		}
	}
	return fits
}
