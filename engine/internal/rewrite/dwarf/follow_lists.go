package dwarf

import (
	"slices"
)

func (e *editor) readList(l *lists, a *attribute) (items []item, mustMove bool, err error) {
	e.items, mustMove, err = l.read(e.items[:0], a, e.base, &e.addresses)
	touched := slices.ContainsFunc(e.items, func(it item) bool { return e.touches(it.interval) })
	e.changed = e.changed || touched
	return e.items, mustMove || touched || e.rebased, err
}

func (e *editor) followRanges(d *entry, a *attribute) error {
	items, mustMove, err := e.readList(e.ranges, a)
	if err != nil || !mustMove {
		return err
	}
	e.reset()
	for i := range items {
		if items[i].isLive() {
			e.addScope(d, items[i].interval)
		}
	}
	e.ranges.redirect(a, e.appendRanges(e.entryFirst()))
	return nil
}

// appendRanges adds a range list, and returns what an attribute must hold for it.
func (e *editor) appendRanges(ranges []interval) int {
	e.newItems = e.newItems[:0]
	for _, r := range ranges {
		if r.isLive() {
			e.newItems = append(e.newItems, item{interval: r})
		}
	}
	return e.ranges.write(e.newItems, false, &e.addresses)
}

func (e *editor) followLocations(d *entry, a *attribute) error {
	l := e.locations
	items, mustMove, err := e.readList(l, a)
	for i := 0; i < len(items) && err == nil; i++ {
		var changed bool
		items[i].expression, changed, err = e.followExpression(items[i].expression, 0)
		mustMove = mustMove || changed
	}
	if err != nil || !mustMove {
		return err
	}
	var views *attribute
	if a.name == atLocation {
		views = d.find(atGNULocationView)
	}
	if views != nil {
		r := readerAt(l.old, views.value)
		for i := range items {
			items[i].views = [2]uint64{r.uleb(), r.uleb()}
		}
		if r.bad || views.width < 4 {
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
			l.data = appendULEB(appendULEB(l.data, e.newItems[i].views[0]), e.newItems[i].views[1])
		}
	}
	l.redirect(a, l.write(e.newItems, e.base == 0 && !e.rebased && e.hasBase, &e.addresses))
	return nil
}

// followLocation appends what becomes of one item to newItems.
func (e *editor) followLocation(old *item) {
	switch it := *old; {
	case !it.isDefault && !it.isLive():
	case it.isDefault || !e.touches(it.interval):
		e.newItems = append(e.newItems, it)
	case it.start == it.end:
		// An empty range holds between two views, and gdb reads it at a function's entry.
		it.start = e.instruction(it.start)
		it.end = it.start
		e.newItems = append(e.newItems, it)
	default:
		e.reset()
		e.add(it.interval)
		// A view counts only at the instruction that it was made for.
		var start, end uint64
		if it.views != [2]uint64{} {
			start, end = e.instruction(it.start), e.instruction(it.end)
		}
		for _, r := range e.sorted() {
			it.interval, it.views = r, [2]uint64{}
			if r.start == start {
				it.views[0] = old.views[0]
			}
			if r.end == end {
				it.views[1] = old.views[1]
			}
			e.newItems = append(e.newItems, it)
		}
	}
}
