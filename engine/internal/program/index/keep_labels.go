package index

import (
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// keepDoubtfulLabels keeps a function in place if an address inside it may be something other than a label. A label is
// patched to follow its instruction, which would be wrong for, say, the function's address plus one.
func (b *builder) keepDoubtfulLabels() {
	// A function's address may carry a tag in its low bits. A real label is hardly ever both the function's only one
	// and this close to the entry.
	const tagLimit = 16
	counts := map[FuncID]int{}
	for _, label := range b.Labels {
		counts[b.Owner(b.RangeAt(label))]++
	}
	for _, label := range b.Labels {
		id := b.RangeAt(label)
		f := &b.Funcs[id]
		if counts[b.Owner(id)] == 1 && (f.Parent == None && label-f.Addr < tagLimit || !b.HasRelocations && !f.Has(PointersKnown)) {
			b.keepInPlace(id, InnerAddress)
		}
	}
	if !b.HasRelocations {
		b.keepStrayLabels()
	}
}

// keepStrayLabels is for a binary with no relocations to say which symbol a pointer was made from. A biased pointer to
// data, such as `per_year - 1970`, may then fall inside a function by chance. A real label is stored in a table that
// its function refers to; any other keeps the function in place.
func (b *builder) keepStrayLabels() {
	targets := map[FuncID][]vaddr.In{}
	runStart, previous, previousOwner := vaddr.In(0), vaddr.In(0), None
	for _, c := range b.cells {
		owner := b.Owner(b.RangeAt(c.value))
		if _, isLabel := slices.BinarySearch(b.Labels, c.value); !isLabel {
			continue
		}
		if owner != previousOwner || c.place != previous+8 {
			runStart = c.place
		}
		previous, previousOwner = c.place, owner
		if _, ok := targets[owner]; !ok {
			targets[owner] = b.targetsOf(owner)
		}
		table := vaddr.Between(runStart, c.place+1)
		if o := b.objectAt(c.place); o.End != 0 {
			table = o.InRange
		}
		own := targets[owner]
		if i := sort.Search(len(own), func(i int) bool { return own[i] >= table.Start }); i == len(own) || !table.Has(own[i]) {
			b.keepInPlace(owner, InnerAddress)
		}
	}
}

// targetsOf returns, in order, all that a function refers to.
func (b *builder) targetsOf(id FuncID) (targets []vaddr.In) {
	for part := range b.Parts(id) {
		for _, ref := range b.RefsOf(part) {
			targets = append(targets, ref.Target)
		}
	}
	slices.Sort(targets)
	return targets
}
