package index

import (
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// AArch64 code may put an address together from parts, or load it from a pool or the GOT. x86-64 code may hold its distance
// from the GOT, or call it through a register. Such derived references are never patched. They only tell what the code reaches.

// appendDerived adds one, unless it is a number that happens to lie among the code. Go's code builds only numbers so.
func (b *builder) appendDerived(refs []Ref, found *arch.Reference) []Ref {
	if b.runtime.Code.Has(found.Site) || b.runtime.Code.Has(found.Target) || b.code.Has(found.Target) && !b.isNamedPlace(found.Target) && !b.isInPLT(found.Target) {
		return refs
	}
	return append(refs, b.derivedRef(found))
}

func (b *builder) derivedRef(found *arch.Reference) Ref {
	return Ref{Site: found.Site, Target: found.Target, Func: b.StartingAt(found.Target), Field: found.Field, Use: uses[found.Purpose], Fixed: true, Lead: found.Lead}
}

func (b *builder) isInPLT(addr vaddr.In) bool {
	section := b.File.SectionAt(addr)
	return section != nil && section.IsPLT()
}

func (b *builder) gatherDerived(workers []decodeWorker) {
	for i := range workers {
		b.Derived = append(b.Derived, workers[i].derived...)
	}
	b.Derived = mergeRuns(b.Derived)
}

// DerivedIn returns the derived references from a span of code.
func (x *Index) DerivedIn(span vaddr.InRange) []Ref {
	found := x.Derived[sort.Search(len(x.Derived), func(i int) bool { return x.Derived[i].Site >= span.Start }):]
	// Most spans have few or none, so the search for the end starts nearby.
	most := 1
	for most < len(found) && found[most].Site < span.End {
		most *= 2
	}
	return found[:sort.Search(min(most, len(found)), func(i int) bool { return found[i].Site >= span.End })]
}

// reachedBy returns a range's references along with its derived ones, in order.
func (b *builder) reachedBy(id FuncID) []Ref {
	derived := b.DerivedIn(b.Funcs[id].Range())
	if len(derived) == 0 {
		return b.RefsOf(id)
	}
	return mergeRuns(slices.Concat(b.RefsOf(id), derived))
}
