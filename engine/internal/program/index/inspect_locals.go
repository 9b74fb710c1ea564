package index

import (
	"cmp"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// This file is about arrays of code addresses in a stack frame. A loop is seen to load only the element where it starts, and
// no symbol says how far the array goes. So the addresses that a function stores side by side are taken for one array.

// local is a code address that a function stores in its frame.
type local struct {
	// state has the store, and the path to the slot.
	state
	value, origin vaddr.In
	// table is the array in data that the value was loaded from, or empty.
	table  vaddr.InRange
	events []event
}

func (l *local) offset() int32 { return l.path.Offsets[0] }

// noteLocals records the slots in which a step stores the value from a register.
func (f *follower) noteLocals(step *arch.Step, from *arch.Path) {
	if from.Depth != 0 && (from.Reg < arch.FirstVector || from.Depth != 1) {
		return
	}
	for _, slot := range step.Paths {
		if slot.Reg < arch.NoReg && slot.Depth == 1 {
			f.stores = appendNew(f.stores, state{step.Addr, slot})
			if from.Reg >= arch.FirstVector && f.loadedFrom != 0 {
				f.followArrayCopy(step.Addr, slot)
			}
		}
	}
}

// followArrayCopy is for the store of a vector that was loaded from an array. That may be one piece of a copy,
// which a loop then walks. The loop's pointer is set near the stores, but often before them, and far from the later elements.
func (f *follower) followArrayCopy(store vaddr.In, slot arch.Path) {
	const longest, fewest = 1024, 4
	if array := f.objectAt(f.loadedFrom).InRange; len(cellsIn(f.cells, array)) < fewest || !f.isArray(array) {
		return
	}
	for _, first := range f.walksFrom(state{store, slot}, longest) {
		first.path.Offsets[0] = 0 // any element stands for the first
		f.levels[0].work.add(first.addr, &first.path)
	}
}

// walksFrom returns where the code around a store points a register at the nearest place up to reach bytes below the slot.
func (b *builder) walksFrom(store state, reach int32) (starts []state) {
	const window = 256
	id, slot := b.RangeAt(store.addr), store.path
	if id == None {
		return nil
	}
	start := max(b.Funcs[id].Addr+window, store.addr) - window
	code := b.File.At(start)[:min(b.Funcs[id].End(), store.addr+window)-start]
	nearest := slot.Offsets[0] - reach
	for next, pointer := range b.Arch.FramePointers(code, slot.Reg) {
		if pointer.Offset < nearest || pointer.Offset > slot.Offsets[0] {
			continue
		}
		if pointer.Offset > nearest {
			nearest, starts = pointer.Offset, starts[:0]
		}
		first, _ := slot.Loaded().Behind(pointer.Reg, int64(slot.Offsets[0]-pointer.Offset))
		first.Stale = true
		starts = append(starts, state{start + vaddr.In(next), first})
	}
	return starts
}

// addLocalArrays holds what is done with one element against all, for the locals that the follower has collected.
func (found *findings) addLocalArrays(f *follower) {
	slices.SortStableFunc(f.locals, func(a, b local) int {
		return cmp.Or(cmp.Compare(a.path.Reg, b.path.Reg), cmp.Compare(a.offset(), b.offset()), cmp.Compare(a.addr, b.addr))
	})
	for rest := withoutLoopVariables(f.locals); len(rest) > 0; {
		sameBase := sort.Search(len(rest), func(i int) bool { return rest[i].path.Reg != rest[0].path.Reg })
		array := rest[:arrayLength(sameBase, func(i int) int64 { return int64(rest[i].offset()) })]
		if isFilledOnce(array) {
			for _, e := range f.usesOfElements(array) {
				for _, l := range array {
					found.inspections = append(found.inspections, inspection{event: e, value: l.value, origin: l.origin, table: l.table})
				}
			}
		}
		rest = rest[len(array):]
	}
	f.locals = f.locals[:0]
}

// withoutLoopVariables deletes the stores that put several values in one slot. A loop does that with the elements of an array beside it.
func withoutLoopVariables(sorted []local) []local {
	kept := sorted[:0]
	for rest := sorted; len(rest) > 0; {
		n, varies := 1, false
		for ; n < len(rest) && rest[n].addr == rest[0].addr && rest[n].offset() == rest[0].offset(); n++ {
			varies = varies || rest[n].value != rest[0].value
		}
		if !varies {
			kept = append(kept, rest[:n]...)
		}
		rest = rest[n:]
	}
	return kept
}

// isFilledOnce reports whether there are several slots, each with one value. Others serve for spills or short-lived objects.
func isFilledOnce(array []local) bool {
	for i := 1; i < len(array); i++ {
		if array[i].offset() == array[i-1].offset() && array[i].value != array[i-1].value {
			return false
		}
	}
	return array[0].offset() != array[len(array)-1].offset()
}

// firstField returns how far into its element the array's first address may lie.
func firstField(array []local) int32 {
	i := slices.IndexFunc(array, func(l local) bool { return l.offset() != array[0].offset() })
	return min(max(array[i].offset()-array[0].offset()-pointerSize, 0), arch.LargestOffset)
}

// usesOfElements returns the near uses that look at the code of any element.
func (f *follower) usesOfElements(array []local) (uses []event) {
	add := func(events []event) {
		for _, e := range events {
			if e.calls <= nearCalls && e.effect&(touches|measures) != 0 {
				uses = appendNew(uses, e)
			}
		}
	}
	for _, l := range array {
		add(l.events)
	}
	for _, first := range f.walksFrom(array[0].state, firstField(array)) {
		add(f.follow(first, 0).events)
	}
	return uses
}
