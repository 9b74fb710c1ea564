package index

import (
	"slices"
)

// fixUnpatchableRefs marks the references in unpatchable ranges as fixed, and pins whatever those ranges may refer to.
func (b *builder) fixUnpatchableRefs() {
	for id := range FuncID(len(b.Funcs)) {
		if b.Funcs[id].Has(Unpatchable) {
			b.fixRefsOf(id)
		}
	}
}

func (b *builder) fixRefsOf(id FuncID) {
	f := &b.Funcs[id]
	refs := b.RefsOf(id)
	for i := range refs {
		refs[i].Fixed = true
		b.mark(refs[i].Func, entryFlags(&refs[i]))
		if refs[i].Use == Label {
			b.keepInPlace(b.RangeAt(refs[i].Target), InnerAddress)
		}
	}
	// Data among the instructions may have made the decoder miss references, so any bytes that it did not take for a
	// field may be one.
	for site, targets := range b.Arch.PossibleRelativeFields(b.Code(f), f.Addr) {
		for len(refs) > 0 && refs[0].Site < site {
			refs = refs[1:]
		}
		if len(refs) == 0 || refs[0].Site != site {
			for _, target := range targets {
				b.mark(b.StartingAt(target), AddressPinned)
			}
		}
	}
}

// Skipping returns a copy of the index in which no byte of the marked functions may change.
func (x *Index) Skipping(marked []bool) *Index {
	clone := *x
	clone.Funcs, clone.Refs = slices.Clone(x.Funcs), slices.Clone(x.Refs)
	b := builder{Index: &clone}
	for id := range FuncID(len(x.Funcs)) {
		if marked[x.Owner(id)] {
			b.keepBytes(id, Skipped)
			b.fixRefsOf(id)
		}
	}
	b.keepPinnedPatchSites()
	return &clone
}
