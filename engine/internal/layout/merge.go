package layout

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
	ends   [2]int32 // chains
	next   [2]int32 // the following link of each end
	arcs   arcList  // empty once the link is gone
	ticket int32    // of its valid entry in the queue
	rated  int32    // the clock when plan was made
	plan   plan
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
	links   int32   // the first of them
	inner   arcList // arcs with both ends in the chain
	changed int32   // the clock at its last merge
	seen    int32   // scratch: the last link found to lead here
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
	around []neighbourhood // by chain
	arcs   []arc
	links  []link
	queue  queue
	grown  []int32 // links that took over arcs and await a new rating
	clock  int32   // counts merges, from 1
}

// merge runs until no merge gains anything. No merge makes a chain of more than
// maxLength nodes, which bounds how often any arc is visited.
func (m *merger) merge(goal objective, maxLength int32) {
	m.connect()
	for id := range m.chains {
		m.unify(int32(id), maxLength)
	}
	for i := range m.links {
		if m.links[i].arcs.head != none {
			m.rate(int32(i), goal)
		}
	}
	for len(m.queue) > 0 {
		top := m.queue.pop()
		l := &m.links[top.link]
		switch {
		case l.arcs.head == none || l.ticket != top.ticket:
		case l.rated < max(m.around[l.ends[0]].changed, m.around[l.ends[1]].changed):
			m.rate(top.link, goal)
		default:
			host := l.plan.host
			m.apply(l)
			m.unify(host, maxLength)
			for _, id := range m.grown {
				m.rate(id, goal)
			}
		}
	}
}

// connect makes a link of each arc between two chains.
func (m *merger) connect() {
	m.clock = 1
	m.around = resize(m.around, len(m.places))
	for i := range m.around {
		m.around[i] = neighbourhood{links: none, inner: arcList{none, none}, changed: m.clock, seen: none}
	}
	m.links = resize(m.links, len(m.arcs))[:0]
	for i := range m.arcs {
		a, alone := &m.arcs[i], arcList{int32(i), int32(i)}
		a.next = none
		from, to := m.places[a.from].chain, m.places[a.to].chain
		x, y := &m.around[from], &m.around[to]
		if from == to {
			m.moveArcs(&x.inner, &alone)
			continue
		}
		id := int32(len(m.links))
		m.links = append(m.links, link{ends: [2]int32{from, to}, next: [2]int32{x.links, y.links}, arcs: alone})
		x.links, y.links = id, id
	}
}

func (m *merger) rate(id int32, goal objective) {
	l := &m.links[id]
	var gain float64
	l.plan, gain = goal.best(l)
	l.rated = m.clock
	l.ticket++
	if gain > minGain {
		m.queue.push(candidate{gain, id, l.ticket})
	}
}

// apply carries out the plan of a link and hands the guest's links to the host.
func (m *merger) apply(l *link) {
	p := l.plan
	if p.last != none {
		m.rotate(p.host, p.last)
	}
	m.insert(p.host, p.guest, p.after)

	host, guest := &m.around[p.host], &m.around[p.guest]
	m.clock++
	host.changed = m.clock
	m.moveArcs(&host.inner, &guest.inner)
	m.moveArcs(&host.inner, &l.arcs)
	for id := guest.links; id != none; {
		moved := &m.links[id]
		side := moved.side(p.guest)
		following := moved.next[side]
		if moved.arcs.head != none {
			moved.ends[side], moved.next[side], host.links = p.host, host.links, id
		}
		id = following
	}
}

// unify leaves a chain one link to each neighbour that it may still merge with.
func (m *merger) unify(id, maxLength int32) {
	m.grown = m.grown[:0]
	room := maxLength - m.chains[id].length
	for entry := &m.around[id].links; *entry != none; {
		l := &m.links[*entry]
		side := l.side(id)
		other := l.ends[1-side]
		if l.arcs.head != none && m.chains[other].length <= room {
			seen := &m.around[other].seen
			if !m.joins(*seen, id, other) || *seen == *entry {
				*seen, entry = *entry, &l.next[side]
				continue
			}
			// The twin may come later in the list, and is kept then.
			m.moveArcs(&m.links[*seen].arcs, &l.arcs)
			m.grown = append(m.grown, *seen)
		}
		l.arcs.head = none
		*entry = l.next[side]
	}
}

// joins reports whether a link is alive and lies between two chains.
func (m *merger) joins(id, x, y int32) bool {
	if id == none {
		return false
	}
	l := &m.links[id]
	return l.arcs.head != none && (l.ends == [2]int32{x, y} || l.ends == [2]int32{y, x})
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
