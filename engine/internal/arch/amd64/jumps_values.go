package amd64

// facts says what a register or a stack slot may hold. Each bit is true on at least one path to the instruction.
type facts uint16

const (
	// unknown is any value that is none of the others, such as an argument or a word from memory.
	unknown facts = 1 << iota
	// computed is the result of arithmetic.
	computed
	// tableBase is the address of a table of offsets. unextendedEntry and tableEntry are
	// loaded from it, and tableTarget is where an entry of either kind of switch table leads.
	tableBase
	unextendedEntry
	tableEntry
	tableTarget
	// labelArray is the address of a variable that holds labels, and label the value of one.
	labelArray
	label
	// returned is the result of a call, in a function that has labels.
	returned
	// certain says that one of the facts above arrives along a path with no uncertain edge. See propagate.
	certain
	// tooManyTables says that value.tables overflowed.
	tooManyTables

	fromSwitch = tableBase | unextendedEntry | tableEntry | tableTarget
	ofInterest = fromSwitch | labelArray | label | returned
)

// value is what is known of a register or a stack slot.
type value struct {
	facts
	// ownsOrigin says that origin is a join node made for this very value, so that more origins may be linked to it.
	ownsOrigin bool
	tables     tableList
	// origin leads back to the instructions that loaded the addresses of the switch tables.
	origin originID
}

// tableList holds up to four tables, the first in its low bits. An array would keep each value out of the processor's registers.
type tableList uint64

const tableBits = 16

func (l tableList) first() tableID  { return tableID(l) }
func (l tableList) rest() tableList { return l >> tableBits }

func (l tableList) all(yield func(tableID) bool) {
	for ; l != 0 && yield(l.first()); l = l.rest() {
	}
}

func (f facts) has(any facts) bool { return f&any != 0 }

// is reports whether the value is of one kind and from one table, on every path.
func (v value) is(kind facts) bool {
	return v.facts&^certain == kind && v.tables != 0 && v.tables.rest() == 0
}

// as returns a value of another kind from the same tables. keep names the other facts that carry over.
func (v value) as(kind, keep facts) value {
	v.facts, v.ownsOrigin = v.facts&(keep|certain|tooManyTables)|kind, false
	return v
}

// join adds what w may be, and reports whether anything changed.
func (v *value) join(w value, o *origins) bool {
	before := *v
	v.facts |= w.facts
	if w.tables != v.tables {
		for id := range w.tables.all {
			v.addTable(id)
		}
	}
	switch {
	case w.origin == 0 || w.origin == v.origin:
	case v.origin == 0:
		v.origin = w.origin
	default:
		if !v.ownsOrigin {
			v.origin, v.ownsOrigin = o.add(-1), true
			o.link(v.origin, before.origin)
		}
		o.link(v.origin, w.origin)
	}
	return *v != before
}

func (v *value) addTable(id tableID) {
	for shift := 0; shift < 64; shift += tableBits {
		if other := (v.tables >> shift).first(); other == id || other == 0 {
			v.tables |= tableList(id) << shift
			return
		}
	}
	v.facts |= tooManyTables
}

// state is what is known of the registers at one place.
type state struct {
	// followed are the registers that have an entry in values. The others are unknown, and perhaps computed.
	followed, computed RegSet
	// depth is how far the stack pointer has moved since the function's entry.
	depth  int32
	values [NoReg]value
}

func (s *state) get(r Reg) value {
	switch {
	case s.followed.Has(r):
		v := s.values[r]
		v.ownsOrigin = false
		return v
	case s.computed.Has(r):
		return value{facts: unknown | computed}
	}
	return value{facts: unknown}
}

func (s *state) set(r Reg, v value) {
	s.followed, s.computed = s.followed&^only(r), s.computed&^only(r)
	if v.has(ofInterest) {
		s.followed, s.values[r] = s.followed|only(r), v
	} else if v.has(computed) {
		s.computed |= only(r)
	}
}

func (s *state) copyFrom(from *state) {
	s.followed, s.computed, s.depth = from.followed, from.computed, from.depth
	for set := from.followed; set != 0; set &= set - 1 {
		s.values[set.First()] = from.get(set.First())
	}
}

func (s *state) assumeComputed() {
	s.computed = ^s.followed
	for set := s.followed; set != 0; set &= set - 1 {
		s.values[set.First()].facts |= unknown | computed
	}
}

// join merges in the state of an incoming edge, and reports whether anything changed.
func (s *state) join(from *state, isFirst, uncertain bool, o *origins) bool {
	all := s.followed | from.followed
	changed := from.computed&^all&^s.computed != 0
	for set := all; set != 0; set &= set - 1 {
		r := set.First()
		if isFirst {
			s.values[r] = value{}
		} else if !s.followed.Has(r) {
			s.values[r] = s.get(r)
		}
		v := from.get(r)
		if uncertain {
			v.facts &^= certain
		}
		changed = s.values[r].join(v, o) || changed
	}
	s.followed, s.computed = all, (s.computed|from.computed)&^all
	return changed
}

// origins is a graph that leads from a value back to the instructions that it may come from. The table alone
// would not do: one lea may load an address as a switch table, and another as the end of the array before it.
// Only the first may be redirected to the table's copy.
type origins struct {
	nodes []origin
	edges []originEdge
	// named holds the node of each instruction that loads a table's address.
	named map[int]originID
}

// originID is a position in origins.nodes, where 0 is none.
type originID int32

type origin struct {
	// position is an instruction's, or -1 where several origins meet.
	position, lastEdge int32
}

type originEdge struct {
	to       originID
	previous int32
}

func (o *origins) reset() {
	o.nodes, o.edges, o.named = append(o.nodes[:0], origin{}), append(o.edges[:0], originEdge{}), map[int]originID{}
}

func (o *origins) add(position int) originID {
	o.nodes = append(o.nodes, origin{position: int32(position)})
	return originID(len(o.nodes) - 1)
}

func (o *origins) of(position int) originID {
	if o.named[position] == 0 {
		o.named[position] = o.add(position)
	}
	return o.named[position]
}

func (o *origins) link(from, to originID) {
	o.edges = append(o.edges, originEdge{to, o.nodes[from].lastEdge})
	o.nodes[from].lastEdge = int32(len(o.edges) - 1)
}

// walk calls found with each instruction that a node leads back to. It skips the nodes in seen, and adds the others.
func (o *origins) walk(start originID, seen []bool, found func(position int)) {
	for work := []originID{start}; len(work) > 0; {
		id := work[len(work)-1]
		work = work[:len(work)-1]
		if id == 0 || seen[id] {
			continue
		}
		seen[id] = true
		if position := o.nodes[id].position; position >= 0 {
			found(int(position))
		}
		for e := o.nodes[id].lastEdge; e != 0; e = o.edges[e].previous {
			work = append(work, o.edges[e].to)
		}
	}
}
