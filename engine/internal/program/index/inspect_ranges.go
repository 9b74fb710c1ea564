package index

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// This file decides what must stay for a program that looks at its own code:
//
//	read or written through       its bytes stay as they are
//	two subtracted                so do all bytes between them, since that is a length
//	two compared for order        all that lies between them stays there
//	compared in a signal handler  the function stays, so that it faults at the same address

const (
	touches = arch.ReadsThrough | arch.WritesThrough
	// measures are the effects that make an address one end of a range.
	measures = arch.Orders | arch.Subtracts
)

// bound is an address that may be one end of a range of code.
type bound struct {
	addr vaddr.In
	// effects are all the ways in which the program uses the address.
	effects arch.Effect
	// maxRange is the size of the largest range that it could plausibly be an end of.
	maxRange uint32
}

// keepInspected keeps in place the code that the program looks at.
func (b *builder) keepInspected() {
	followers := b.newFollowers()
	b.keepInspectedCallers(followers)
	inspections := b.findInspections(followers)
	// The first reason for staying counts, so the order must not depend on the workers.
	slices.SortFunc(inspections, func(a, b inspection) int {
		return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.value, b.value), cmp.Compare(a.origin, b.origin), cmp.Compare(a.effect, b.effect), cmp.Compare(a.calls, b.calls),
			cmp.Compare(a.table.Start, b.table.Start), cmp.Compare(a.table.End, b.table.End), compareBools(a.wasLoaded, b.wasLoaded))
	})
	inspections = slices.DeleteFunc(inspections, b.isLabelArithmetic)
	totals := map[[2]vaddr.In]arch.Effect{}
	for _, in := range inspections {
		totals[[2]vaddr.In{in.origin, in.value}] |= in.effect
	}
	j := rangeFinder{builder: b, totals: totals, ends: map[vaddr.In]rangeEnd{}, extents: map[vaddr.InRange]vaddr.InRange{}, tables: map[tableUse]bool{}, listings: map[FuncID]arch.Decoder{}}
	for rest := inspections; len(rest) > 0; {
		n, user := 1, b.RangeAt(rest[0].at)
		for n < len(rest) && b.RangeAt(rest[n].at) == user {
			n++
		}
		j.pairBounds(rest[:n])
		rest = rest[n:]
	}
	j.pairMarkers(inspections)
	j.keepLoneBounds()
	j.keptBytes = append(j.keptBytes, b.findMarkerPairs(inspections)...)
	j.keepEscaping(inspections)
	for _, in := range inspections {
		// A test for equality is harmless between two pointers, but a signal handler may make it with a fault's address.
		knowsFault := in.effect&arch.Compares != 0 && b.handlers[b.Owner(b.RangeAt(in.at))] && (in.table.End != 0 || b.mayFault(in.value))
		if knowsFault || in.effect&arch.Escapes == 0 && in.effect&(touches|measures|arch.UsesOffset) != 0 {
			j.keepTarget(in)
		}
	}
	if b.usesTextEnd() {
		j.keep(vaddr.Between(0, b.code.End), 0)
	}
	j.applyRanges(len(b.handlers) > 0 || b.File.IsLibrary())
}

// isLabelArithmetic reports whether a function with computed jumps is calculating with one of its own labels.
// findSwitches has judged that already.
func (b *builder) isLabelArithmetic(in inspection) bool {
	owner := b.Owner(b.RangeAt(in.value))
	return owner != None && b.Funcs[owner].Has(JumpsIndirectly) && b.Funcs[owner].Addr != in.value &&
		owner == b.Owner(b.RangeAt(in.at)) && in.effect&(touches|arch.Orders) == 0
}

// rangeFinder turns single uses of addresses into the ranges of code that must stay.
type rangeFinder struct {
	*builder
	// totals holds the effects on each value, by its origin and itself.
	totals map[[2]vaddr.In]arch.Effect
	// ends has the addresses that are known to be ends of ranges.
	ends map[vaddr.In]rangeEnd
	// extents remembers the lowest and highest address in each array.
	extents map[vaddr.InRange]vaddr.InRange
	// lone are the comparisons for order whose other end was not found.
	lone     []inspection
	tables   map[tableUse]bool
	listings map[FuncID]arch.Decoder

	// The code in keptPlaces must not move, and that in keptBytes must not be patched either.
	// wholeText says that the program tests whether an address is within all of its code.
	keptPlaces, keptBytes []vaddr.InRange
	wholeText             bool
}

// rangeEnd says which end of its ranges an address is.
type rangeEnd uint8

const (
	lowerEnd rangeEnd = 1 << iota // or one in between
	upperEnd
)

// tableUse is something that is done with the elements of an array.
type tableUse struct {
	table  vaddr.InRange
	effect arch.Effect
}

func (j *rangeFinder) total(in inspection) arch.Effect {
	return j.totals[[2]vaddr.In{in.origin, in.value}]
}

// pairBounds finds the ranges that one function works with. The inspections are in the order of their instructions.
func (j *rangeFinder) pairBounds(inspections []inspection) {
	// Two addresses are the ends of a range if they meet in one instruction, as in `last - first` and
	// `for (p = first; p != last; p++)`, or if each is compared for order, as in `first <= pc && pc < last`.
	type group struct {
		// Both ends come from one function, the holder. at is where they meet, or 0 for comparisons for order.
		holder FuncID
		at     vaddr.In
	}
	var order []group
	groups := map[group][]inspection{}
	add := func(g group, in inspection) {
		groups[g] = append(groups[g], in)
		if len(groups[g]) == 1 {
			order = append(order, g)
		}
	}
	for _, in := range inspections {
		holder := j.Owner(j.RangeAt(in.origin))
		if in.effect&(arch.Subtracts|arch.Compares) != 0 {
			add(group{holder, in.at}, in)
		}
		if in.effect&arch.Orders != 0 {
			add(group{holder, 0}, in)
		}
	}
	for _, g := range order {
		members := groups[g]
		some := func(test func(in inspection) bool) bool { return slices.ContainsFunc(members, test) }
		onBothSides := some(func(in inspection) bool { return (in.effect^members[0].effect)&arch.OnTheRight != 0 })
		meet := onBothSides && some(func(in inspection) bool { return in.effect&(measures|arch.UsesOffset) != 0 })
		// A search in an array compares with all its elements in one instruction.
		ordered := g.at == 0 && some(func(in inspection) bool { return in.at != members[0].at || in.table.End != 0 })
		if paired := (meet || ordered) && j.pair(j.boundsOf(members)); !paired && g.at == 0 {
			j.lone = append(j.lone, members...)
		}
	}
}

// boundsOf returns the inspected addresses, with the lowest and highest in their arrays.
func (j *rangeFinder) boundsOf(inspections []inspection) (bounds []bound) {
	for _, in := range inspections {
		extent, known := j.extents[in.table]
		if !known {
			extent.Start = vaddr.Limit
			for _, c := range cellsIn(j.cells, in.table) {
				extent = vaddr.Between(min(extent.Start, c.value), max(extent.End, c.value))
			}
			j.extents[in.table] = extent
		}
		for _, addr := range []vaddr.In{min(in.value, extent.Start), max(in.value, extent.End)} {
			bounds = append(bounds, bound{addr, j.total(in), j.maxRange(in)})
		}
	}
	return bounds
}

// A value is also followed along paths that never run, so two functions may be mistaken for the ends of a range, with
// half the program between them. Real ends lie in one source file or library. So the larger a range is, the better the
// evidence must be. These are the limits for weak and for fair evidence.
const (
	maxDoubtfulRange = 32 << 10
	maxLikelyRange   = 1 << 20
	// maxMarkerRange is for markers whose use is not seen.
	maxMarkerRange = 4 << 20
	// nearby is the size in bytes of a few instructions.
	nearby = 64
)

// maxRange returns the size of the largest range that an inspected address could plausibly be an end of.
func (j *rangeFinder) maxRange(in inspection) uint32 {
	id := j.StartingAt(in.value)
	isOnlyAPlace := id == None || j.isMarker(in.value) || j.Funcs[id].Immovable == OutsideText
	isUsedAtOnce := in.at-in.origin < nearby && in.effect&arch.UsesOffset == 0
	switch {
	case isOnlyAPlace || isUsedAtOnce:
		return vaddr.Limit
	case in.effect&arch.MaybeStale != 0:
		return maxDoubtfulRange
	}
	return maxLikelyRange
}

// pair keeps what lies between the lowest and the highest of the bounds, and reports whether those make a range.
func (j *rangeFinder) pair(bounds []bound) bool {
	span, effects, maxRange := vaddr.InRange{Start: vaddr.Limit}, arch.Effect(0), uint32(vaddr.Limit)
	for _, b := range bounds {
		span, effects, maxRange = vaddr.Between(min(span.Start, b.addr), max(span.End, b.addr)), effects|b.effects, min(maxRange, b.maxRange)
	}
	if span.Start >= span.End || span.Size() > maxRange {
		return false
	}
	// Code that subtracts two addresses and only writes through one is making a jump from that one to the other. What
	// lies between does not matter.
	if effects&(touches|arch.Orders) == arch.WritesThrough {
		return true
	}
	for _, b := range bounds {
		if b.addr == span.End {
			j.ends[b.addr] |= upperEnd
		} else {
			j.ends[b.addr] |= lowerEnd
		}
	}
	// Reading at the image's start is reading the ELF header, and says nothing about the code after it.
	if span.Start == j.image.Start && effects&arch.UsesOffset == 0 {
		effects &^= touches
	}
	j.keep(span, effects)
	return true
}

// keep records a range with what is done with its ends.
func (j *rangeFinder) keep(span vaddr.InRange, effects arch.Effect) {
	text := j.File.Section(".text")
	switch {
	case effects&touches == 0 && text != nil && span.Start <= text.Start() && text.End() <= span.End:
		j.wholeText = true
	case effects&(touches|arch.Subtracts) != 0:
		j.keptBytes = append(j.keptBytes, span)
	default:
		j.keptPlaces = append(j.keptPlaces, span)
	}
}

// keepLoneBounds handles the addresses that a function compares for order with no second one.
func (j *rangeFinder) keepLoneBounds() {
	var inCode []bound
	for _, in := range j.lone {
		switch {
		case j.isPaired(in.value) || in.value == j.image.Start || j.total(in)&(arch.UsesOffset|arch.MaybeStale) != 0:
		case in.value > j.code.End:
			if !j.takesDataAddress(j.RangeAt(in.origin), in.value) {
				j.keep(vaddr.Between(0, in.value), 0)
			}
		case j.isMarker(in.value):
			inCode = append(inCode, bound{in.value, j.total(in), maxMarkerRange})
		case in.at-in.origin < nearby:
			inCode = append(inCode, bound{in.value, j.total(in), maxLikelyRange})
		}
	}
	slices.SortFunc(inCode, func(a, b bound) int { return cmp.Compare(a.addr, b.addr) })
	for i := 1; i < len(inCode); i++ {
		j.pair(inCode[i-1 : i+1])
	}
	// `pc < marker` is true of all code below the marker, and would turn false for moved code, which lies above all
	// the old. So that code stays, unless the marker starts a section of its own. A function's address is no such
	// evidence, as it may just be a sort key.
	for _, b := range inCode {
		if next := j.StartingAt(b.addr); !j.isPaired(b.addr) && j.isMarker(b.addr) && (next == None || j.Funcs[next].Immovable != OutsideText) {
			j.keep(vaddr.Between(0, b.addr), 0)
		}
	}
}

// takesDataAddress reports whether a function refers to the variable that ends at addr. If so, addr is the end of that
// variable, even if it is also the end of the image.
func (b *builder) takesDataAddress(id FuncID, addr vaddr.In) bool {
	last := b.objectAt(addr - 1).InRange
	if next := b.objectAt(addr).InRange; next.End != 0 {
		last = vaddr.Between(cmp.Or(last.Start, addr+1), next.End)
	}
	if id == None {
		return true
	}
	if !b.KnowsPointers() && last.End != 0 && !b.Arch.BranchField.IsBits() {
		return bytes.Contains(b.Code(&b.Funcs[id]), binary.LittleEndian.AppendUint32(nil, uint32(vaddr.Virtual(b.File.Base, last.Start))))
	}
	// A page says nothing of the variable that it happens to start in.
	isInLast := func(ref Ref) bool { return ref.Use != Page && ref.Target != addr && last.Has(ref.Target) }
	return slices.ContainsFunc(b.reachedBy(id), isInLast)
}

// keepTarget keeps the code at an inspected address. If that came from an array, it keeps the code at all its elements.
func (j *rangeFinder) keepTarget(in inspection) {
	length := uint32(1)
	if in.effect&arch.ReadsThrough != 0 && !j.isPaired(in.value) && j.mayLoop(in) {
		length = j.likelyLength(in)
	}
	keep := func(addr vaddr.In) {
		switch {
		case addr < j.code.Start || j.ends[addr] == upperEnd && j.isMarker(addr): // what starts there is outside the range
		case j.total(in)&(touches|arch.Subtracts) == 0:
			j.keptPlaces = append(j.keptPlaces, vaddr.Between(addr, addr+1))
		default:
			j.keptBytes = append(j.keptBytes, vaddr.Sized(addr, length))
		}
	}
	keep(in.value)
	// `marker - x` is the length of the code before the marker, even if we can't see what x is.
	if in.effect&(arch.Subtracts|arch.OnTheRight) == arch.Subtracts && j.isMarker(in.value) {
		j.keptBytes = append(j.keptBytes, vaddr.Between(in.value-1, in.value))
	}
	if use := (tableUse{in.table, in.effect}); !j.tables[use] {
		j.tables[use] = true
		for _, c := range cellsIn(j.cells, in.table) {
			keep(c.value)
		}
	}
}

// mayLoop reports whether a read is one of many: by a pointer that advances, by an index, or in a library function.
func (j *rangeFinder) mayLoop(in inspection) bool {
	return j.total(in)&arch.UsesOffset != 0 || in.at == in.origin || !j.Arch.AccessesOnePlace(j.File.At(in.at))
}

func (j *rangeFinder) isPaired(addr vaddr.In) bool { return j.ends[addr] != 0 }

// applyRanges marks the functions in the ranges. seesFaults says that the program may learn where a signal arrived.
func (j *rangeFinder) applyRanges(seesFaults bool) {
	for _, span := range vaddr.Merge(j.keptBytes) {
		j.keepBytesIn(span)
	}
	for _, span := range vaddr.Merge(j.keptPlaces) {
		for id := range j.rangesIn(span) {
			j.keepInPlace(id, AddressCompared)
		}
	}
	for addr := range j.ends {
		j.mark(j.StartingAt(addr), AddressPinned)
	}
	if !j.wholeText {
		return
	}
	// A function that calls nothing has no return address in it, so only a signal can show that it has moved.
	decoder := j.NewDecoder()
	isCall := func(i arch.Inst) bool { return i.Flow.IsCall() }
	for id := range FuncID(len(j.Funcs)) {
		if f := &j.Funcs[id]; !f.Has(HasPCTables) {
			f.Flags |= AddressPinned
			if f.Parent == None && (seesFaults || j.List(id, decoder) && slices.ContainsFunc(decoder.Listing().Insts, isCall)) {
				j.keepInPlace(id, TextEndCompared)
			}
		}
	}
}
