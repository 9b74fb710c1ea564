package order

// The ext-TSP model, with the values that its authors fitted: a fall-through is
// worth its count, and a short jump up to a tenth of that.
const (
	nearWeight    = 0.1
	forwardReach  = 1024
	backwardReach = 640
	// Falling through in place of an unconditional jump also saves an instruction.
	unconditionalWeight = 1.05
)

// In a chain of up to maxSeamSearch blocks, a cut is tried at every seam: between any two neighbours
// that don't fall through. Longer chains are cut only where that makes a new fall-through.
// A limit of 128 adds under 0.05% to the score, and takes 20 times as long for a large switch.
const maxSeamSearch = 32

// score rates a jump whose target lies distance bytes past the end of its source.
func (a *arc) score(distance int64) float64 {
	switch {
	case distance == 0 && a.conditional:
		return a.count
	case distance == 0:
		return a.count * unconditionalWeight
	case distance > 0 && distance < forwardReach:
		return a.count * float64(forwardReach-distance) * (nearWeight / forwardReach)
	case distance < 0 && distance > -backwardReach:
		return a.count * float64(backwardReach+distance) * (nearWeight / backwardReach)
	}
	return 0
}

// block is what ordering knows of a basic block.
type block struct {
	successors, predecessors int32
	follower                 int32 // the block that must come next
	follows                  bool  // it is some block's follower

	// The rest caches facts about a cut behind the block, which hold until its chain changes.
	previous  int32   // the block before it in its chain
	fallCount float64 // of the fall-through that the cut would break
	rotation  float64 // gain within the chain if the parts swap places
	rotatedAt int32   // the chain's lastMerge when rotation was computed
	surveyed  int32   // in a chain's first block: its lastMerge when survey last ran
}

// extTSP is the objective for blocks.
type extTSP struct {
	merger
	blocks []block
}

// search is the state of looking for the best merge over one link.
type search struct {
	*extTSP
	between     arcList
	host, guest int32
	splice      splice
	gain        float64
}

func (t *extTSP) best(l *link) (splice, float64) {
	x, y := l.ends[0], l.ends[1]
	if t.chains[y].earliest < t.chains[x].earliest {
		x, y = y, x
	}
	s := search{extTSP: t, between: l.arcs}
	s.tryAppend(x, y)
	s.tryAppend(y, x)
	s.tryCuts(x, y)
	s.tryCuts(y, x)
	return s.splice, s.gain
}

func (s *search) offer(gain float64, last, after int32) {
	// The margin keeps rounding from deciding a tie.
	if gain > s.gain*(1+1e-12) {
		s.gain, s.splice = gain, splice{s.host, s.guest, last, after}
	}
}

func (s *search) tryAppend(host, guest int32) {
	s.host, s.guest = host, guest
	if h := &s.chains[host]; s.places[0].chain != guest {
		s.offer(s.scoreBetween(h.size, 0, 0, h.size), none, h.tail)
	}
}

// tryCuts tries the promising places to cut host in two: where guest would gain a fall-through, and at the seams.
func (s *search) tryCuts(host, guest int32) {
	s.host, s.guest = host, guest
	h, g := &s.chains[host], &s.chains[guest]
	if h.length == 1 {
		return
	}
	s.survey(host)
	seams := h.length <= maxSeamSearch
	for i := s.between.head; i != none; i = s.arcs[i].next {
		last := int32(none)
		if a := &s.arcs[i]; a.to == g.head {
			last = a.from
		} else if a.from == g.tail {
			last = s.blocks[a.to].previous
		}
		if last != none && last != h.tail && (!seams || s.blocks[last].fallCount > 0) {
			s.tryCut(last)
		}
	}
	for last := h.head; seams && last != h.tail; last = s.places[last].next {
		if s.blocks[last].fallCount == 0 {
			s.tryCut(last)
		}
	}
}

// survey brings previous and fallCount up to date for the blocks of a chain.
func (t *extTSP) survey(id int32) {
	head, adjacent := t.chains[id].head, &t.adjacent[id]
	if t.blocks[head].surveyed == adjacent.lastMerge {
		return
	}
	t.blocks[head].surveyed = adjacent.lastMerge
	for previous, n := int32(none), head; n != none; previous, n = n, t.places[n].next {
		t.blocks[n].previous, t.blocks[n].fallCount = previous, 0
	}
	for i := adjacent.inner.head; i != none; i = t.arcs[i].next {
		if a := &t.arcs[i]; t.places[a.from].next == a.to {
			t.blocks[a.from].fallCount += a.count
		}
	}
}

// tryCut cuts the host behind the block last, into a front and a back, and tries
// the orders front-guest-back, guest-back-front and back-front-guest.
func (s *search) tryCut(last int32) {
	b := &s.blocks[last]
	if b.follower != none {
		return
	}
	cut := s.places[last].offset + s.places[last].size
	hostSize, guestSize := s.chains[s.host].size, s.chains[s.guest].size
	entry := s.places[0].chain

	if entry != s.guest {
		// Putting guest between the parts can only lower the host's own score, by at least most
		// of the fall-through that it breaks. That bound often spares computing the exact loss.
		gain := s.scoreBetween(cut, 0, guestSize, cut)
		if gain-b.fallCount*(1-nearWeight) > s.gain {
			s.offer(gain+s.gainWithin(cut, guestSize), none, last)
		}
	}
	if entry == s.host {
		return
	}
	if lastMerge := s.adjacent[s.host].lastMerge; b.rotatedAt != lastMerge {
		b.rotation, b.rotatedAt = s.gainWithin(cut, -hostSize), lastMerge
	}
	s.offer(b.rotation+s.scoreBetween(cut, guestSize+hostSize-cut, guestSize-cut, 0), last, none)
	if entry != s.guest {
		s.offer(b.rotation+s.scoreBetween(cut, hostSize-cut, -cut, hostSize), last, last)
	}
}

// scoreBetween scores the jumps between host and guest when the host's blocks
// before cut move by front, its others by back, and the guest's by guest.
func (s *search) scoreBetween(cut, front, back, guest int64) float64 {
	address := func(n int32) int64 {
		p := &s.places[n]
		switch {
		case p.chain != s.host:
			return p.offset + guest
		case p.offset < cut:
			return p.offset + front
		}
		return p.offset + back
	}
	total := 0.0
	for i := s.between.head; i != none; i = s.arcs[i].next {
		a := &s.arcs[i]
		total += a.score(address(a.to) - address(a.from) - int64(a.site))
	}
	return total
}

// gainWithin returns the change in the score of the host's own jumps when its
// blocks from cut on move by shift.
func (s *search) gainWithin(cut, shift int64) float64 {
	total := 0.0
	for i := s.adjacent[s.host].inner.head; i != none; i = s.arcs[i].next {
		a := &s.arcs[i]
		from, to := s.places[a.from].offset, s.places[a.to].offset
		if (from < cut) == (to < cut) {
			continue
		}
		distance := to - from - int64(a.site)
		if from < cut {
			total += a.score(distance+shift) - a.score(distance)
		} else {
			total += a.score(distance-shift) - a.score(distance)
		}
	}
	return total
}
