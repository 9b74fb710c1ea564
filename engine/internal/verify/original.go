package verify

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
)

// findForwardingJumps finds the old entries that now jump to the new ones, and the bytes that this has cost.
func (c *checker) findForwardingJumps() error {
	var found []addrmap.Overwrite
	for i := range c.functions {
		f := &c.functions[i]
		var inst amd64.Inst
		start := f.home.start
		if amd64.Decode(c.in.At(start), &inst) && inst.IsEndBranch() {
			start += uint32(inst.Len)
		}
		j, ok := decodeJump(bytesAt(c.out, start, amd64.NearJumpSize), start)
		if !ok || j.Flow != amd64.Jump || j.Len != amd64.NearJumpSize || j.taken != f.newEntry || start >= f.home.end {
			continue
		}
		if err := c.measureForwardingJump(f, start); err != nil {
			return err
		}
		c.overwritten.add(start+1, f.forward.size()-1)
		found = append(found, addrmap.Overwrite{Addr: start, Bytes: bytesAt(c.in, start, f.forward.size())})
	}
	slices.SortFunc(found, func(a, b addrmap.Overwrite) int { return cmp.Compare(a.Addr, b.Addr) })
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

// measureForwardingJump shows that the jump takes whole instructions, or padding that nothing runs into.
func (c *checker) measureForwardingJump(f *function, start uint32) error {
	var inst amd64.Inst
	end, jumpEnd := start, start+amd64.NearJumpSize
	for ; end < min(jumpEnd, f.home.end); end += uint32(inst.Len) {
		if !amd64.Decode(bytesAt(c.in, end, f.home.end-end), &inst) {
			return c.fault(end, "is under a forwarding jump, and no instruction")
		}
	}
	if end < jumpEnd {
		after := c.rangeAt(end)
		if !stops(&inst) || after == nil || after.symbol != 0 || after.end < jumpEnd || !isPadding(bytesAt(c.in, end, after.size())) {
			return c.fault(start, "has a forwarding jump that overwrites what follows the function")
		}
		end = jumpEnd
	}
	for i, b := range bytesAt(c.out, jumpEnd, end-jumpEnd) {
		if b != amd64.TrapByte {
			return c.fault(jumpEnd+uint32(i), "is the rest of an instruction under a forwarding jump, and no trap")
		}
	}
	f.forward = span{start, end}
	return nil
}

// retireOldCode finds the old bodies that jump to bytes which their forwarding jumps have taken.
// It counts those, and the others that are retired, as overwritten, so that nothing else may lead there.
func (c *checker) retireOldCode() error {
	spoiled := make([]bool, len(c.ranges))
	c.pool.Each(len(c.ranges), func(_, i int) {
		r := &c.ranges[i]
		spoiled[i] = r.owner != nil && r.owner.forward.size() > 0 && c.branchesInto(r.span, span{r.owner.forward.start + 1, r.owner.forward.end})
	})
	for i := range c.ranges {
		if spoiled[i] {
			c.ranges[i].owner.isRetired = true
		}
	}
	for i := range c.ranges {
		r := &c.ranges[i]
		if r.owner == nil || !r.owner.isRetired {
			continue
		}
		// The first byte of a part is also where the code before it ends, with a call that never returns.
		start := r.start + 1
		if forward := r.owner.forward; r == r.owner.home && forward.size() > 0 {
			start = forward.end
		} else if r == r.owner.home {
			start = r.start
		}
		c.overwritten.add(start, max(r.end, start)-start)
	}
	return nil
}

// branchesInto reports whether a direct branch in the input's code leads to one of the targets.
func (c *checker) branchesInto(code, targets span) bool {
	var inst amd64.Inst
	text := c.in.At(code.start)
	for at := uint32(0); at < code.size() && amd64.Decode(text[at:], &inst); at += uint32(inst.Len) {
		if inst.Flow != amd64.Next && inst.IsDirectBranch() && targets.has(code.start+at+uint32(inst.Len)+uint32(inst.Imm(text[at:]))) {
			return true
		}
	}
	return false
}

// isRetired reports whether addr lies in an old body that must never run again.
func (c *checker) isRetired(addr uint32) bool {
	f := c.ownerAt(addr)
	return f != nil && f.isRetired
}

// whyLost ends a sentence about an overwritten address.
func (c *checker) whyLost(addr uint32) string {
	if f := c.ownerAt(addr); f != nil && !f.forward.has(addr) {
		return "must never run again, as a forwarding jump has spoiled its function or a USDT probe has left it"
	}
	return "a forwarding jump has overwritten"
}

// checkOldCode shows that the code that stayed has changed only in its
// references. Unchanged code is decoded too, for those that should have changed.
func (c *checker) checkOldCode() error {
	return c.each(len(c.ranges), func(w *worker, i int) error {
		whole := c.ranges[i].span
		// A forwarding jump may reach into the next range.
		for _, r := range c.ranges[max(i-1, 0) : i+1] {
			if r.owner == nil || r.owner.home.span != r.span || r.owner.forward.end <= whole.start {
				continue
			}
			forward := r.owner.forward
			if err := w.compareInPlace(span{whole.start, max(whole.start, forward.start)}); err != nil {
				return err
			}
			whole.start = min(forward.end, whole.end)
		}
		return w.compareInPlace(whole)
	})
}

func (w *worker) compareInPlace(s span) error {
	_, err := w.compareRun(&run{old: s.start, now: s.start, before: bytesAt(w.in, s.start, s.size()), after: bytesAt(w.out, s.start, s.size())})
	return err
}
