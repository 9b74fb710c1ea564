package verify

import (
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// maxJumps bounds the walks along jumps, which may form a loop.
const maxJumps = 1 << 12

// leadsAlike reports whether going to now in the output does what going to old
// does in the input: after NOPs and plain jumps, both are at the same instruction.
// With that shown for every path out of every piece, the two run in step.
// near is the function in which now probably lies, or nil.
func (c *checker) leadsAlike(old vaddr.In, now vaddr.Out, near *function) bool {
	if same(old, now) {
		return !c.overwritten.Has(old)
	}
	origin, ok := c.origin(now, near)
	for jumps := 0; ok && old != origin; {
		switch inst := c.machine.decode(c.in.At(old)); {
		case inst.kind == directJump && jumps < maxJumps:
			old, jumps = vaddr.Add(old, inst.distance), jumps+1
		case inst.kind == nop:
			old = vaddr.Add(old, inst.size)
		default:
			return false
		}
	}
	return ok
}

// origin follows the output's added code from addr, and returns the input's instruction that it comes to.
func (c *checker) origin(addr vaddr.Out, near *function) (vaddr.In, bool) {
	for jumps := 0; jumps < maxJumps; {
		fragment := c.fragmentNear(addr, near)
		if fragment == nil {
			// A tail call of an undefined weak function leads to the virtual address 0.
			old := inInput(addr)
			return old, old == c.in.Address(0) || c.isOldCode(old) && !c.overwritten.Has(old)
		}
		switch p := pieceAt(fragment, addr); p.Kind {
		case addrmap.Copy:
			old := vaddr.At(p.Old, vaddr.OffsetFrom(p.New, addr))
			return old, c.machine.mayEnter(old, addr)
		case addrmap.Branch, addrmap.Inlined:
			return p.Old, addr == p.New
		case addrmap.InlinedCold:
			return 0, false
		default:
			switch inst := c.machine.decodeAdded(c.out.At(addr), addr); {
			// A call of several instructions ends in the next piece, which checkPieces shows to be a copy of Old.
			case inst.kind == directCall:
				return p.Old, vaddr.Add(addr, inst.size) > p.NewEnd()
			case vaddr.Add(addr, inst.size) > p.NewEnd():
				return 0, false
			case inst.kind == directJump:
				addr, jumps = vaddr.Add(addr, inst.distance), jumps+1
			case inst.kind == nop:
				addr = vaddr.Add(addr, inst.size)
			default:
				return 0, false
			}
		}
	}
	return 0, false
}

// isOldCode also accepts the end of a code section, where compilers let unreachable paths lead.
func (c *checker) isOldCode(addr vaddr.In) bool { return c.in.isCode(addr) || c.in.isCode(addr-1) }

func (c *checker) fragmentNear(addr vaddr.Out, near *function) *addrmap.Fragment {
	if near != nil {
		for _, fragment := range near.fragments[:min(len(near.fragments), 3)] {
			if fragmentRange(fragment).Has(addr) {
				return fragment
			}
		}
	}
	if i := c.fragmentAt(addr); i >= 0 {
		return &c.claim.Fragments[i]
	}
	return nil
}

// checkBranch checks a branch or fall-through at the output's site, which led to old in the input and leads to now.
func (c *checker) checkBranch(site vaddr.Out, old vaddr.In, now vaddr.Out, near *function) error {
	if c.leadsAlike(old, now, near) {
		return nil
	}
	if same(old, now) {
		return c.faultOut(site, "leads to %s, which %s", c.describe(old), c.whyLost(old))
	}
	return c.faultOut(site, "leads to %s, but in the input to %s", c.describeOut(now), c.describe(old))
}

// checkCopiedBranch is checkBranch for a call, or for a jump that was not encoded anew. from is its place in the input.
func (w *worker) checkCopiedBranch(from vaddr.In, site vaddr.Out, old vaddr.In, now vaddr.Out, near *function) error {
	called := w.calledAnewAt(old, now)
	if called == nil {
		return w.checkBranch(site, old, now, near)
	}
	*called = *called || !w.loopsToEntry(from, old)
	return nil
}

// calledAnewAt returns a function's element of calledAnew if a branch has gone from its old entry to its new one, or else nil.
// checkMovedCode shows once for each function that its new entry does what the old one did.
func (w *worker) calledAnewAt(old vaddr.In, now vaddr.Out) *bool {
	if same(old, now) || now == 0 {
		return nil
	}
	if slot := w.entries.find(old); w.entries[slot].now == now {
		return &w.calledAnew[slot]
	}
	return nil
}

// loopsToEntry reports whether a branch is a function's jump to its own start, which is no call. In Go it may be one: see checkGoRestarts.
func (c *checker) loopsToEntry(from, entry vaddr.In) bool {
	f := c.ownerAt(from)
	return f != nil && f.home.Start == entry && !f.isGo && !c.machine.decode(c.in.At(from)).isCall()
}
