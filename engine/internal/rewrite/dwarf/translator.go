package dwarf

import (
	"cmp"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// translator says what has become of addresses and ranges. Each goroutine has its own.
//
// A list of ranges is translated by calling reset, then add for each, then sorted or entryFirst.
type translator struct {
	*moves
	// hint is the index of the part that was found last. The next question is usually about the same one.
	hint, pieceHint int
	// collected holds new ranges, and entry is where the first instruction of the old ones went.
	collected []vaddr.OutRange
	entry     vaddr.Out
	side      side
}

// side says which of a function's two bodies is being described.
type side uint8

const (
	bothBodies side = iota
	newBody
	oldBody
	// coldPart is the cold fragment of a Go function, which newBody leaves out.
	coldPart
)

// partsFrom leaves out the moved parts that end, with their padding, at or before addr.
func (t *translator) partsFrom(addr vaddr.In) []movedPart {
	list := t.parts
	if i := t.hint; i < len(list) && list[i].padEnd <= addr || i > 0 && list[i-1].padEnd > addr {
		t.hint = sort.Search(len(list), func(i int) bool { return list[i].padEnd > addr })
	}
	return list[t.hint:]
}

// piecesFrom is x.piecesFrom, but tries the last answer first.
func (t *translator) piecesFrom(x *movedPart, addr vaddr.In) []piece {
	if i := t.pieceHint; i >= len(x.pieces) || x.pieces[i].maxEnd <= addr || i > 0 && x.pieces[i-1].maxEnd > addr {
		t.pieceHint = len(x.pieces) - len(x.piecesFrom(addr))
	}
	return x.pieces[t.pieceHint:]
}

// hasMovedCode reports whether r holds moved code. An empty range counts as the byte at its start.
func (t *translator) hasMovedCode(r vaddr.InRange) bool {
	if !isLive(r) {
		return false
	}
	list := t.partsFrom(r.Start)
	if len(list) > 0 && list[0].End <= r.Start {
		list = list[1:]
	}
	return len(list) > 0 && list[0].Start < max(r.End, r.Start+1)
}

// partAt returns the moved part that holds addr, or nil.
func (t *translator) partAt(addr vaddr.In) *movedPart {
	if list := t.partsFrom(addr); len(list) > 0 && list[0].Has(addr) {
		return &list[0]
	}
	return nil
}

// isMovedCode reports whether a virtual address lies in moved code.
func (t *translator) isMovedCode(virtual uint64) bool {
	addr, ok := t.imageBase.In(virtual)
	return ok && t.partAt(addr) != nil
}

// virtual translates a virtual address with instruction, returnAddress or pointer.
// One outside the image, such as a tombstone, comes back unchanged.
func (t *translator) virtual(old uint64, translate func(vaddr.In) vaddr.Out) uint64 {
	if addr, ok := t.imageBase.In(old); ok {
		return vaddr.Virtual(t.imageBase, translate(addr))
	}
	return old
}

// instruction returns the new place of the instruction at addr, or of the next if it was dropped.
func (t *translator) instruction(addr vaddr.In) vaddr.Out {
	x := t.partAt(addr)
	if x == nil || len(x.pieces) == 0 {
		return vaddr.Unmoved(addr)
	}
	pieces := x.piecesFrom(addr)
	for i := range pieces {
		if !pieces[i].isExtra() {
			return pieces[i].at(addr)
		}
	}
	return x.pieces[len(x.pieces)-1].new.End
}

// returnAddress returns the new end of the call that ended at addr.
// The instruction that followed the call may now be somewhere else.
func (t *translator) returnAddress(addr vaddr.In) vaddr.Out {
	x := t.partAt(addr - 1)
	if x == nil {
		return vaddr.Unmoved(addr)
	}
	for _, p := range x.piecesFrom(addr - 1) {
		switch p.kind {
		case addrmap.Copy:
			return p.at(addr)
		case addrmap.Branch, addrmap.Inlined:
			return p.new.End
		}
	}
	return t.instruction(addr - 1)
}

// pointer returns what a pointer to a function or into an object has become.
func (t *translator) pointer(addr vaddr.In) vaddr.Out {
	if x := t.partAt(addr); x != nil && x.Start == addr && x.pointer != 0 {
		return x.pointer
	}
	return t.data.Address(addr)
}

func (t *translator) reset() { t.collected, t.entry = t.collected[:0], 0 }

// add collects what has become of a live range. Old code that no longer runs is left out.
func (t *translator) add(r vaddr.InRange) {
	addUnmoved := func(end vaddr.In) {
		if r.Start < end && t.side < oldBody {
			same := unmoved(vaddr.Between(r.Start, end))
			t.collected, t.entry = append(t.collected, same), cmp.Or(t.entry, same.Start)
		}
	}
	list := t.partsFrom(r.Start)
	for i := 0; i < len(list) && list[i].Start < r.End; i++ {
		addUnmoved(list[i].Start)
		t.addMoved(&list[i], r)
		r.Start = list[i].padEnd
	}
	addUnmoved(r.End)
}

func (t *translator) addAll(list []vaddr.InRange) {
	for _, r := range list {
		t.add(r)
	}
}

// addMoved collects the output for what r holds of a part.
func (t *translator) addMoved(x *movedPart, r vaddr.InRange) {
	if t.side != oldBody {
		t.addNew(x, r)
	}
	if old := intersection(r, x.oldBody); (t.side == bothBodies || t.side == oldBody) && old.Start < old.End {
		t.collected, t.entry = append(t.collected, unmoved(old)), cmp.Or(t.entry, vaddr.Unmoved(old.Start))
	}
}

func intersection(a, b vaddr.InRange) vaddr.InRange {
	return vaddr.Between(max(a.Start, b.Start), min(a.End, b.End))
}

func (t *translator) addNew(x *movedPart, r vaddr.InRange) {
	// If r holds the whole part, its pieces are needed only to find the entry.
	isWhole := r.Start <= x.Start && x.End <= r.End
	if isWhole {
		for _, output := range x.newRanges {
			if t.describes(x, output) {
				t.collected = append(t.collected, output)
			}
		}
	}
	pieces := t.piecesFrom(x, r.Start)
	for i := 0; i < len(pieces) && pieces[i].old.Start < r.End && (!isWhole || t.entry == 0); i++ {
		if output, ok := pieces[i].clip(r); ok && output.Start < output.End && !pieces[i].isKept && t.describes(x, output) {
			t.collected = extend(t.collected, output)
			if t.entry == 0 && !pieces[i].isExtra() {
				t.entry = output.Start
			}
		}
	}
}

// describes reports whether some of a part's new code is on the side that is being described.
func (t *translator) describes(x *movedPart, output vaddr.OutRange) bool {
	return t.side == bothBodies || x.cold.Has(output.Start) == (t.side == coldPart)
}

// hasKeptCode reports whether some of r still runs in the old body of a moved function.
func (t *translator) hasKeptCode(r vaddr.InRange) bool {
	parts := t.partsFrom(r.Start)
	for i := 0; i < len(parts) && parts[i].Start < r.End; i++ {
		if r.Start < r.End && len(overlapping(parts[i].kept, r)) > 0 {
			return true
		}
	}
	return false
}

// addWithData is add for a range that may hold variables, and reports whether anything in it has moved.
func (t *translator) addWithData(r vaddr.InRange) (moved bool) {
	moved = t.hasMovedCode(r)
	for _, m := range t.data.From(r.Start) {
		start, end := max(r.Start, m.Old), min(r.End, vaddr.Add(m.Old, m.Size))
		if start >= end {
			break
		}
		t.add(vaddr.Between(r.Start, start))
		t.collected = append(t.collected, vaddr.Sized(t.pointer(start), vaddr.Distance(start, end)))
		r.Start, moved = end, true
	}
	t.add(r)
	return moved
}

// sorted returns the collected ranges in address order, joined where they touch.
func (t *translator) sorted() []vaddr.OutRange {
	if len(t.collected) < 2 {
		return t.collected
	}
	slices.SortFunc(t.collected, func(a, b vaddr.OutRange) int { return int(a.Start) - int(b.Start) })
	joined := t.collected[:0]
	for _, r := range t.collected {
		joined = extend(joined, r)
	}
	t.collected = joined
	return joined
}

// entryFirst is like sorted, but puts first a range that starts at the entry. That is
// because gdb puts the breakpoint for a function, inlined or not, at the start of its first range.
func (t *translator) entryFirst() []vaddr.OutRange {
	list := t.sorted()
	i := slices.IndexFunc(list, func(r vaddr.OutRange) bool { return r.Has(t.entry) })
	if i < 0 {
		return list
	}
	first := vaddr.Between(t.entry, list[i].End)
	list[i].End = t.entry
	if list[i].Start == t.entry {
		list = slices.Delete(list, i, i+1)
	}
	t.collected = slices.Insert(list, 0, first)
	return t.collected
}
