package order

import (
	"math/bits"
	"slices"
)

// arc is an executed jump or call.
type arc struct {
	from, to    int32
	next        int32  // in its arcList
	site        uint32 // offset in from at which control leaves
	count       float64
	conditional bool
}

type arcList struct{ head, tail int32 }

// link holds all arcs between two chains.
type link struct {
	ends      [2]int32 // chains
	next      [2]int32 // the following link of each end
	collision int32    // the following link in its hash bucket
	arcs      arcList  // empty once the link is gone
	ticket    int32    // of its valid entry in the queue
	rated     int32    // the clock when plan was made
	plan      plan
}

// side returns the index of the chain in l.ends.
func (l *link) side(id int32) int {
	if l.ends[0] == id {
		return 0
	}
	return 1
}

// plan is a way to merge two chains: host is rotated to end in the node last,
// then guest is inserted behind the node after. Either may be none, for no
// rotation and for the front.
type plan struct{ host, guest, last, after int32 }

// neighbourhood is what the merger knows of a chain beyond its nodes.
type neighbourhood struct {
	links   int32   // the first of them; the list keeps those that are gone
	degree  int32   // the length of that list
	inner   arcList // arcs with both ends in the chain
	changed int32   // the clock at its last merge
}

// objective rates merges.
type objective interface {
	// best returns the best way to merge the ends of a link, and its gain.
	best(l *link) (plan, float64)
}

// minGain is the gain below which a merge is taken for rounding noise.
const minGain = 1e-9

// merger merges chains greedily.
//
// A merge changes the gain of every link of the new chain, nearly always for
// the worse. So a link keeps its old gain in the queue and is rated again only
// on reaching the top; links that took over arcs are rated at once.
type merger struct {
	partition
	around  []neighbourhood // by chain
	arcs    []arc
	links   []link
	buckets []int32 // a hash table of links by their ends
	queue   queue
	clock   int32 // counts merges, from 1

	goal      objective
	maxLength int32 // in nodes, of a merged chain; bounds the cost of a rating
}

// merge runs until no merge gains anything.
func (m *merger) merge(goal objective, maxLength int32) {
	m.goal, m.maxLength = goal, maxLength
	m.connect()
	for id := range int32(len(m.links)) {
		m.enqueue(id, m.rate(id))
	}
	// Around a hub, each merge lowers thousands of like gains a little. Settling for
	// a near best, ever sooner until the next merge, saves rating them all each time.
	const patience, leastShare = 64, 0.5
	setbacks := 0
	for len(m.queue) > 0 {
		top := m.queue.pop()
		l := &m.links[top.link]
		if l.arcs.head == none || l.ticket != top.ticket {
			continue
		}
		if l.rated < max(m.around[l.ends[0]].changed, m.around[l.ends[1]].changed) {
			if gain := m.rate(top.link); gain < top.gain*max(1-float64(setbacks)/patience, leastShare) {
				m.enqueue(top.link, gain)
				setbacks++
				continue
			}
		}
		m.apply(top.link)
		setbacks = 0
	}
}

// connect gathers the arcs into links.
func (m *merger) connect() {
	m.clock = 1
	m.around = resize(m.around, len(m.places))
	for i := range m.around {
		m.around[i] = neighbourhood{links: none, inner: arcList{none, none}, changed: m.clock}
	}
	m.buckets = resize(m.buckets, 1<<bits.Len(uint(len(m.arcs))))
	for i := range m.buckets {
		m.buckets[i] = none
	}
	m.links = slices.Grow(m.links[:0], len(m.arcs))
	m.queue = slices.Grow(m.queue, len(m.arcs))
	for i := range m.arcs {
		a, alone := &m.arcs[i], arcList{int32(i), int32(i)}
		a.next = none
		ends := [2]int32{m.places[a.from].chain, m.places[a.to].chain}
		if ends[0] == ends[1] {
			m.moveArcs(&m.around[ends[0]].inner, &alone)
		} else if entry := m.find(ends); *entry != none {
			m.moveArcs(&m.links[*entry].arcs, &alone)
		} else {
			*entry = int32(len(m.links))
			m.links = append(m.links, link{ends: ends, collision: none, arcs: alone})
			m.attach(*entry, 0)
			m.attach(*entry, 1)
		}
	}
}

// find returns the hash table's entry for the link between two chains. If there
// is no such link, the entry holds none and may be given one.
func (m *merger) find(ends [2]int32) *int32 {
	const goldenRatio = 0x9e3779b97f4a7c15
	key := uint64(min(ends[0], ends[1]))<<32 | uint64(max(ends[0], ends[1]))
	bucket, _ := bits.Mul64(key*goldenRatio, uint64(len(m.buckets)))
	entry := &m.buckets[bucket]
	for *entry != none {
		l := &m.links[*entry]
		if l.ends == ends || l.ends == [2]int32{ends[1], ends[0]} {
			break
		}
		entry = &l.collision
	}
	return entry
}

// attach adds a link to the list of one of its ends.
func (m *merger) attach(id int32, side int) {
	l := &m.links[id]
	end := &m.around[l.ends[side]]
	l.next[side], end.links = end.links, id
	end.degree++
}

// rate plans the merge over a link and returns its gain.
func (m *merger) rate(id int32) (gain float64) {
	l := &m.links[id]
	l.rated = m.clock
	l.ticket++
	if m.fits(l) {
		l.plan, gain = m.goal.best(l)
	}
	return gain
}

func (m *merger) fits(l *link) bool {
	return m.chains[l.ends[0]].length+m.chains[l.ends[1]].length <= m.maxLength
}

func (m *merger) enqueue(id int32, gain float64) {
	if gain > minGain {
		m.queue.push(candidate{gain, id, m.links[id].ticket})
	}
}

// apply carries out the plan of a link.
func (m *merger) apply(id int32) {
	l := &m.links[id]
	kept, gone := l.plan.host, l.plan.guest
	if l.plan.last != none {
		m.rotate(kept, l.plan.last)
	}
	m.insert(kept, gone, l.plan.after)
	// The shorter list of links moves, so that none moves more than log n times.
	if m.around[kept].degree < m.around[gone].degree {
		m.rename(kept, gone)
		kept, gone = gone, kept
	}
	m.clock++
	m.around[kept].changed = m.clock
	m.moveArcs(&m.around[kept].inner, &m.around[gone].inner)
	m.moveArcs(&m.around[kept].inner, &l.arcs)
	*m.find(l.ends) = l.collision
	m.moveLinks(kept, gone)
}

// moveLinks hands the links of one chain to another.
func (m *merger) moveLinks(to, from int32) {
	for following := m.around[from].links; following != none; {
		id, l := following, &m.links[following]
		side := l.side(from)
		following = l.next[side]
		if l.arcs.head == none {
			continue
		}
		*m.find(l.ends) = l.collision
		l.ends[side] = to
		if !m.fits(l) {
			l.arcs.head = none
		} else if entry := m.find(l.ends); *entry != none {
			m.moveArcs(&m.links[*entry].arcs, &l.arcs)
			m.enqueue(*entry, m.rate(*entry))
		} else {
			*entry, l.collision = id, none
			m.attach(id, side)
		}
	}
}

// moveArcs empties from into to.
func (m *merger) moveArcs(to, from *arcList) {
	switch {
	case from.head == none:
	case to.head == none:
		*to = *from
	default:
		m.arcs[to.tail].next, to.tail = from.head, from.tail
	}
	from.head = none
}
