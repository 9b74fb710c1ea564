package order

import (
	"math/bits"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// arc is an executed jump or call.
type arc struct {
	from, to    int32
	next        int32        // in its arcList
	site        vaddr.Offset // offset in from at which control leaves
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
	version   int32    // grows with each rating, so that older entries in the queue can be told
	rated     int32    // the clock when splice was made
	splice    splice
}

// side returns the index of the chain in l.ends.
func (l *link) side(id int32) int {
	if l.ends[0] == id {
		return 0
	}
	return 1
}

// splice is a way to merge two chains: host is rotated to end in the node last,
// then guest is inserted behind the node after. Either may be none, for no
// rotation and for the front.
type splice struct{ host, guest, last, after int32 }

// adjacency is what the merger knows of a chain beyond its nodes.
type adjacency struct {
	links     int32   // the chain's first link; dead links stay in the list
	degree    int32   // the length of that list
	inner     arcList // arcs with both ends in the chain
	lastMerge int32   // the clock at its last merge
}

// objective rates merges.
type objective interface {
	// best returns the best way to merge the ends of a link, and its gain.
	best(l *link) (splice, float64)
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
	adjacent []adjacency // by chain
	arcs     []arc
	links    []link
	buckets  []int32 // a hash table of links by their ends
	queue    queue
	clock    int32 // counts merges, from 1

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
	// If one chain has thousands of links, as a large switch does, each merge lowers all their gains a little,
	// and rating them all again would take quadratic time. So the more links in a row turn out worse
	// than queued, the more loss is accepted in the next, down to half of its queued gain.
	const patience, leastShare = 64, 0.5
	worseInARow := 0
	for len(m.queue) > 0 {
		top := m.queue.pop()
		l := &m.links[top.link]
		if l.arcs.head == none || l.version != top.version {
			continue
		}
		if l.rated < max(m.adjacent[l.ends[0]].lastMerge, m.adjacent[l.ends[1]].lastMerge) {
			if gain := m.rate(top.link); gain < top.gain*max(1-float64(worseInARow)/patience, leastShare) {
				m.enqueue(top.link, gain)
				worseInARow++
				continue
			}
		}
		m.apply(top.link)
		worseInARow = 0
	}
}

// connect gathers the arcs into links.
func (m *merger) connect() {
	m.clock = 1
	m.adjacent = resize(m.adjacent, len(m.places))
	for i := range m.adjacent {
		m.adjacent[i] = adjacency{links: none, inner: arcList{none, none}, lastMerge: m.clock}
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
			m.moveArcs(&m.adjacent[ends[0]].inner, &alone)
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
	end := &m.adjacent[l.ends[side]]
	l.next[side], end.links = end.links, id
	end.degree++
}

// rate finds the best way to merge the ends of a link, and returns its gain.
func (m *merger) rate(id int32) (gain float64) {
	l := &m.links[id]
	l.rated = m.clock
	l.version++
	if m.fits(l) {
		l.splice, gain = m.goal.best(l)
	}
	return gain
}

func (m *merger) fits(l *link) bool {
	return m.chains[l.ends[0]].length+m.chains[l.ends[1]].length <= m.maxLength
}

func (m *merger) enqueue(id int32, gain float64) {
	if gain > minGain {
		m.queue.push(candidate{gain, id, m.links[id].version})
	}
}

// apply merges the ends of a link, in the way that rate found best.
func (m *merger) apply(id int32) {
	l := &m.links[id]
	kept, gone := l.splice.host, l.splice.guest
	if l.splice.last != none {
		m.rotate(kept, l.splice.last)
	}
	m.insert(kept, gone, l.splice.after)
	// The shorter list of links moves, so that none moves more than log n times.
	if m.adjacent[kept].degree < m.adjacent[gone].degree {
		m.rename(kept, gone)
		kept, gone = gone, kept
	}
	m.clock++
	m.adjacent[kept].lastMerge = m.clock
	m.moveArcs(&m.adjacent[kept].inner, &m.adjacent[gone].inner)
	m.moveArcs(&m.adjacent[kept].inner, &l.arcs)
	*m.find(l.ends) = l.collision
	m.moveLinks(kept, gone)
}

// moveLinks hands the links of one chain to another.
func (m *merger) moveLinks(to, from int32) {
	for following := m.adjacent[from].links; following != none; {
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
