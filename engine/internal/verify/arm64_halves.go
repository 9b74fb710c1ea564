package verify

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// An adrp loads the page of an address, and other instructions, perhaps far away, add the rest. Each such pair is a use of the
// address, which checkValues judges. What is hard is to be sure that no half has changed without all that go with it.
// Following the registers shows that on every way that is sure, but not on those from a jump with unknown targets, or
// from a call that may never return. So a page may change only if one of two more things holds:
//
//   - It has a relocation, and all halves with a relocation for that address agree. A linker could have made that change.
//   - It is used up before any branch.

// checkValueFlow is the second stage.
func (w *arm64Worker) checkValueFlow() error {
	if err := w.checkRelocatedHalves(); err != nil {
		return err
	}
	w.watchWideMoves()
	var ranges []*codeRange
	var found findings
	for _, m := range w.all() {
		ranges, found.switches, found.seams = append(ranges, m.followed...), append(found.switches, m.switches...), append(found.seams, m.seams...)
	}
	for i, r := range ranges {
		if r.owner != nil {
			ranges[i] = r.owner.home
		}
	}
	found.labels = slices.DeleteFunc(gather(w.checker, func(w *worker) []use { return w.uses }), func(u use) bool { return w.landmarks.Has(u.old) })
	slices.SortFunc(ranges, func(a, b *codeRange) int { return cmp.Compare(a.Start, b.Start) })
	slices.SortFunc(found.switches, func(a, b switchUse) int { return cmp.Or(cmp.Compare(a.site, b.site), cmp.Compare(a.table, b.table)) })
	slices.SortFunc(found.labels, func(a, b use) int { return cmp.Or(cmp.Compare(a.old, b.old), cmp.Compare(a.now, b.now)) })
	slices.Sort(found.seams)
	ranges = slices.Compact(ranges)
	return w.each(len(ranges), func(w *worker, i int) error { return arm64Of(w).newFlow(ranges[i], &found).check() })
}

// checkRelocatedHalves shows that all of them agree on the new value of each address, and records that as a use.
func (w *arm64Worker) checkRelocatedHalves() error {
	halves := gather(w.checker, func(w *worker) []relocatedHalf { return arm64Of(w).halves })
	slices.SortFunc(halves, func(a, b relocatedHalf) int {
		return cmp.Or(cmp.Compare(a.target, b.target), cmp.Compare(a.site, b.site))
	})
	for rest := halves; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].target == rest[0].target {
			n++
		}
		if err := w.checkHalvesOf(rest[0].target, rest[:n]); err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

func (w *arm64Worker) checkHalvesOf(target vaddr.In, halves []relocatedHalf) error {
	// first holds the first half of each kind, and values what it has. Where there is none of a kind, that half stays as it was.
	first, values := map[bool]vaddr.In{}, map[bool]vaddr.Out{true: vaddr.Unmoved(target &^ (a64.PageSize - 1)), false: vaddr.Unmoved(target % a64.PageSize)}
	for _, h := range halves {
		value := w.currentPage(h.site)
		if !h.isPage {
			value = vaddr.Out(w.currentOffset(h.site))
		}
		if other, known := first[h.isPage]; known && value != values[h.isPage] {
			return w.fault(h.site, "and %s have different halves of the address of %s; such addresses must move together", w.describe(other), w.describe(target))
		}
		first[h.isPage], values[h.isPage] = cmp.Or(first[h.isPage], h.site), value
		w.vouched.add(h.site, 1)
	}
	now := values[true] + values[false]
	if len(first) < 2 && !same(target, now) {
		return w.fault(halves[0].site, "has a new half of the address of %s, but no relocation shows the other", w.describe(target))
	}
	w.useValue(vaddr.Unmoved(halves[0].site), target, now)
	return nil
}

// currentPage returns what the input's load of a page at addr now loads.
func (w *arm64Worker) currentPage(addr vaddr.In) vaddr.Out {
	word, now := w.current(addr)
	return a64.Target(word, now)
}

// currentOffset returns what the input's instruction at addr now adds to its base.
func (w *arm64Worker) currentOffset(addr vaddr.In) uint32 {
	word, _ := w.veneerAt(addr, w.oldWord(addr))
	if now, _ := w.current(addr); word.DiffersAtMostInOffset(now) {
		word = now
	}
	offset, _ := word.Offset()
	return offset
}

// check pairs the halves of one function, and then proves its switches.
func (f *valueFlow) check() error {
	changed, watched := f.findPages()
	// Changed pages go first, as a walk follows only two from where they meet.
	pages := slices.Concat(changed, watched)
	for _, m := range f.Readers(pages, a64.Sure, a64.AlwaysLost) {
		if err := f.checkReader(m); err != nil {
			return err
		}
	}
	if err := f.checkChangedOffsets(); err != nil {
		return err
	}
	f.linkLikelyTargets()
	if err := cmp.Or(f.checkSeams(), f.checkUsedUp(changed)); err != nil {
		return err
	}
	// Relocations show the other uses of the pages that have one.
	open := f.Readers(slices.DeleteFunc(watched, f.isRelocated), a64.Straight, a64.AlwaysLost)
	open = slices.DeleteFunc(open, func(m a64.Meeting) bool { return !m.IsPassing })
	if len(open) == 0 && len(f.switches) == 0 {
		return nil
	}
	f.linkDoubtfulTargets()
	f.findHiddenUses(open)
	return f.checkSwitches()
}

func (f *valueFlow) isRelocated(v a64.Value) bool { return f.w.halfSites.Has(f.addr(v.At)) }

// findPages returns the pages that have changed, and the others that may matter. A tag is the old page above the new.
func (f *valueFlow) findPages() (changed, watched []a64.Value) {
	for i, word := range f.Words {
		if !word.IsADRP() && !word.IsADR() || !f.loadsPage(i) {
			continue
		}
		if page := f.pageAt(i); !same(pagesOf(page)) {
			changed = append(changed, page)
		} else if old, _ := pagesOf(page); f.w.watchedPages().Has(old) {
			watched = append(watched, page)
		}
	}
	return changed, watched
}

func (f *valueFlow) loadsPage(i int) bool {
	return i != a64.Outside && a64.LoadsPage(f.Words[i], f.addr(i)) && (f.Words[i].IsADRP() || !f.w.isPlainADR(f.addr(i)))
}

func (f *valueFlow) pageAt(i int) a64.Value {
	addr := f.addr(i)
	return a64.Value{At: i, Reg: f.Words[i].Rd(), Tag: uint64(a64.Target(f.Words[i], addr))<<32 | uint64(f.w.currentPage(addr))}
}

func pagesOf(page a64.Value) (old vaddr.In, now vaddr.Out) {
	return vaddr.In(page.Tag >> 32), vaddr.Out(page.Tag)
}

// offsetAt returns what a reader adds to the value, if it does nothing else with it.
func (f *valueFlow) offsetAt(m a64.Meeting) (offset uint32, ok bool) {
	word := f.Words[m.At]
	offset, ok = word.Offset()
	a, isAccess := word.Access()
	return offset, ok && !m.IsPassing && word.Rn() == m.Reg && (!isAccess || a.Loads || a.IsVector || word.Rd() != m.Reg)
}

// checkReader records the address that an instruction makes of a page. A changed page may have no other use.
func (f *valueFlow) checkReader(m a64.Meeting) error {
	w, at := f.w, f.addr(m.At)
	page, newPage := pagesOf(m.Of)
	offset, isHalf := f.offsetAt(m)
	switch {
	case m.IsPassing, !isHalf && same(page, newPage):
		return nil
	// On some way that is never taken, a compiler may leave a register undefined that it reads later.
	case !same(page, newPage) && w.vouched.Has(f.addr(m.Of.At)) && !w.halfSites.Has(at) && !f.surelyHoldsPage(m):
		return nil
	case !isHalf:
		return w.fault(at, "uses the page that %#x loads, which has changed, for more than one address", f.addr(m.Of.At))
	}
	old, now := vaddr.Add(page, offset), vaddr.Add(newPage, w.currentOffset(at))
	if word := f.Words[m.At]; word.AddsOffset() && !w.vouched.Has(at) {
		f.taken = append(f.taken, use{old: old, now: now})
	}
	return w.useAddress(at, vaddr.Unmoved(at), f.Words[m.At], old, now)
}

func (f *valueFlow) surelyHoldsPage(m a64.Meeting) bool {
	return !slices.ContainsFunc(f.Writers([]a64.Value{{At: m.At, Reg: m.Reg}}, a64.Doubtful), func(writer a64.Meeting) bool { return !f.loadsPage(writer.At) })
}

// checkChangedOffsets shows that each is added only to pages that the walk has followed, and so has paired it with.
func (f *valueFlow) checkChangedOffsets() error {
	var bases []a64.Value
	for _, part := range f.parts {
		first, _ := f.Find(uint32(part.Start))
		for n, code := 0, f.w.out.bytes(vaddr.Unmoved(part.Start), part.Size()); len(code) >= a64.Size; n, code = n+1, code[a64.Size:] {
			if word := f.Words[first+n]; word != a64.At(code) {
				if offset, ok := word.Offset(); ok && offset != f.w.currentOffset(f.addr(first+n)) {
					bases = append(bases, a64.Value{At: first + n, Reg: word.Rn()})
				}
			}
		}
	}
	for _, base := range bases {
		if at := f.addr(base.At); !f.w.vouched.Has(at) && len(f.Writers([]a64.Value{base}, a64.Sure)) == 0 {
			return f.w.fault(at, "has a new offset, but no page that it goes with")
		}
	}
	for _, m := range f.Writers(bases, a64.Sure) {
		if f.loadsPage(m.At) {
			if old, now := pagesOf(f.pageAt(m.At)); !same(old, now) || f.w.watchedPages().Has(old) {
				continue
			}
		}
		return f.w.fault(f.addr(m.Of.At), "has a new offset, but may add it to something other than a changed page")
	}
	return nil
}

// checkUsedUp shows that the changed pages which no relocation vouches for are gone before any branch.
func (f *valueFlow) checkUsedUp(changed []a64.Value) error {
	for _, page := range changed {
		if f.w.vouched.Has(f.addr(page.At)) {
			continue
		}
		readers := f.Readers([]a64.Value{page}, a64.Straight, a64.AlwaysLost)
		if len(readers) == 0 || slices.ContainsFunc(readers, func(m a64.Meeting) bool { return m.IsPassing }) {
			return f.w.fault(f.addr(page.At), "loads a new page, but neither a relocation nor the code up to the next branch shows all its uses")
		}
	}
	return nil
}

// findHiddenUses follows unchanged pages along all ways. Some of those are never taken, so only an entry counts as the address of code.
func (f *valueFlow) findHiddenUses(open []a64.Meeting) {
	var pages []a64.Value
	for _, m := range open {
		pages = append(pages, m.Of)
	}
	for _, m := range f.Readers(slices.Compact(pages), a64.Doubtful, a64.AlwaysLost) {
		page, _ := pagesOf(m.Of)
		if offset, ok := f.offsetAt(m); ok && f.Words[m.At].AddsOffset() && offset == f.w.currentOffset(f.addr(m.At)) {
			addr := vaddr.Add(page, offset)
			if f.w.mention(addr); f.w.byEntry[addr] != nil {
				f.w.useValue(vaddr.Unmoved(f.addr(m.At)), addr, vaddr.Unmoved(addr))
			}
		}
	}
}

// checkSeams shows that nothing leads into the middle of instructions that have been replaced together.
func (f *valueFlow) checkSeams() error {
	for _, part := range f.parts {
		for _, seam := range within(f.found.seams, part, func(addr vaddr.In) vaddr.In { return addr }) {
			if i, _ := f.Find(uint32(seam)); f.IsJoin(i) {
				return f.w.fault(seam, "is the target of a jump, but has been replaced along with the instruction before it")
			}
		}
	}
	return nil
}
