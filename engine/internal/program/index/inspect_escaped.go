package index

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// We lose track of an address that is stored through a pointer, passed to another file or through a function pointer,
// put through arithmetic other than addition, or carried beyond the limits in inspect_follow.go. Most such addresses
// are callbacks, which are safe to move. This file has two rules for spotting the rest from the code around them.

// findMarkerPairs finds pairs of functions that exist only to mark a range, such as `void begin(void) {}` and `void
// end(void) {}`. Both are tiny and never called by name, their addresses are taken close together, and the code
// between them is called.
func (b *builder) findMarkerPairs(inspections []inspection) (ranges []vaddr.InRange) {
	const tiny, together = 32, 48
	mayMark := func(id FuncID) bool {
		return id != None && b.Funcs[id].Size <= tiny && !b.isBranchedTo(id) && b.Arch.IsTrivialFunction(b.Code(&b.Funcs[id]))
	}
	var operands []Ref
	for _, refs := range [][]Ref{b.Refs, b.Derived} {
		for _, ref := range b.refsWhere(refs, func(ref *Ref) bool {
			return !ref.Use.IsBranch() && !b.runtime.Code.Has(ref.Site) && mayMark(ref.Func)
		}) {
			operands = append(operands, *ref)
		}
	}
	// A load from the GOT may be for a call, so it counts only if the address is then stored.
	for _, in := range inspections {
		if id := b.StartingAt(in.value); in.wasLoaded && in.effect&arch.Escapes != 0 && !b.isNamed(in.table) && mayMark(id) {
			operands = append(operands, Ref{Site: in.origin, Func: id})
		}
	}
	slices.SortStableFunc(operands, bySite)
	hasCalled := func(first, end FuncID) bool {
		for first < end && !b.isBranchedTo(first) {
			first++
		}
		return first < end
	}
	for i := 1; i < len(operands); i++ {
		first, last := min(operands[i-1].Func, operands[i].Func), max(operands[i-1].Func, operands[i].Func)
		span := vaddr.Between(b.Funcs[first].Addr, b.Funcs[last].End())
		if operands[i].Site-operands[i-1].Site <= together && span.Size() <= maxDoubtfulRange && hasCalled(first, last) {
			ranges = append(ranges, span)
		}
	}
	return ranges
}

// findCodeWriters returns the functions that make memory executable, and those that call them, a few calls up.
// A function's address that such a one stores away is likely to be patched or copied.
func (b *builder) findCodeWriters(constantsNear func(addr vaddr.In) []constant) map[FuncID]bool {
	const levels, protExec, protAll = 3, 4, 7
	writers, entries := map[FuncID]bool{}, map[vaddr.In]bool{}
	add := func(site vaddr.In) {
		if id := b.Owner(b.RangeAt(site)); b.Funcs[id].Name != NoName && !writers[id] {
			writers[id], entries[b.Funcs[id].Addr] = true, true
		}
	}
	for _, site := range b.sitesOf(b.targetSet("mmap", "mmap64", "mprotect", "pkey_mprotect")) {
		if slices.ContainsFunc(constantsNear(site), func(c constant) bool { return c.argument == 2 && c.value&^protAll == 0 && c.value&protExec != 0 }) {
			add(site)
		}
	}
	for range levels {
		sites := b.sitesOf(entries)
		clear(entries)
		for _, site := range sites {
			add(site)
		}
	}
	return writers
}

// keepEscaping keeps the bytes of a function whose address is stored through a pointer by code that also writes code
// or installs a signal handler. A function that is never called by name is exempt, as it is most likely a callback.
func (j *rangeFinder) keepEscaping(inspections []inspection) {
	writers := j.findCodeWriters(func(addr vaddr.In) []constant { return j.constantsNear(addr, nearby) })
	stored := map[vaddr.In]bool{}
	for _, in := range inspections {
		if holder := j.Owner(j.RangeAt(in.origin)); in.effect&arch.Escapes != 0 && !j.isNamed(in.table) && (writers[holder] || j.installers[holder]) {
			stored[in.value] = true
		}
	}
	for addr := range stored {
		if id := j.EntryAt(addr); id != None && j.isBranchedTo(id) && j.Funcs[id].Has(AddressTaken) {
			j.keptBytes = append(j.keptBytes, vaddr.Between(addr, addr+1))
		}
	}
}
