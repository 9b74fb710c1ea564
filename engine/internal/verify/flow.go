package verify

import (
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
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
	var inst amd64.Inst
	for jumps := 0; ok && old != origin; {
		code := c.in.At(old)
		if jumps == maxJumps || !amd64.Decode(code, &inst) {
			return false
		}
		if inst.Flow == amd64.Jump {
			old, jumps = branchTarget(old, &inst, code), jumps+1
		} else if inst.IsNop() {
			old = vaddr.Add(old, uint32(inst.Len))
		} else {
			return false
		}
	}
	return ok
}

// origin follows the output's added code from addr, and returns the input's instruction that it comes to.
func (c *checker) origin(addr vaddr.Out, near *function) (vaddr.In, bool) {
	var inst amd64.Inst
	for jumps := 0; jumps < maxJumps; {
		fragment := c.fragmentNear(addr, near)
		if fragment == nil {
			// A tail call of an undefined weak function leads to the virtual address 0.
			old := inInput(addr)
			return old, old == c.in.Address(0) || c.isOldCode(old) && !c.overwritten.Has(old)
		}
		switch p := pieceAt(fragment, addr); p.Kind {
		case addrmap.Copy:
			return vaddr.At(p.Old, vaddr.OffsetFrom(p.New, addr)), true
		case addrmap.Branch, addrmap.Inlined:
			return p.Old, addr == p.New
		case addrmap.InlinedCold:
			return 0, false
		default:
			code := c.out.At(addr)
			if !amd64.Decode(code, &inst) || vaddr.Add(addr, uint32(inst.Len)) > vaddr.Add(p.New, p.Size) {
				return 0, false
			}
			if inst.Flow == amd64.Jump {
				addr, jumps = branchTarget(addr, &inst, code), jumps+1
			} else if inst.IsNop() {
				addr = vaddr.Add(addr, uint32(inst.Len))
			} else {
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

// stops reports whether the instruction after inst is not run next.
func stops(inst *amd64.Inst) bool {
	return inst.Flow == amd64.Jump || inst.Flow == amd64.IndirectJump || inst.Flow == amd64.Return || inst.Flow == amd64.Trap
}

// isPadding reports whether code holds only NOPs, traps and zeros.
func isPadding(code []byte) bool {
	var inst amd64.Inst
	for len(code) > 0 {
		switch {
		case code[0] == 0:
			code = code[1:]
		case amd64.Decode(code, &inst) && inst.IsPadding():
			code = code[inst.Len:]
		default:
			return false
		}
	}
	return true
}
