package globals

import (
	"cmp"
	"maps"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// SectionUse is the accesses to one section.
type SectionUse struct {
	Name          string
	Reads, Writes uint64
	// Named counts the accesses to objects that have a symbol and are not exported, and Moved those to moved ones.
	Named, Moved uint64
}

// ObjectUse is the accesses to one object.
type ObjectUse struct {
	Name          *index.Name
	Section       string
	Size          uint32
	Reads, Writes uint64
	// Why is the reason that it stayed. It is empty for one that was packed, even if that left it where it was.
	Why string
}

// Uses returns the accesses by section, and by object with the hottest first.
func (p *Plan) Uses() (totals []SectionUse, objects []ObjectUse) {
	for _, s := range p.chosen {
		sum := SectionUse{Name: s.Name, Reads: s.reads, Writes: s.writes}
		for _, c := range s.clusters {
			for _, o := range c.objects {
				if o.total() == 0 {
					continue
				}
				objects = append(objects, ObjectUse{o.name, s.Name, o.Size(), o.reads, o.writes, string(c.pinned)})
				if !o.exported {
					sum.Named = profile.Add(sum.Named, o.total())
				}
				if s.isMoved(c) {
					sum.Moved = profile.Add(sum.Moved, o.total())
				}
			}
		}
		totals = append(totals, sum)
	}
	slices.SortStableFunc(objects, func(a, b ObjectUse) int {
		return cmp.Compare(profile.Add(b.Reads, b.Writes), profile.Add(a.Reads, a.Writes))
	})
	return totals, objects
}

// EachAccess visits the accessed addresses in no order, each as it is in the input and in the output.
func (p *Plan) EachAccess(moved addrmap.MovedData, visit func(before vaddr.In, after vaddr.Out, count uint64)) {
	for addr, count := range p.accesses {
		visit(addr, moved.Address(addr), count)
	}
}

// Footprint returns how many units of memory hold 99% of the accesses: before, after, and
// if the accessed words were packed perfectly, with no regard for the objects around them.
func (p *Plan) Footprint(moved addrmap.MovedData, unit uint32) (before, after, least uint64) {
	const word = 8
	words := hottestUnits(p.accesses, func(addr vaddr.In) vaddr.In { return addr })
	bytes := uint64(0)
	for _, addr := range words {
		size := uint32(word)
		if o := p.chosen.at(addr).objectAt(addr); o != nil {
			size = min(size, vaddr.Distance(addr, o.End))
		}
		bytes += uint64(size)
	}
	before = uint64(len(hottestUnits(p.accesses, func(addr vaddr.In) uint32 { return uint32(addr) / unit })))
	after = uint64(len(hottestUnits(p.accesses, func(addr vaddr.In) uint32 { return uint32(moved.Address(addr)) / unit })))
	return before, after, min((bytes+uint64(unit)-1)/uint64(unit), before, after)
}

// hottestUnits returns the fewest units that hold 99% of the accesses.
func hottestUnits[U cmp.Ordered](accesses map[vaddr.In]uint64, unitOf func(vaddr.In) U) []U {
	counts, total := map[U]uint64{}, uint64(0)
	for addr, count := range accesses {
		counts[unitOf(addr)], total = profile.Add(counts[unitOf(addr)], count), profile.Add(total, count)
	}
	units := slices.SortedFunc(maps.Keys(counts), func(a, b U) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	n := 0
	for left := total - total/100; left > 0 && n < len(units); n++ {
		left -= min(left, counts[units[n]])
	}
	return units[:n]
}
