package dwarf

import (
	"cmp"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// interval is the addresses from start up to end.
type interval struct{ start, end uint64 }

// isLive tells real addresses from those that linkers give to discarded code: 0, 1, -1 or -2.
func (r interval) isLive() bool {
	return r.start > 1 && r.start <= r.end && r.end <= vaddr.Limit
}

// span is a piece of moved code. An added one stands for the single byte at old.
type span struct {
	old, oldEnd, new, newEnd uint32
	// reach is the highest oldEnd so far.
	reach uint32
	kind  addrmap.Kind
}

// at returns the new place of an address in the span, or in dropped padding before it.
func (s *span) at(addr uint64) uint64 {
	switch {
	case addr <= uint64(s.old):
	case s.kind == addrmap.Copy:
		return uint64(s.new - s.old + uint32(addr))
	case s.kind == addrmap.Inlined:
		// Debuggers look up a caller's variables at the call's last byte, so GCC
		// ends there the ranges of those in registers that the call overwrites.
		return uint64(max(s.new, s.newEnd-s.oldEnd+uint32(addr)))
	}
	return uint64(s.new)
}

// clip returns what the span makes of r. A jump belongs to the range that holds its first byte.
func (s *span) clip(r interval) (interval, bool) {
	if s.kind != addrmap.Copy && s.kind != addrmap.Inlined {
		return interval{uint64(s.new), uint64(s.newEnd)}, r.start <= uint64(s.old) && uint64(s.old) < r.end
	}
	start, end := max(r.start, uint64(s.old)), min(r.end, uint64(s.oldEnd))
	return interval{s.at(start), s.at(end)}, start < end
}

// extent is a range of input code that has moved: a function, or a part of one.
type extent struct {
	start, end uint64
	// padEnd is after the padding that follows, which is not worth describing without the code.
	padEnd uint64
	// pointer is what the function's address has become, or 0.
	pointer uint64
	// spans are in input order, added ones first. whole is their union.
	spans []span
	whole []interval
}

// from returns the spans from the first that ends after addr.
func (x *extent) from(addr uint64) []span {
	low, high := 0, len(x.spans)
	for low < high {
		if middle := (low + high) / 2; uint64(x.spans[middle].reach) > addr {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return x.spans[low:]
}

// moves is the address map, in the order that debug information asks about it.
type moves struct {
	extents []extent
	data    addrmap.MovedData
	base    vaddr.Base
}

func newMoves(x *index.Index, m *addrmap.Map, workers parallel.Workers) *moves {
	fragments := map[index.FuncID][]*addrmap.Fragment{}
	var parts []index.FuncID
	for i := range m.Fragments {
		id := x.EntryAt(m.Fragments[i].Function)
		if fragments[id] = append(fragments[id], &m.Fragments[i]); len(fragments[id]) == 1 {
			for part := range x.Parts(id) {
				parts = append(parts, part)
			}
		}
	}
	slices.Sort(parts)
	result := &moves{extents: make([]extent, len(parts)), data: addrmap.SortData(m.Data), base: x.File.Base}
	workers.Each(len(parts), func(_, i int) {
		id, owner := parts[i], x.Owner(parts[i])
		f, e := &x.Funcs[id], &result.extents[i]
		*e = extent{start: uint64(f.Addr), end: uint64(f.End()), padEnd: uint64(f.End())}
		if int(id)+1 < len(x.Funcs) {
			// The index has a range for all code but padding.
			e.padEnd = uint64(min(x.Funcs[id+1].Addr, x.File.SectionAt(f.Addr).End()))
		}
		if id == owner && !f.Has(index.AddressPinned) {
			e.pointer = uint64(fragments[id][0].Start)
		}
		e.gather(fragments[owner], x.Owner(x.RangeAt(f.End())) != owner)
	})
	return result
}

// gather takes the extent's share of its function's pieces. If isLast, what was added at its end belongs to it.
func (x *extent) gather(fragments []*addrmap.Fragment, isLast bool) {
	count := 0
	for _, f := range fragments {
		count += len(f.Pieces)
	}
	x.spans = make([]span, 0, count)
	for _, f := range fragments {
		for _, p := range f.Pieces {
			if p.Kind == addrmap.Added {
				if p.OldSize = 1; isLast && uint64(p.Old) == x.end {
					p.Old--
				}
			}
			if x.start <= uint64(p.Old) && uint64(p.Old) < x.end {
				x.spans = append(x.spans, span{old: p.Old, oldEnd: p.Old + p.OldSize, new: p.New, newEnd: p.New + p.Size, kind: p.Kind})
				x.whole = extend(x.whole, interval{uint64(p.New), uint64(p.New + p.Size)})
			}
		}
	}
	slices.SortStableFunc(x.spans, func(a, b span) int {
		if a.old != b.old {
			return int(a.old) - int(b.old)
		}
		return int(b.kind) - int(a.kind)
	})
	var reach uint32
	for i := range x.spans {
		reach = max(reach, x.spans[i].oldEnd)
		x.spans[i].reach = reach
	}
}

// extend appends r to list, or joins it to the last there.
func extend(list []interval, r interval) []interval {
	if n := len(list); n > 0 && list[n-1].start <= r.start && r.start <= list[n-1].end {
		list[n-1].end = max(list[n-1].end, r.end)
	} else if r.start < r.end {
		list = append(list, r)
	}
	return list
}

// translator answers one goroutine's questions, which come in clusters.
type translator struct {
	*moves
	hint int
	// out collects new ranges, and entry is where the first instruction of the old ones went.
	out   []interval
	entry uint64
}

// from returns the extents from the first that ends after addr.
func (t *translator) from(addr uint64) []extent {
	list := t.extents
	if i := t.hint; i < len(list) && list[i].padEnd <= addr || i > 0 && list[i-1].padEnd > addr {
		t.hint = sort.Search(len(list), func(i int) bool { return list[i].padEnd > addr })
	}
	return list[t.hint:]
}

// touches reports whether r holds moved code. An empty range counts as a point.
func (t *translator) touches(r interval) bool {
	if !r.isLive() {
		return false
	}
	list := t.from(r.start)
	if len(list) > 0 && list[0].end <= r.start {
		list = list[1:]
	}
	return len(list) > 0 && list[0].start < max(r.end, r.start+1)
}

func (t *translator) extentAt(addr uint64) *extent {
	if list := t.from(addr); len(list) > 0 && list[0].start <= addr && addr < list[0].end {
		return &list[0]
	}
	return nil
}

// instruction returns the new place of the instruction at addr, or of the next if it was dropped.
func (t *translator) instruction(addr uint64) uint64 {
	x := t.extentAt(addr)
	if x == nil || len(x.spans) == 0 {
		return addr
	}
	spans := x.from(addr)
	for i := range spans {
		if spans[i].kind != addrmap.Added {
			return spans[i].at(addr)
		}
	}
	return uint64(x.spans[len(x.spans)-1].newEnd)
}

// returnAddress returns the new end of the call that ended at addr.
func (t *translator) returnAddress(addr uint64) uint64 {
	x := t.extentAt(addr - 1)
	if x == nil {
		return addr
	}
	for _, s := range x.from(addr - 1) {
		switch s.kind {
		case addrmap.Copy:
			return s.at(addr)
		case addrmap.Branch, addrmap.Inlined:
			return uint64(s.newEnd)
		}
	}
	return t.instruction(addr - 1)
}

// pointer returns what a pointer to a function or into an object has become.
func (t *translator) pointer(addr uint64) uint64 {
	if x := t.extentAt(addr); x != nil && x.start == addr && x.pointer != 0 {
		return x.pointer
	}
	return t.data.Virtual(t.base, addr)
}

// addWithData is add for a range that may hold variables, and reports whether anything in it has moved.
func (t *translator) addWithData(r interval) (moved bool) {
	moved = t.touches(r)
	for _, m := range t.data.From(vaddr.In(min(r.start-min(r.start, uint64(t.base)), vaddr.Limit))) {
		start, end := max(r.start, uint64(m.Old)), min(r.end, uint64(m.Old+m.Size))
		if start >= end {
			break
		}
		t.add(interval{r.start, start})
		t.out = append(t.out, interval{t.pointer(start), t.pointer(start) + end - start})
		r.start, moved = end, true
	}
	t.add(r)
	return moved
}

func (t *translator) reset() { t.out, t.entry = t.out[:0], 0 }

// add collects what has become of a live range. The old copy of moved code is left out.
func (t *translator) add(r interval) {
	stay := func(end uint64) {
		if r.start < end {
			t.out, t.entry = append(t.out, interval{r.start, end}), cmp.Or(t.entry, r.start)
		}
	}
	list := t.from(r.start)
	for i := 0; i < len(list) && list[i].start < r.end; i++ {
		stay(list[i].start)
		t.addMoved(&list[i], r)
		r.start = list[i].padEnd
	}
	stay(r.end)
}

func (t *translator) addMoved(x *extent, r interval) {
	isWhole := r.start <= x.start && x.end <= r.end
	if isWhole {
		t.out = append(t.out, x.whole...)
	}
	spans := x.from(r.start)
	for i := 0; i < len(spans) && uint64(spans[i].old) < r.end && (!isWhole || t.entry == 0); i++ {
		if part, ok := spans[i].clip(r); ok && part.start < part.end {
			if t.out = extend(t.out, part); t.entry == 0 && spans[i].kind != addrmap.Added {
				t.entry = part.start
			}
		}
	}
}

// sorted returns the collected ranges in address order, joined where they touch.
func (t *translator) sorted() []interval {
	if len(t.out) < 2 {
		return t.out
	}
	slices.SortFunc(t.out, func(a, b interval) int { return int(a.start) - int(b.start) })
	joined := t.out[:0]
	for _, r := range t.out {
		joined = extend(joined, r)
	}
	t.out = joined
	return joined
}

// entryFirst is sorted, but starts at the entry: gdb puts a breakpoint on a function, inlined or not, at the start of its first range.
func (t *translator) entryFirst() []interval {
	list := t.sorted()
	i := slices.IndexFunc(list, func(r interval) bool { return r.start <= t.entry && t.entry < r.end })
	if i < 0 {
		return list
	}
	first := interval{t.entry, list[i].end}
	if list[i].end = t.entry; list[i].start == t.entry {
		list = slices.Delete(list, i, i+1)
	}
	t.out = slices.Insert(list, 0, first)
	return t.out
}
