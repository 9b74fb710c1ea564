package globals

import (
	"cmp"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// cluster is data that moves by one distance or not at all. Its range reaches from its first piece to its last.
type cluster struct {
	vaddr.InRange
	// pieces are in address order. Other clusters may lie between them.
	pieces  []vaddr.InRange
	objects []*object
	// paddedEnd is where the padding after it ends.
	paddedEnd vaddr.In
	// A new address must be congruent to the old one modulo align.
	align  uint32
	pinned reason

	heat
	// escapes says that its address is taken, so that there may be writes that no count shows.
	escapes bool
	// hottestUser is the rank of the hottest function that uses it, counted from 1. It is 0 if none does.
	hottestUser int

	// to is its offset in the destination, if it is placed.
	to     vaddr.Offset
	placed bool
}

// bytes returns the size without the holes.
func (c *cluster) bytes() (total uint32) {
	for _, piece := range c.pieces {
		total += piece.Size()
	}
	return total
}

// reason is why a cluster is pinned, as the report says it. It is empty for one that may move.
type reason string

const (
	exported     reason = "exported, or copied from a library"
	unbounded    reason = "tied to compiler-private data with no bounds"
	marked       reason = "in a range between marker symbols"
	unpatchable  reason = "has a reference that can't be patched"
	relativeData reason = "holds offsets from its own address"
	packedRelocs reason = "has packed relocations; link without -z pack-relative-relocs"
	farReference reason = "has a reference from far outside its bounds"
	maybeStatic  reason = "may be what an address relative to its section means"
	anchored     reason = "may be reached from a section anchor; compile with -fno-section-anchors or -mno-global-merge"
	scattered    reason = "tied to a distant object that its biased address points into"
	unwanted     reason = "left out on request"
	overBudget   reason = "beyond the bound on symbols or bytes"
	noRoom       reason = "no room in its section"
)

// slot is an object, or the gap before one: slot 2i is the gap before object i, and slot 2i+1 is that object.
// Slots that must keep their distance are tied, and each set of tied slots becomes a cluster.
type slot struct {
	// parent links tied slots into a union-find tree, whose root is the first of them.
	parent int32
	// used is false for a gap that nothing points into, which is mere padding.
	used bool
	// bySection says that a relocation that names only the section leads into it.
	bySection bool
	pinned    reason
	// skip is the slot's own number until pinRange covers it, and then that of a later slot.
	skip    int32
	cluster *cluster
}

func gapSlot(i int) int    { return 2 * i }
func objectSlot(i int) int { return 2*i + 1 }

func (s *section) makeSlots() {
	s.slots = make([]slot, 2*len(s.objects)+1)
	for i := range s.slots {
		s.slots[i] = slot{parent: int32(i), skip: int32(i), used: i%2 == 1}
	}
}

// slotAt returns the slot that holds addr, which must lie in the section.
func (s *section) slotAt(addr vaddr.In) int {
	i := s.objectFrom(addr)
	if i < len(s.objects) && s.objects[i].Start <= addr {
		return objectSlot(i)
	}
	return gapSlot(i)
}

func (s *section) rangeOf(slot int) vaddr.InRange {
	if slot%2 == 1 {
		return s.objects[slot/2].InRange
	}
	return vaddr.Between(s.gapBefore(slot / 2))
}

func (s *section) root(i int) int {
	for int(s.slots[i].parent) != i {
		s.slots[i].parent = s.slots[s.slots[i].parent].parent
		i = int(s.slots[i].parent)
	}
	return i
}

// tie makes two slots keep their distance. What lies between them is still free.
func (s *section) tie(a, b int) {
	s.slots[a].used, s.slots[b].used = true, true
	a, b = s.root(a), s.root(b)
	s.slots[max(a, b)].parent = int32(min(a, b))
}

func (s *section) pinSlot(i int, why reason) {
	s.slots[i].used, s.slots[i].pinned = true, cmp.Or(s.slots[i].pinned, why)
}

// pinRange keeps the addresses from start up to end in place, as far as they lie in the section.
func (s *section) pinRange(start, end vaddr.In, why reason) {
	start, end = max(start, s.Start()), min(end, s.End())
	if start >= end {
		return
	}
	for i, last := s.unpinnedFrom(s.slotAt(start)), s.slotAt(end-1); i <= last; i = s.unpinnedFrom(i) {
		s.slots[i].skip++
		if s.rangeOf(i).Size() > 0 {
			s.pinSlot(i, why)
		}
	}
}

// unpinnedFrom returns the first slot from i on that pinRange has not covered. It shortens
// the chain of skips as it goes, so that many overlapping ranges take linear time.
func (s *section) unpinnedFrom(i int) int {
	first := i
	for first < len(s.slots) && int(s.slots[first].skip) != first {
		first = int(s.slots[first].skip)
	}
	for i < first {
		i, s.slots[i].skip = int(s.slots[i].skip), int32(first)
	}
	return first
}

// pin keeps whatever is at addr in place.
func (p *planner) pin(addr vaddr.In, why reason) {
	if s := p.chosen.at(addr); s != nil {
		s.pinSlot(s.slotAt(addr), why)
	}
}

// formClusters makes a cluster of each set of tied slots.
func (s *section) formClusters() {
	var previous *cluster
	for i := range s.slots {
		slot, extent := &s.slots[i], s.rangeOf(i)
		if !slot.used {
			continue
		}
		c := s.slots[s.root(i)].cluster
		if c == nil {
			c = &cluster{InRange: extent, align: 1}
			s.clusters = append(s.clusters, c)
		}
		if previous != nil {
			previous.paddedEnd = extent.Start
		}
		c.paddedEnd = s.End()
		if c == previous {
			c.pieces[len(c.pieces)-1].End = extent.End
		} else {
			c.pieces = append(c.pieces, extent)
		}
		if i%2 == 1 {
			c.objects = append(c.objects, &s.objects[i/2])
		}
		c.align = max(c.align, s.alignmentAt(extent.Start))
		c.End, c.pinned = extent.End, cmp.Or(c.pinned, slot.pinned)
		slot.cluster, previous = c, c
	}
	for _, c := range s.clusters {
		if len(c.objects) == 0 {
			c.pinned = unbounded
		} else if len(c.pieces) > 1 && (s.inPlace || c.Size()-c.bytes() > max(c.bytes(), maxHoles)) {
			c.pinned = cmp.Or(c.pinned, scattered)
		}
	}
}

// A cluster takes the holes between its pieces along to its new place. They may
// be as large as its own bytes, or maxHoles bytes if that is more.
const maxHoles = 4096
