package verify

import (
	"bytes"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// findForwardingJumps finds the old entries that now jump to the new ones, and the bytes that this has cost.
func (c *checker) findForwardingJumps() error {
	// The order of the old code is that of the list, and is quicker to read.
	var moved []*function
	for i := range c.ranges {
		if r := &c.ranges[i]; r.owner != nil && r.owner.home == r {
			moved = append(moved, r.owner)
		}
	}
	found := make([]addrmap.Overwrite, len(moved))
	if err := c.each(len(moved), func(w *worker, i int) error {
		f := moved[i]
		if err := w.machine.findForwardingJump(f); err != nil || f.forward.Size() == 0 {
			return err
		}
		c.overwritten.add(f.forward.Start+1, f.forward.Size()-1)
		found[i] = addrmap.Overwrite{Addr: f.forward.Start, Bytes: c.in.bytes(f.forward.Start, f.forward.Size())}
		return nil
	}); err != nil {
		return err
	}
	c.hasLongForwarding = slices.ContainsFunc(moved, func(f *function) bool { return f.forwardIsLong || f.forwardIsMarked })
	found = slices.DeleteFunc(found, func(o addrmap.Overwrite) bool { return o.Addr == 0 })
	for i, listed := range c.claim.Overwrites {
		if i == len(found) || listed.Addr < found[i].Addr {
			return c.fault(listed.Addr, "has no jump to the function's new entry, though the address map lists one")
		}
		if listed.Addr > found[i].Addr || !bytes.Equal(listed.Bytes, found[i].Bytes) {
			return c.fault(found[i].Addr, "has a forwarding jump that the address map is wrong about")
		}
	}
	if listed := len(c.claim.Overwrites); listed < len(found) {
		return c.fault(found[listed].Addr, "has a forwarding jump that the address map lacks")
	}
	return nil
}

// retireOldCode retires each old body that can no longer run, because it branches into the bytes under its own
// forwarding jump. All retired bodies then count as overwritten, so that later checks refuse any path into them.
func (c *checker) retireOldCode() error {
	c.pool.Each(len(c.functions), func(_, i int) {
		f := &c.functions[i]
		f.isRetired = f.isRetired || f.forward.Size() > c.conventions.shortest && slices.ContainsFunc(f.parts, func(part vaddr.InRange) bool {
			return c.machine.branchesInto(part, vaddr.Between(f.forward.Start+1, f.forward.End))
		})
		if !f.isRetired {
			return
		}
		for _, part := range f.parts {
			// A part's first byte is left out: the code before it may end with a call that never returns, and so seem to run into it.
			start := part.Start + 1
			if part == f.home.InRange && f.forward.Size() > 0 {
				start = f.forward.End
			} else if part == f.home.InRange {
				start = part.Start
			}
			c.overwritten.add(start, vaddr.Distance(start, max(part.End, start)))
		}
	})
	return nil
}

// isRetired reports whether addr lies in an old body that must never run again.
func (c *checker) isRetired(addr vaddr.In) bool {
	f := c.ownerAt(addr)
	return f != nil && f.isRetired
}

// whyLost says why an overwritten address is unusable, as the end of a sentence.
func (c *checker) whyLost(addr vaddr.In) string {
	if f := c.ownerAt(addr); f != nil && !f.forward.Has(addr) {
		return "must never run again, as a forwarding jump has spoiled its function or a USDT probe has left it"
	}
	return "a forwarding jump has overwritten"
}

// checkOldCode shows that the code that stayed has changed only in its
// references. Unchanged code is decoded too, to find references that should have changed.
func (c *checker) checkOldCode() error {
	return c.each(len(c.ranges), func(w *worker, i int) error {
		whole := c.ranges[i].InRange
		// A forwarding jump may reach into the next range.
		for _, r := range c.ranges[max(i-1, 0) : i+1] {
			if r.owner == nil || r.owner.home.InRange != r.InRange || r.owner.forward.End <= whole.Start {
				continue
			}
			forward := r.owner.forward
			if err := w.machine.compareInPlace(&c.ranges[i], vaddr.Between(whole.Start, max(whole.Start, forward.Start))); err != nil {
				return err
			}
			whole.Start = min(forward.End, whole.End)
		}
		return w.machine.compareInPlace(&c.ranges[i], whole)
	})
}

func (c *checker) runInPlace(s vaddr.InRange) run {
	return run{old: s.Start, now: vaddr.Unmoved(s.Start), before: c.in.bytes(s.Start, s.Size()), after: c.out.bytes(vaddr.Unmoved(s.Start), s.Size())}
}

// isPaddedUpTo reports whether only padding follows the function that ends at end, at least up to limit.
func (c *checker) isPaddedUpTo(end, limit vaddr.In) bool {
	after := c.rangeAt(end)
	return after != nil && after.symbol == 0 && after.End >= limit && c.machine.isPadding(c.in.bytes(end, after.Size()))
}
