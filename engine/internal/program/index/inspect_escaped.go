package index

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// We lose track of an address that is stored through a pointer, passed to another file or through a function pointer,
// put through arithmetic other than addition, or carried beyond the limits in inspect_follow.go. Most such addresses
// are callbacks, which are safe to move. This file has two rules for spotting the rest from the code around them.

// funcOperand is an instruction's field that gives a function's address.
type funcOperand struct {
	site     vaddr.In
	function FuncID
}

// findMarkerPairs finds pairs of functions that exist only to mark a range, such as `void begin(void) {}` and `void
// end(void) {}`. Both are tiny and never called by name, their addresses are taken close together, and the code
// between them is called.
func (b *builder) findMarkerPairs(inspections []inspection) (ranges []vaddr.InRange) {
	const tiny, together = 32, 48
	isCalled := make([]bool, len(b.Funcs))
	var operands []funcOperand
	for _, refs := range [][]Ref{b.Refs, b.derived, b.Pointers} {
		for i := range refs {
			switch ref := &refs[i]; {
			case ref.Func == None:
			case ref.Use.IsBranch():
				isCalled[ref.Func] = true
			// The large code model of x86-64 has its addresses among the pointers.
			case b.Funcs[ref.Func].Size <= tiny && b.code.Has(ref.Site) && !b.runtime.Code.Has(ref.Site):
				operands = append(operands, funcOperand{ref.Site, ref.Func})
			}
		}
	}
	// A load from the GOT may be for a call, so it counts only if the address is then stored.
	for _, in := range inspections {
		if id := b.StartingAt(in.value); in.wasLoaded && in.effect&arch.Escapes != 0 && in.table.End == 0 && id != None && b.Funcs[id].Size <= tiny {
			operands = append(operands, funcOperand{in.origin, id})
		}
	}
	slices.SortStableFunc(operands, func(a, b funcOperand) int { return cmp.Compare(a.site, b.site) })
	operands = slices.DeleteFunc(operands, func(t funcOperand) bool {
		return isCalled[t.function] || !b.Arch.IsTrivialFunction(b.Code(&b.Funcs[t.function]))
	})
	for i := 1; i < len(operands); i++ {
		first, last := min(operands[i-1].function, operands[i].function), max(operands[i-1].function, operands[i].function)
		span := vaddr.Between(b.Funcs[first].Addr, b.Funcs[last].End())
		if operands[i].site-operands[i-1].site <= together && span.Size() <= maxDoubtfulRange && slices.Contains(isCalled[first:last], true) {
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
		if slices.ContainsFunc(constantsNear(site-1), func(c constant) bool { return c.argument == 2 && c.value&^protAll == 0 && c.value&protExec != 0 }) {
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
		if holder := j.Owner(j.RangeAt(in.origin)); in.effect&arch.Escapes != 0 && in.table.End == 0 && (writers[holder] || j.installers[holder]) {
			stored[in.value] = true
		}
	}
	for i := 0; i < len(j.Refs) && len(stored) > 0; i++ {
		if ref := &j.Refs[i]; ref.Use.IsBranch() && ref.Func != None && j.Funcs[ref.Func].Has(AddressTaken) && stored[ref.Target] {
			j.keptBytes = append(j.keptBytes, vaddr.Between(ref.Target, ref.Target+1))
			delete(stored, ref.Target)
		}
	}
}
