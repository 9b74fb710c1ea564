package verify

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/x86"
)

// findForwardingJumps finds the old entries that now jump to the new ones, and the bytes that this has cost.
func (c *checker) findForwardingJumps() error {
	var found []addrmap.Overwrite
	for i := range c.functions {
		f := &c.functions[i]
		var inst x86.Inst
		start := f.home.start
		if x86.Decode(c.in.At(start), &inst) && inst.IsEndBranch() {
			start += uint32(inst.Len)
		}
		j, ok := decodeJump(bytesAt(c.out, start, x86.NearJumpSize), start)
		if !ok || j.Flow != x86.Jump || j.Len != x86.NearJumpSize || j.taken != f.newEntry || start >= f.home.end {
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
	var inst x86.Inst
	end, jumpEnd := start, start+x86.NearJumpSize
	for ; end < min(jumpEnd, f.home.end); end += uint32(inst.Len) {
		if !x86.Decode(bytesAt(c.in, end, f.home.end-end), &inst) {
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
		if b != x86.TrapByte {
			return c.fault(jumpEnd+uint32(i), "is the rest of an instruction under a forwarding jump, and no trap")
		}
	}
	f.forward = span{start, end}
	return nil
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
