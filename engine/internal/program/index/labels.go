package index

import (
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// keepDoubtfulLabels keeps the functions that have an address inside them which may be no label. If it moved with the code, it would be wrong.
func (b *builder) keepDoubtfulLabels() {
	// A function's address may carry a tag in its low bits, and a label is hardly ever alone and next to the entry.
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

// keepStrayLabels serves a binary with no relocations to say which symbol a pointer was made from. There a biased
// pointer to data, such as `per_year - 1970`, may equal a label by chance. A true label is in a table that its function refers to.
func (b *builder) keepStrayLabels() {
	targets := map[FuncID][]uint32{}
	runStart, previous, previousOwner := uint32(0), uint32(0), None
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
func (b *builder) targetsOf(id FuncID) (targets []uint32) {
	for part := range b.Parts(id) {
		for _, ref := range b.RefsOf(part) {
			targets = append(targets, ref.Target)
		}
	}
	slices.Sort(targets)
	return targets
}
