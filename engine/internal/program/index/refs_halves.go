package index

import (
	"maps"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// AArch64 has no room for an address in one instruction. One instruction loads its page, and others, perhaps
// far away, add the rest. If only one half were patched, the sum would lead nowhere:
//
//	adrp x19, f              the page of f
//	...
//	add  x0, x19, :lo12:f    the rest
//
// Decoding pairs the halves by following the page's register, which is a good guess but no proof. So a code address
// may move only if relocations show the very same pairs, or if the page is used up before any other code can see it.

// noteHalf records a relocation for a half of an address.
func (b *builder) noteHalf(site, target vaddr.In) {
	if b.isCodeAddress(target) {
		b.halves[site] = target
	}
}

// isRelaxedPage reports whether the linker has found that the instruction after that for a page reaches the target by itself.
func (b *builder) isRelaxedPage(site vaddr.In) bool {
	inst, ok := b.Arch.Decode(b.File.At(site), site)
	return ok && inst.IsNop()
}

func (b *builder) noteRelaxedPage(site vaddr.In) {
	if b.isRelaxedPage(site) {
		b.relaxedPages[site] = true
	}
}

// checkHalf fixes a half that can't be trusted. It also lets a field that does not reach far take in the NOP of a relaxed page.
func (b *builder) checkHalf(ref *Ref, found *arch.Reference) {
	switch page := ref.Site - vaddr.In(ref.Field.Size()); {
	case ref.Use == Address && !ref.Field.Reaches(b.File.Base) && b.relaxedPages[page]:
		ref.Site, ref.Field, ref.Fixed = page, arch.PairBits, false
	case !found.IsHalf || found.IsSealed || !b.code.Has(ref.Target):
	case !b.HasRelocations || b.halves[ref.Site] != ref.Target:
		ref.Fixed = true
	}
}

// pinUnmatchedHalves holds back the targets of the halves that only a relocation shows.
func (b *builder) pinUnmatchedHalves() {
	for _, site := range slices.Sorted(maps.Keys(b.halves)) {
		target := b.halves[site]
		i := sort.Search(len(b.Refs), func(i int) bool { return b.Refs[i].Site > site }) - 1
		if i >= 0 && b.Refs[i].Target == target && vaddr.Sized(b.Refs[i].Site, b.Refs[i].Field.Size()).Has(site) {
			continue
		}
		b.guess(site, target, arch.Bits)
		if b.EntryAt(target) == None {
			b.keepInPlace(b.RangeAt(target), InnerAddress)
		}
	}
	b.sortPointers()
}
