package verify

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// use is an address taken as a value, which a program may compare with another.
type use struct {
	old vaddr.In
	// site is where the output holds the value.
	now, site vaddr.Out
}

// useValue records an address for checkValues, if anything about it may have changed.
func (w *worker) useValue(site vaddr.Out, old vaddr.In, now vaddr.Out) {
	if !same(old, now) || w.watched.Has(old) {
		w.uses = append(w.uses, use{old, now, site})
	}
}

// checkValues shows that each address has moved everywhere or nowhere, and to the right place.
func (c *checker) checkValues() error {
	uses := c.sortedUses()
	labels := labelChecker{checker: c, first: map[*function]use{}, counts: map[*function]int{}, byNew: map[vaddr.Out]use{}}
	for i, u := range uses {
		if i > 0 && uses[i-1].old == u.old && uses[i-1].now == u.now {
			continue
		}
		f := c.ownerAt(u.old)
		if err := c.checkValue(u, f); err != nil {
			return err
		}
		if i > 0 && uses[i-1].old == u.old {
			return c.disagreement(uses[i-1], u)
		}
		if f != nil && u.old != f.home.Start {
			if err := labels.add(u, f); err != nil {
				return err
			}
		}
	}
	return labels.checkLone()
}

// sortedUses returns all uses by their old addresses. It deals them into runs of addresses first, which can be sorted side by side.
func (c *checker) sortedUses() []use {
	const runs = 1 << 10
	uses, shift := gather(c, func(w *worker) []use { return w.uses }), bits.Len32(uint32(c.oldEnd/runs))
	runOf := func(u use) vaddr.In { return min(u.old>>shift, runs-1) }
	var starts [runs + 1]int
	for _, u := range uses {
		starts[runOf(u)+1]++
	}
	for i := range runs {
		starts[i+1] += starts[i]
	}
	sorted, next := make([]use, len(uses)), starts
	for _, u := range uses {
		sorted[next[runOf(u)]] = u
		next[runOf(u)]++
	}
	c.pool.Each(runs, func(_, i int) {
		slices.SortFunc(sorted[starts[i]:starts[i+1]], func(a, b use) int {
			return cmp.Or(cmp.Compare(a.old, b.old), cmp.Compare(a.now, b.now), cmp.Compare(a.site, b.site))
		})
	})
	return sorted
}

func (c *checker) disagreement(a, b use) error {
	return c.faultOut(a.site, "has %#x for %s, but %s has %#x for %#x; such addresses must move together", a.now, c.describe(a.old), c.describeOut(b.site), b.now, b.old)
}

// checkValue checks an address that lies in the moved function f, or with nil elsewhere.
func (c *checker) checkValue(u use, f *function) error {
	if want := c.data.address(u.old); !same(u.old, want) || c.data.isLost(u.old) {
		if u.now != want || same(u.old, want) {
			return c.faultOut(u.site, "has %#x for %s, which is now at %#x", u.now, c.describe(u.old), want)
		}
		return nil
	}
	if same(u.old, u.now) {
		c.serial().mention(u.old)
		if f != nil && c.overwritten.Has(u.old) {
			return c.faultOut(u.site, "refers to %s, which %s", c.describe(u.old), c.whyLost(u.old))
		}
		if f != nil && u.old == f.forward.Start && !c.machine.keepsMark(u.old, u.now) {
			return c.faultOut(u.site, "refers to %s, whose %s a forwarding jump has overwritten", c.describe(u.old), c.conventions.mark)
		}
		if !same(u.old, c.placeOf(u.old)) || c.isGone(u.old) {
			return c.faultOut(u.site, "refers to %s, which has been overwritten", c.describe(u.old))
		}
		return nil
	}
	switch {
	case f == nil,
		u.old == f.home.Start && u.now != f.newEntry,
		u.old != f.home.Start && (!f.jumpsIndirectly || !c.isNewCode(vaddr.Between(u.now, u.now)) || !c.leadsAlike(u.old, u.now, f)),
		!c.machine.keepsMark(u.old, u.now):
		return c.faultOut(u.site, "refers to %s, but in the input to %s", c.describeOut(u.now), c.describe(u.old))
	case !c.knowsPointers && !f.isGo:
		return c.faultOut(u.site, "has a new address for %s, but without relocations its other uses can't be found", c.describe(u.old))
	case u.old == f.home.Start && c.machine.leavesTypeHash(f):
		return c.faultOut(u.site, "has a new address for %s, but the data before its entry, which may be its type's hash, has not moved", c.describe(u.old))
	case u.old == f.home.Start && u.now%2 == 1 && u.old%2 == 0:
		return c.faultOut(u.now, "is odd, so that C++ would take its address for a virtual function's offset")
	}
	return nil
}

// labelChecker shows that a function's labels have all moved or none has, and that they still differ.
type labelChecker struct {
	*checker
	first  map[*function]use
	byNew  map[vaddr.Out]use
	counts map[*function]int
}

func (l *labelChecker) add(u use, f *function) error {
	if other, taken := l.byNew[u.now]; taken {
		return l.faultOut(u.now, "stands for two labels, %#x and %#x", other.old, u.old)
	}
	l.byNew[u.now] = u
	l.counts[f]++
	if first, known := l.first[f]; !known {
		l.first[f] = u
	} else if (same(first.old, first.now)) != (same(u.old, u.now)) {
		return l.disagreement(first, u)
	}
	return nil
}

// checkLone refuses a new value for a function's only label, unless relocations show that it is one.
// Computed gotos use several labels, while a pointer such as `table - n` may fall into code by chance.
func (l *labelChecker) checkLone() error {
	for i := range l.functions {
		f := &l.functions[i]
		if u := l.first[f]; l.counts[f] == 1 && !same(u.old, u.now) && !l.hasRelocations && !f.isGo {
			return l.faultOut(u.site, "has a new value for %s, which may be no label", l.describe(u.old))
		}
	}
	return nil
}

// shareFunction reports whether both addresses lie in one moved function.
func (w *worker) shareFunction(a, b vaddr.In) bool {
	owner := w.ownerAt(b)
	return owner != nil && owner == w.ownerAt(a)
}

// checkNumber lets a field change only if it is known to be an address.
func (w *worker) checkNumber(site vaddr.Out, isAddress bool, old vaddr.In, now vaddr.Out) error {
	switch {
	case isAddress:
		w.useValue(site, old, now)
	case !same(old, now):
		return w.faultOut(site, "has the number %#x, but the input has %#x, with no relocation", now, old)
	case old == w.ipltStart && old != 0 && !w.knowsPointers:
		return w.faultOut(site, "may refer to the start-up relocations, which have moved")
	default:
		w.mention(old)
	}
	return nil
}
