package index

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
)

// AArch64 code may put an address together from parts, or load it from a pool or the GOT. Such derived
// references are no part of the index. They only tell the passes that ask what a function does with addresses.

// appendDerived adds one, unless it is a number that happens to lie among the code.
func (b *builder) appendDerived(refs []Ref, found *arch.Reference) []Ref {
	if b.runtime.Code.Has(found.Target) || b.code.Has(found.Target) && !b.isNamedPlace(found.Target) {
		return refs
	}
	return append(refs, Ref{Site: found.Site, Target: found.Target, Func: b.StartingAt(found.Target), Field: found.Field, Use: uses[found.Purpose], Fixed: true})
}

func (b *builder) gatherDerived(workers []decodeWorker) {
	for i := range workers {
		b.derived = append(b.derived, workers[i].derived...)
	}
	b.derived = mergeRuns(b.derived)
}

// reachedBy returns a range's references along with its derived ones, in order.
func (b *builder) reachedBy(id FuncID) []Ref {
	first, _ := slices.BinarySearchFunc(b.derived, Ref{Site: b.Funcs[id].Addr}, bySite)
	end := first
	for end < len(b.derived) && b.derived[end].Site < b.Funcs[id].End() {
		end++
	}
	if first == end {
		return b.RefsOf(id)
	}
	return mergeRuns(slices.Concat(b.RefsOf(id), b.derived[first:end]))
}
