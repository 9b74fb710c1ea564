package globals

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/opt"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// heat is numbers of accesses.
type heat struct{ reads, writes uint64 }

func (h heat) total() uint64 { return profile.Add(h.reads, h.writes) }

func (h *heat) add(other heat) {
	h.reads, h.writes = profile.Add(h.reads, other.reads), profile.Add(h.writes, other.writes)
}

// measureHeat gives each address that a block refers to that block's count.
// Taking an address counts as a read.
func (p *planner) measureHeat(functions []match.Function) {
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
		p.measureFunction(f.Graph, &f.Counts, rank+1)
	}
}

// measureFunction adds the accesses of one function, and notes which clusters it uses one after the other.
func (p *planner) measureFunction(g *cfg.Graph, counts *cfg.Counts, rank int) {
	// first and last are the clusters that each block uses first and last.
	first, last := make([]*cluster, len(g.Blocks)), make([]*cluster, len(g.Blocks))
	for id, block := range g.Blocks[:g.Hubs()] {
		count := counts.Blocks[id]
		if count == 0 {
			continue
		}
		for _, ref := range p.refsIn(g, vaddr.Sized(block.Addr, block.Body)) {
			if ref.Use != index.Read && ref.Use != index.Write && ref.Use != index.Address {
				continue
			}
			used := heat{reads: count}
			if ref.Use == index.Write {
				used = heat{writes: count}
			}
			c := p.access(ref.Target, used)
			if c == nil || c.pinned != "" {
				continue
			}
			c.escapes, c.hottestUser = c.escapes || ref.Use == index.Address && !p.isGuard(ref.Target), cmp.Or(c.hottestUser, rank)
			p.relate(last[id], c, count)
			first[id], last[id] = cmp.Or(first[id], c), c
		}
	}
	// A block that uses no data takes over the last cluster from its hottest incoming edge,
	// so that the uses before and after it still count as neighbours.
	hottestIn := make([]uint64, len(g.Blocks))
	for i, edge := range g.Edges {
		if edge.To != cfg.Exit && first[edge.To] == nil && last[edge.From] != nil && counts.Edges[i] > hottestIn[edge.To] {
			last[edge.To], hottestIn[edge.To] = last[edge.From], counts.Edges[i]
		}
	}
	for i, edge := range g.Edges {
		if edge.To != cfg.Exit {
			p.relate(last[edge.From], first[edge.To], counts.Edges[i])
		}
	}
}

// refsIn returns the references of some code, and after them the addresses that it loads from the GOT or from a pool.
func (p *planner) refsIn(g *cfg.Graph, code vaddr.InRange) []index.Ref {
	refs := slices.Clip(g.RefsIn(code.Start, code.End))
	for _, ref := range p.index.DerivedIn(code) {
		if !ref.Field.IsBits() {
			refs = append(refs, ref)
		}
	}
	return refs
}

// isGuard reports whether addr lies in a C++ guard variable, which is written only while its object is first made.
func (p *planner) isGuard(addr vaddr.In) bool {
	o := p.chosen.at(addr).objectAt(addr)
	return o != nil && strings.HasPrefix(p.index.Text(o.name), "_ZGV")
}

// access adds heat at an address, and returns the cluster there, or nil.
func (p *planner) access(addr vaddr.In, used heat) *cluster {
	s := p.chosen.at(addr)
	if s == nil {
		return nil
	}
	s.add(used)
	p.accesses[addr] = profile.Add(p.accesses[addr], used.total())
	if o := s.objectAt(addr); o != nil {
		o.add(used)
	}
	c := s.slots[s.slotAt(addr)].cluster
	if c != nil {
		c.add(used)
	}
	return c
}

// pair returns the key of two clusters in affinity, which has no direction.
func pair(a, b *cluster) [2]*cluster {
	if a.Start > b.Start {
		a, b = b, a
	}
	return [2]*cluster{a, b}
}

// relate notes that b was used straight after a so many times. Either may be nil.
func (p *planner) relate(a, b *cluster, count uint64) {
	if a != nil && b != nil && a != b && count > 0 {
		p.affinity[pair(a, b)] = profile.Add(p.affinity[pair(a, b)], count)
	}
}

// addSamples adds memory samples, which also see accesses through pointers.
// They are scaled so that together they weigh as much as the blocks' counts.
func (p *planner) addSamples(samples []profile.Access) {
	var counted, sampled uint64
	for _, s := range p.chosen {
		counted = profile.Add(counted, s.total())
	}
	for _, sample := range samples {
		sampled = profile.Add(sampled, sample.Count)
	}
	for _, sample := range samples {
		name := p.index.Ranked(sample.Symbol, sample.SymbolRank)
		if name != nil && sample.Count > 0 && uint64(sample.SymbolOffset) < p.index.File.Symbols.List[name.Symbol].Size {
			p.access(vaddr.Add(name.Addr, sample.SymbolOffset), heat{reads: profile.Scale(sample.Count, max(1, counted/sampled))})
		}
	}
}
