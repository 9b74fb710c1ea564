package index

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// findIndirectCallees derives the calls and jumps whose functions are known, but which get there by way of the PLT, the GOT or a register.
// The large code model has no others. Their target is the file's own function, or else the slot or PLT entry of another file's.
func (b *builder) findIndirectCallees() {
	// Most addresses that code takes in the usual way are callbacks. One that is for a call is taken just before its loop.
	const briefly = 128
	own, followers := b.ownFunctionsByImport(), b.newFollowers()
	var plt vaddr.InRange
	for _, section := range b.File.Loaded {
		if section.IsPLT() {
			plt = vaddr.Between(cmp.Or(plt.Start, section.Start()), section.End())
		}
	}
	found := make([][]Ref, len(followers))
	b.workers.Each(len(b.Funcs), func(worker, id int) {
		if addr := b.Funcs[id].Addr; b.runtime.Code.Has(addr) || plt.Has(addr) && b.isInPLT(addr) {
			return
		}
		add := func(site, target vaddr.In, field arch.Field, use Use) {
			target = cmp.Or(own[target], target)
			found[worker] = append(found[worker], Ref{Site: site, Target: target, Func: b.EntryAt(target), Field: field, Use: use})
		}
		refs, hasIndirectBranch := b.reachedBy(FuncID(id)), b.hasIndirectBranch(b.Owner(FuncID(id)))
		for i := range refs {
			ref := &refs[i]
			if ref.Use.IsBranch() {
				if plt.Has(ref.Target) && own[ref.Target] != 0 {
					add(ref.Site, ref.Target, ref.Field, ref.Use)
				}
				continue
			}
			isSlot := ref.Use == Read && b.isSlot(ref.Target)
			if !hasIndirectBranch || ref.Lead == 0 || !isSlot && ref.Func == None && !plt.Has(ref.Target) || b.got.VariableIn(ref.Target) != 0 {
				continue
			}
			start, steps := b.startAt(&dataRef{*ref, isSlot}), maxSteps
			if !isSlot && !ref.Field.IsPointer() {
				steps = briefly
			}
			for _, a := range followers[worker].trace(start, steps) {
				// The reference itself shows a call straight through the slot of another file's function.
				if use, ok := a.branchUse(); ok && (a.Addr != start.addr || own[ref.Target] != 0) {
					add(a.End()-1, ref.Target, arch.Rel8, use) // the last byte stands in for a field
				}
			}
		}
	})
	callees := slices.Concat(found...)
	slices.SortFunc(callees, func(a, b Ref) int { return cmp.Or(bySite(a, b), cmp.Compare(a.Target, b.Target)) })
	callees = slices.Compact(callees)
	b.noteStartUses(callees)
	b.Derived = mergeRuns(append(b.Derived, callees...))
}

func (b *builder) hasIndirectBranch(id FuncID) bool {
	for _, part := range b.Parts(id) {
		if part.Has(JumpsIndirectly | callsIndirectly) {
			return true
		}
	}
	return false
}

// ownFunctionsByImport returns the entries of the file's own functions, by the slots and PLT entries that lead to them.
func (b *builder) ownFunctionsByImport() map[vaddr.In]vaddr.In {
	own := map[vaddr.In]vaddr.In{}
	for _, slots := range b.slots {
		for _, c := range cellsIn(b.cells, slots) {
			// A slot may also hold an ifunc's resolver, or the PLT's code for binding it.
			if b.EntryAt(c.value) == None || len(b.imports[imported{resolver: c.value}]) > 0 || b.isInPLT(c.value) {
				continue
			}
			own[c.place] = c.value
			if entry, ok := b.pltEntries[c.place]; ok {
				own[entry] = c.value
			}
		}
	}
	return own
}
