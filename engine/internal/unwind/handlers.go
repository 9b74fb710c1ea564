package unwind

import (
	"errors"
	"slices"
)

// handlers is what a function's landing pads catch: the tables of all its
// LSDAs, merged. Filters keep their numbers, since the pads' code tests them.
type handlers struct {
	actions  []byte
	types    []uint32 // the address for each filter from 1 up; null catches everything
	specs    []byte   // lists of filters, for exception specifications
	indirect encoding // whether types holds the addresses of pointers
}

// action is one link of a chain of things to try.
type action struct {
	filter int64
	next   uint32 // as CallSite.action
}

// handlerMerger builds handlers from the records that call sites reach.
// Nothing else can be read, as an LSDA does not give the sizes of its tables.
type handlerMerger struct {
	handlers
	typeKnown, specKnown []bool
	anyType              bool // a type that is not null has settled indirect
	pic                  bool
	merged               map[action]uint32
	translated           map[int64]uint32 // by position in the current LSDA
	specsRead            map[int64]bool   // likewise
	chain                []chainLink
}

type chainLink struct{ pos, filter int64 }

var errConflict = errors.New("the function's parts give one filter different meanings")

// translate changes the actions of sites from those of l to merged ones.
func (m *handlerMerger) translate(l *lsda, sites []CallSite) {
	m.translated, m.specsRead = nil, nil
	for i := range sites {
		if site := &sites[i]; site.action != 0 && l.err == nil {
			site.action = m.addChain(l, l.actions+int64(site.action)-1)
		}
	}
}

func (m *handlerMerger) addChain(l *lsda, pos int64) (first uint32) {
	if m.translated == nil {
		m.translated = map[int64]uint32{}
	}
	m.chain = m.chain[:0]
	for l.err == nil {
		var seen bool
		if first, seen = m.translated[pos]; seen {
			if first == 0 {
				l.fail(errors.New("actions form a loop"))
			}
			break
		}
		m.translated[pos] = 0
		l.seek(pos)
		m.chain = append(m.chain, chainLink{pos, l.signed()})
		from := int64(l.pos)
		distance := l.signed()
		if distance == 0 {
			break
		}
		pos = from + distance
	}
	for _, link := range slices.Backward(m.chain) {
		if link.filter > 0 {
			m.addType(l, link.filter)
		} else if link.filter < 0 {
			m.addSpec(l, -link.filter-1)
		}
		first = m.addAction(action{link.filter, first})
		m.translated[link.pos] = first
	}
	return first
}

func (m *handlerMerger) addAction(a action) uint32 {
	if index, found := m.merged[a]; found {
		return index
	}
	if m.merged == nil {
		m.merged = map[action]uint32{}
	}
	index := uint32(len(m.actions)) + 1
	m.merged[a] = index
	m.actions = appendSLEB(m.actions, a.filter)
	var distance int64
	if a.next != 0 {
		distance = int64(a.next) - 1 - int64(len(m.actions))
	}
	m.actions = appendSLEB(m.actions, distance)
	return index
}

func (m *handlerMerger) addType(l *lsda, filter int64) {
	e := l.typeEncoding
	if e.size() == 0 {
		l.fail(e.unsupported())
	}
	l.seek(l.typeBase - filter*int64(e.size()))
	addr := l.pointer(e, l.code.Start)
	// Even at a fixed address, the loader may fill in a full-sized null pointer.
	if e.absolute() && (m.pic || e.size() == 8 && addr == 0) {
		l.fail(errAbsolute)
	}
	if l.err != nil {
		return
	}
	if addr != 0 {
		if m.anyType && m.indirect != e&indirect {
			l.fail(errConflict)
		}
		m.anyType, m.indirect = true, e&indirect
	}
	if !settle(&m.types, &m.typeKnown, int(filter-1), addr) {
		l.fail(errConflict)
	}
}

// addSpec takes over the list of filters at offset, which ends with a zero.
func (m *handlerMerger) addSpec(l *lsda, offset int64) {
	if l.typeEncoding == omit {
		l.fail(errors.New("an exception specification has no type table"))
	}
	if m.specsRead == nil {
		m.specsRead = map[int64]bool{}
	}
	for !m.specsRead[offset] {
		m.specsRead[offset] = true
		l.seek(l.typeBase + offset)
		start := l.pos
		filter := int64(l.narrow(l.uleb()))
		if l.err != nil {
			return
		}
		for _, b := range l.data[start:l.pos] {
			if !settle(&m.specs, &m.specKnown, int(offset), b) {
				l.fail(errConflict)
			}
			offset++
		}
		if filter == 0 {
			return
		}
		m.addType(l, filter)
	}
}

// settle stores value at index i, and says whether that agrees with what was stored there before.
func settle[T comparable](values *[]T, known *[]bool, i int, value T) bool {
	if missing := i + 1 - len(*values); missing > 0 {
		*values = append(*values, make([]T, missing)...)
		*known = append(*known, make([]bool, missing)...)
	}
	agrees := !(*known)[i] || (*values)[i] == value
	(*values)[i], (*known)[i] = value, true
	return agrees
}
