package globals

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/opt"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// measureHeat multiplies each block's count by the addresses that it refers to.
// Taking an address counts as a read.
func (l *Layout) measureHeat(functions []match.Function) {
	type ranked struct {
		*match.Function
		work uint64
	}
	var hottest []ranked
	for i := range functions {
		if f := &functions[i]; f.Graph != nil {
			hottest = append(hottest, ranked{f, opt.Work(f.Graph, &f.Counts)})
		}
	}
	slices.SortStableFunc(hottest, func(a, b ranked) int { return cmp.Compare(b.work, a.work) })
	for rank, f := range hottest {
		l.measureFunction(f.Graph, &f.Counts, rank+1)
	}
}

func (l *Layout) measureFunction(g *cfg.Graph, counts *cfg.Counts, rank int) {
	// first and last are the clusters that each block uses first and last.
	first, last := make([]*cluster, len(g.Blocks)), make([]*cluster, len(g.Blocks))
	for id, block := range g.Blocks[:g.Hubs()] {
		count := counts.Blocks[id]
		if count == 0 {
			continue
		}
		for _, ref := range g.RefsIn(block.Addr, block.Addr+block.Body) {
			if ref.Use != index.Read && ref.Use != index.Write && ref.Use != index.Address {
				continue
			}
			used := heat{reads: count}
			if ref.Use == index.Write {
				used = heat{writes: count}
			}
			c := l.access(ref.Target, used)
			if c == nil || c.stay != "" {
				continue
			}
			c.escapes, c.user = c.escapes || ref.Use == index.Address && !l.isGuard(ref.Target), cmp.Or(c.user, rank)
			l.relate(last[id], c, count)
			first[id], last[id] = cmp.Or(first[id], c), c
		}
	}
	// A block that uses no data hands on what its hottest way in used last.
	handed := make([]uint64, len(g.Blocks))
	for i, edge := range g.Edges {
		if edge.To != cfg.Exit && first[edge.To] == nil && last[edge.From] != nil && counts.Edges[i] > handed[edge.To] {
			last[edge.To], handed[edge.To] = last[edge.From], counts.Edges[i]
		}
	}
	for i, edge := range g.Edges {
		if edge.To != cfg.Exit {
			l.relate(last[edge.From], first[edge.To], counts.Edges[i])
		}
	}
}

// isGuard reports whether addr lies in a C++ guard variable, which is written only while its object is first made.
func (l *Layout) isGuard(addr uint32) bool {
	o := l.sectionAt(addr).objectAt(addr)
	return o != nil && strings.HasPrefix(l.index.Text(o.name), "_ZGV")
}

// access adds heat at an address, and returns the cluster there, or nil.
func (l *Layout) access(addr uint32, used heat) *cluster {
	s := l.sectionAt(addr)
	if s == nil {
		return nil
	}
	s.add(used)
	l.accesses[addr] = profile.Add(l.accesses[addr], used.total())
	if o := s.objectAt(addr); o != nil {
		o.add(used)
	}
	c := s.slots[s.slotAt(addr)].cluster
	if c != nil {
		c.add(used)
	}
	return c
}

func pair(a, b *cluster) [2]*cluster {
	if a.start > b.start {
		a, b = b, a
	}
	return [2]*cluster{a, b}
}

func (l *Layout) relate(a, b *cluster, count uint64) {
	if a != nil && b != nil && a != b && count > 0 {
		l.affinity[pair(a, b)] = profile.Add(l.affinity[pair(a, b)], count)
	}
}

// addSamples adds memory samples, which also see accesses through pointers. Together they weigh as much as the counts.
func (l *Layout) addSamples(samples []profile.Access) {
	var counted, sampled uint64
	for _, s := range l.sections {
		counted = profile.Add(counted, s.total())
	}
	for _, sample := range samples {
		sampled = profile.Add(sampled, sample.Count)
	}
	for _, sample := range samples {
		name := l.index.Ranked(sample.Symbol, sample.SymbolRank)
		if name != nil && sample.Count > 0 && uint64(sample.SymbolOffset) < l.index.File.Symbols.List[name.Symbol].Size {
			l.access(name.Addr+sample.SymbolOffset, heat{reads: profile.Scale(sample.Count, max(1, counted/sampled))})
		}
	}
}
