package verify

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// labelSet is a function's labels that have a new value, and the places in data that hold one.
type labelSet struct {
	function      *function
	labels, words map[vaddr.In]bool
}

// checkJumps shows that no moved function depends on the distances between its instructions. The other
// checks show that each label leads to the right place, which says nothing of a label plus a distance.
func (c *checker) checkJumps() error {
	suspects := map[*function]*labelSet{}
	var order []*labelSet
	flowOf := func(addr vaddr.In) *labelSet {
		f := c.ownerAt(addr)
		if f == nil || f.isGo || addr == f.home.Start {
			return nil
		}
		if suspects[f] == nil {
			suspects[f] = &labelSet{function: f, labels: map[vaddr.In]bool{}, words: map[vaddr.In]bool{}}
			order = append(order, suspects[f])
		}
		return suspects[f]
	}
	for _, u := range gather(c, func(w *worker) []use { return w.uses }) {
		if same(u.old, u.now) {
			continue
		}
		if l := flowOf(u.old); l != nil {
			l.labels[u.old] = true
			if !c.in.isCode(inInput(u.site)) && !c.isNewCode(vaddr.Between(u.site, u.site)) {
				l.words[inInput(u.site)] = true
			}
		}
	}
	// Without relocations, a number may be a label too.
	if !c.knowsPointers {
		for _, addr := range gather(c, func(w *worker) []vaddr.In { return w.mentions }) {
			flowOf(addr)
		}
	}
	slices.SortFunc(order, func(a, b *labelSet) int { return cmp.Compare(a.function.home.Start, b.function.home.Start) })
	return c.each(len(order), func(w *worker, i int) error { return w.machine.checkLabels(order[i]) })
}
