package dwarf

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// readList returns the list that an attribute names, and whether a new one must be written for it.
func (e *editor) readList(l *lists, a *attribute) (items []oldItem, mustRewrite bool, err error) {
	e.items, mustRewrite, err = l.read(e.items[:0], a, e.base, &e.addresses)
	moved := slices.ContainsFunc(e.items, func(it oldItem) bool { return e.hasMovedCode(it.code) })
	e.changed = e.changed || moved
	return e.items, mustRewrite || moved || e.lostBase, err
}

// followRanges updates DW_AT_ranges.
func (e *editor) followRanges(d *entry, a *attribute) error {
	items, mustRewrite, err := e.readList(e.ranges, a)
	if err != nil || !mustRewrite {
		return err
	}
	e.reset()
	for i := range items {
		if isLive(items[i].code) {
			e.addScope(d, items[i].code)
		}
	}
	e.ranges.redirect(a, e.appendRanges(e.entryFirst()))
	return nil
}

// appendRanges adds a range list, and returns what an attribute must hold for it.
func (e *editor) appendRanges(ranges []vaddr.OutRange) int {
	e.newItems = e.newItems[:0]
	for _, r := range ranges {
		if isLive(r) {
			e.newItems = append(e.newItems, newItem{code: r})
		}
	}
	return e.ranges.write(e.newItems, false, &e.addresses)
}

// followLocations updates an attribute that names a location list, and its views.
func (e *editor) followLocations(d *entry, a *attribute) error {
	l := e.locations
	items, mustRewrite, err := e.readList(l, a)
	for i := 0; i < len(items) && err == nil; i++ {
		var changed bool
		items[i].expression, changed, err = e.followExpression(items[i].expression, 0)
		mustRewrite = mustRewrite || changed
	}
	if err != nil || !mustRewrite {
		return err
	}
	var views *attribute
	if a.name == atLocation {
		views = d.find(atGNULocationView)
	}
	if views != nil {
		r := wire.At(l.old, views.value)
		for i := range items {
			items[i].views = [2]uint64{r.ULEB(), r.ULEB()}
		}
		if r.Err != nil || views.width < 4 {
			return errCutShort
		}
	}
	e.newItems = e.newItems[:0]
	for i := range items {
		e.followLocation(&items[i])
	}
	if views != nil {
		// readelf looks for the views right before their list.
		views.setOffset(len(l.data), &l.base)
		for i := range e.newItems {
			l.data = wire.AppendULEB(wire.AppendULEB(l.data, e.newItems[i].views[0]), e.newItems[i].views[1])
		}
	}
	l.redirect(a, l.write(e.newItems, e.base == 0 && !e.lostBase && e.hasBase, &e.addresses))
	return nil
}

// followLocation appends what becomes of one item to newItems.
func (e *editor) followLocation(old *oldItem) {
	it := newItem{expression: old.expression, views: old.views, isDefault: old.isDefault}
	switch {
	case !old.isDefault && !isLive(old.code):
	case old.isDefault || !e.hasMovedCode(old.code):
		it.code = unmoved(old.code)
		e.newItems = append(e.newItems, it)
	case old.code.Size() == 0:
		// An empty range still says something: it holds between two views of one address. gdb reads those at a function's entry.
		it.code = vaddr.Sized(e.instruction(old.code.Start), 0)
		e.newItems = append(e.newItems, it)
	default:
		e.reset()
		e.add(old.code)
		// A view number is valid only at the instruction that it was made for. The other new bounds get view 0.
		var start, end vaddr.Out
		if old.views != [2]uint64{} {
			start, end = e.instruction(old.code.Start), e.instruction(old.code.End)
		}
		for _, r := range e.sorted() {
			it.code, it.views = r, [2]uint64{}
			if r.Start == start {
				it.views[0] = old.views[0]
			}
			if r.End == end {
				it.views[1] = old.views[1]
			}
			e.newItems = append(e.newItems, it)
		}
	}
}
