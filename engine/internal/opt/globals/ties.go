package globals

import "cmp"

// slot is an object, or the gap before one: slot 2i is the gap before object i, and 2i+1 that object.
// Tied slots keep their distances. They form a union-find forest, in which the first slot of a tree is its root.
type slot struct {
	parent int32
	// used tells a gap that something points into from mere padding.
	used bool
	// bySection says that a relocation against the section leads into it.
	bySection bool
	stay      reason
	// skip leads towards the first slot from here on that no range has pinned.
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
func (s *section) slotAt(addr uint32) int {
	i := s.objectFrom(addr)
	if i < len(s.objects) && s.objects[i].start <= addr {
		return objectSlot(i)
	}
	return gapSlot(i)
}

func (s *section) spanOf(slot int) span {
	if slot%2 == 1 {
		return s.objects[slot/2].span
	}
	start, end := s.gapBefore(slot / 2)
	return span{start, end}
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
	s.slots[i].used, s.slots[i].stay = true, cmp.Or(s.slots[i].stay, why)
}

// pinRange keeps the addresses from start up to end in place, as far as they lie in the section.
func (s *section) pinRange(start, end uint32, why reason) {
	if start, end = max(start, s.Start()), min(end, s.End()); start >= end {
		return
	}
	for i, last := s.unpinnedFrom(s.slotAt(start)), s.slotAt(end-1); i <= last; i = s.unpinnedFrom(i) {
		if s.slots[i].skip++; s.spanOf(i).size() > 0 {
			s.pinSlot(i, why)
		}
	}
}

// unpinnedFrom returns the first slot from i on that no range has pinned, so that ranges that overlap cost nothing twice.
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
func (l *Layout) pin(addr uint32, why reason) {
	if s := l.sectionAt(addr); s != nil {
		s.pinSlot(s.slotAt(addr), why)
	}
}

// formClusters makes a cluster of each set of tied slots.
func (s *section) formClusters() {
	var previous *cluster
	for i := range s.slots {
		slot, extent := &s.slots[i], s.spanOf(i)
		if !slot.used {
			continue
		}
		c := s.slots[s.root(i)].cluster
		if c == nil {
			c = &cluster{span: extent, addr: extent.start, align: 1}
			s.clusters = append(s.clusters, c)
		}
		if previous != nil {
			previous.next = extent.start
		}
		if c.next = s.End(); c == previous {
			c.pieces[len(c.pieces)-1].end = extent.end
		} else {
			c.pieces = append(c.pieces, extent)
		}
		if i%2 == 1 {
			c.objects = append(c.objects, &s.objects[i/2])
		}
		// The declared alignment is lost, but it is at most that of the address and of the section.
		c.align = max(c.align, min(extent.start&-extent.start, uint32(s.Addralign)))
		c.end, c.stay = extent.end, cmp.Or(c.stay, slot.stay)
		slot.cluster, previous = c, c
	}
	for _, c := range s.clusters {
		if len(c.objects) == 0 {
			c.stay = private
		} else if len(c.pieces) > 1 && (s.inPlace || c.size()-c.bytes() > max(c.bytes(), maxHoles)) {
			c.stay = cmp.Or(c.stay, scattered)
		}
	}
}

// maxHoles is the room between its pieces that a small cluster may take along.
const maxHoles = 4096
