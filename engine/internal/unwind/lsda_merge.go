package unwind

import (
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// handlers says which exceptions a function's landing pads catch. Each part of an input function
// may have its own LSDA, and a fragment can mix code from all of them, so their tables are merged.
//
// A filter is the number that the personality routine passes to a landing pad. A positive one selects
// a type to catch, and a negative one an exception specification. Filters keep their numbers, since the pads' code tests them.
type handlers struct {
	actions  []byte
	types    []vaddr.In // the type_info for each filter from 1 up; null catches everything
	specs    []byte     // lists of filters, for exception specifications
	indirect encoding   // whether types holds the addresses of pointers
}

// action is a record of the action table: a filter to try, and the record to try next.
type action struct {
	filter int64
	next   uint32 // as CallSite.action
}

// handlerMerger builds handlers by following the actions of each call site. It can't
// copy whole tables, because an LSDA does not give their sizes.
type handlerMerger struct {
	handlers
	typeKnown, specKnown []bool
	anyType              bool // a type that is not null has been seen, so indirect is known
	pic                  bool
	merged               map[action]uint32
	translated           map[int64]uint32 // merged actions, by their position in the current LSDA
	specsRead            map[int64]bool   // the offsets of the current LSDA's specifications that are merged
	chain                []chainLink
}

type chainLink struct{ pos, filter int64 }

var errConflict = errors.New("the function's parts give one filter different meanings")

// translate merges what the sites of l refer to, and makes them refer to the merged action table.
func (m *handlerMerger) translate(l *lsda, sites []CallSite) {
	m.translated, m.specsRead = nil, nil
	for i := range sites {
		if site := &sites[i]; site.action != 0 && l.Err == nil {
			site.action = m.addChain(l, l.actions+int64(site.action)-1)
		}
	}
}

// addChain merges the chain of actions that starts at pos, and returns the merged form of its first.
func (m *handlerMerger) addChain(l *lsda, pos int64) (first uint32) {
	if m.translated == nil {
		m.translated = map[int64]uint32{}
	}
	m.chain = m.chain[:0]
	for l.Err == nil {
		var seen bool
		first, seen = m.translated[pos]
		if seen {
			if first == 0 {
				l.Fail(errors.New("actions form a loop"))
			}
			break
		}
		m.translated[pos] = 0
		l.seek(pos)
		m.chain = append(m.chain, chainLink{pos, l.signed()})
		from := int64(l.Pos)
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
	m.actions = wire.AppendSLEB(m.actions, a.filter)
	var distance int64
	if a.next != 0 {
		distance = int64(a.next) - 1 - int64(len(m.actions))
	}
	m.actions = wire.AppendSLEB(m.actions, distance)
	return index
}

func (m *handlerMerger) addType(l *lsda, filter int64) {
	e := l.typeEncoding
	if e.size() == 0 {
		l.Fail(e.unsupported())
	}
	l.seek(l.typeBase - filter*int64(e.size()))
	addr := l.pointer(e, l.code.Start)
	// An 8-byte zero may be a pointer that the dynamic loader fills in, even in a program at a fixed address.
	if e.absolute() && (m.pic || e.size() == 8 && addr == 0) {
		l.Fail(errAbsolute)
	}
	if l.Err != nil {
		return
	}
	if addr != 0 {
		if m.anyType && m.indirect != e&indirect {
			l.Fail(errConflict)
		}
		m.anyType, m.indirect = true, e&indirect
	}
	if !storeOnce(&m.types, &m.typeKnown, int(filter-1), addr) {
		l.Fail(errConflict)
	}
}

// addSpec merges the list of filters at offset, which ends with a zero.
func (m *handlerMerger) addSpec(l *lsda, offset int64) {
	if l.typeEncoding == omit {
		l.Fail(errors.New("an exception specification has no type table"))
	}
	if m.specsRead == nil {
		m.specsRead = map[int64]bool{}
	}
	for !m.specsRead[offset] {
		m.specsRead[offset] = true
		l.seek(l.typeBase + offset)
		start := l.Pos
		filter := int64(l.narrow(l.ULEB()))
		if l.Err != nil {
			return
		}
		for _, b := range l.Data[start:l.Pos] {
			if !storeOnce(&m.specs, &m.specKnown, int(offset), b) {
				l.Fail(errConflict)
			}
			offset++
		}
		if filter == 0 {
			return
		}
		m.addType(l, filter)
	}
}

// storeOnce stores value at index i, and says whether that agrees with what was stored there before.
func storeOnce[T comparable](values *[]T, known *[]bool, i int, value T) bool {
	if missing := i + 1 - len(*values); missing > 0 {
		*values = append(*values, make([]T, missing)...)
		*known = append(*known, make([]bool, missing)...)
	}
	agrees := !(*known)[i] || (*values)[i] == value
	(*values)[i], (*known)[i] = value, true
	return agrees
}
