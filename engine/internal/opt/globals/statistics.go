package globals

import (
	"cmp"
	"maps"
	"slices"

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
func (l *Layout) Uses() (sections []SectionUse, objects []ObjectUse) {
	for _, s := range l.sections {
		sum := SectionUse{Name: s.Name, Reads: s.reads, Writes: s.writes}
		for _, c := range s.clusters {
			for _, o := range c.objects {
				if o.total() == 0 {
					continue
				}
				moved := c.addr != c.start
				objects = append(objects, ObjectUse{o.name, s.Name, o.size(), o.reads, o.writes, string(c.stay)})
				if !o.exported {
					sum.Named = profile.Add(sum.Named, o.total())
				}
				if moved {
					sum.Moved = profile.Add(sum.Moved, o.total())
				}
			}
		}
		sections = append(sections, sum)
	}
	slices.SortStableFunc(objects, func(a, b ObjectUse) int {
		return cmp.Compare(profile.Add(b.Reads, b.Writes), profile.Add(a.Reads, a.Writes))
	})
	return sections, objects
}

// EachAccess visits the accessed addresses in no order, each with its old and its new value.
func (l *Layout) EachAccess(visit func(before vaddr.In, after vaddr.Out, count uint64)) {
	for addr, count := range l.accesses {
		visit(addr, l.addressOf(addr), count)
	}
}

// Footprint returns how many units of memory hold 99% of the accesses: before, after, and
// if the accessed words were packed perfectly, with no regard for the objects around them.
func (l *Layout) Footprint(unit uint32) (before, after, least uint64) {
	const word = 8
	words := l.unitsFor99(func(addr uint32) uint32 { return addr })
	bytes := uint64(0)
	for _, addr := range words {
		size := uint32(word)
		if o := l.sectionAt(addr).objectAt(addr); o != nil {
			size = min(size, o.end-addr)
		}
		bytes += uint64(size)
	}
	before = uint64(len(l.unitsFor99(func(addr uint32) uint32 { return addr / unit })))
	after = uint64(len(l.unitsFor99(func(addr uint32) uint32 { return l.addressOf(addr) / unit })))
	return before, after, min((bytes+uint64(unit)-1)/uint64(unit), before, after)
}

func (l *Layout) unitsFor99(unitOf func(uint32) uint32) []uint32 {
	counts, total := map[uint32]uint64{}, uint64(0)
	for addr, count := range l.accesses {
		counts[unitOf(addr)], total = profile.Add(counts[unitOf(addr)], count), profile.Add(total, count)
	}
	units := slices.SortedFunc(maps.Keys(counts), func(a, b uint32) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	n := 0
	for left := total - total/100; left > 0 && n < len(units); n++ {
		left -= min(left, counts[units[n]])
	}
	return units[:n]
}
