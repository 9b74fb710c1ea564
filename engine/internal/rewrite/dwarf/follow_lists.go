package dwarf

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// followRanges updates DW_AT_ranges.
func (e *editor) followRanges(d *entry, a *attribute) (err error) {
	if e.items, err = e.ranges.read(e.items[:0], a, e.source, e.imageBase); err != nil {
		return err
	}
	items, moved := e.newItems[:0], false
	for i := 0; i < len(e.items) && !moved; i++ {
		moved = e.hasMovedCode(e.items[i].code)
	}
	if moved {
		e.startScope(d)
		for r := range joinedCode(e.items) {
			e.addScope(d, r)
		}
		items = e.appendItems(items, e.scopeRanges(d))
	}
	// The ranges of discarded code stay, since the entries for that code do, and must lie within their parents.
	for i := range e.items {
		if it := &e.items[i]; isLive(it.code) && !moved || !isLive(it.code) && it.start < it.end {
			items = append(items, *it)
		}
	}
	w := &e.out.ranges
	w.refer(a, e.writeList(w, items))
	e.newItems = items
	return nil
}

// joinedCode yields the live ranges of a list, joined where one ends at the start of the next.
func joinedCode(items []item) func(yield func(vaddr.InRange) bool) {
	return func(yield func(vaddr.InRange) bool) {
		for i := 0; i < len(items); i++ {
			r := items[i].code
			for ; i+1 < len(items) && items[i+1].code.Start == r.End; i++ {
				r.End = items[i+1].code.End
			}
			if isLive(r) && !yield(r) {
				return
			}
		}
	}
}

func (e *editor) appendItems(items []item, ranges []vaddr.OutRange) []item {
	for _, r := range ranges {
		start, end := virtualBounds(e.imageBase, r)
		items = append(items, item{start: start, end: end})
	}
	return items
}

// followLocations updates an attribute that names a location list, and its views.
func (e *editor) followLocations(d *entry, a *attribute) (err error) {
	if e.items, err = e.locations.read(e.items[:0], a, e.source, e.imageBase); err != nil {
		return err
	}
	var views *attribute
	if a.name == atLocation {
		views = d.find(atGNULocationView)
	}
	if views != nil {
		r := wire.At(e.locations.old, views.value)
		for i := range e.items {
			e.items[i].views = [2]uint32{uint32(r.ULEB()), uint32(r.ULEB())}
		}
		if r.Err != nil || views.width < 4 {
			return errCutShort
		}
	}
	items, moved := e.items[:0], false
	for i := range e.items {
		it := &e.items[i]
		if !it.isDefault && (!isLive(it.code) || e.side == oldBody && !e.hasKeptCode(it.code)) {
			continue
		}
		if it.rewritten, err = e.followExpression(it.expression, e.source); err != nil {
			return err
		}
		if moved, items = moved || e.hasMovedCode(it.code), items[:len(items)+1]; len(items) <= i {
			items[len(items)-1] = *it
		}
	}
	if moved {
		e.newItems = e.newItems[:0]
		for i := range items {
			e.followLocation(&items[i])
		}
		e.joinLocations()
		items = e.newItems
	}
	w := &e.out.locations
	if len(items) == 0 {
		d.drop(a)
	}
	if views != nil && !slices.ContainsFunc(items, func(it item) bool { return it.views != [2]uint32{} }) {
		d.drop(views)
	} else if views != nil {
		// readelf looks for the views right before their list.
		views.setOffset(len(w.data), w.origin)
		for i := range items {
			w.data = wire.AppendULEB(wire.AppendULEB(w.data, uint64(items[i].views[0])), uint64(items[i].views[1]))
		}
	}
	if !a.dropped {
		w.refer(a, e.writeList(w, items))
	}
	return nil
}

// followLocation appends what becomes of an item to newItems.
func (e *editor) followLocation(old *item) {
	if !e.hasMovedCode(old.code) {
		e.newItems = append(e.newItems, *old)
		return
	}
	t := &e.translator
	t.reset()
	if old.code.Size() == 0 && !t.hasKeptCode(vaddr.Sized(old.code.Start, 1)) {
		// An empty range still says something: it holds between two views of one address. gdb reads those at a function's entry.
		t.collected = append(t.collected, vaddr.Sized(t.instruction(old.code.Start), 0))
	} else {
		t.add(old.code)
	}
	// A view number is valid only at the instruction that it was made for. The other new bounds get view 0.
	var start, end vaddr.Out
	if old.views != [2]uint32{} {
		start, end = t.instruction(old.code.Start), t.instruction(old.code.End)
	}
	for _, r := range t.sorted() {
		e.newItems = append(e.newItems, *old)
		it := &e.newItems[len(e.newItems)-1]
		it.start, it.end = virtualBounds(e.imageBase, r)
		if r.Start != start {
			it.views[0] = 0
		}
		if r.End != end {
			it.views[1] = 0
		}
	}
}

// joinLocations puts newItems in address order, in which they take the fewest bytes, and joins those that say the same.
func (e *editor) joinLocations() {
	items := e.newItems
	for i := 1; i < len(items); i++ {
		if items[i].start < items[i-1].start {
			slices.SortStableFunc(items, func(a, b item) int { return cmp.Compare(a.start, b.start) })
			break
		}
	}
	n := 0
	for i := 1; i < len(items); i++ {
		last, it := &items[n], &items[i]
		if last.end == it.start && last.start < last.end && !last.isDefault && last.views[1] >= it.views[0] && bytes.Equal(last.expression, it.expression) {
			last.end, last.views[1] = it.end, it.views[1]
		} else if n++; n < i {
			items[n] = *it
		}
	}
	e.newItems = items[:min(n+1, len(items))]
}
