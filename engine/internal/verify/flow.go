package verify

import (
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
)

// maxJumps bounds the walks along jumps, which may form a loop.
const maxJumps = 1 << 12

// leadsAlike reports whether going to now in the output does what going to old
// does in the input: after NOPs and plain jumps, both are at the same instruction.
// With that shown for every way out of every piece, the two run in step.
// near is the function in which now probably lies, or nil.
func (c *checker) leadsAlike(old, now uint32, near *function) bool {
	if old == now {
		return !c.overwritten.has(now)
	}
	origin, ok := c.origin(now, near)
	var inst amd64.Inst
	for jumps := 0; ok && old != origin; {
		code := c.in.At(old)
		if jumps == maxJumps || !amd64.Decode(code, &inst) {
			return false
		}
		if old += uint32(inst.Len); inst.Flow == amd64.Jump {
			old, jumps = old+uint32(inst.Imm(code)), jumps+1
		} else if !inst.IsNop() {
			return false
		}
	}
	return ok
}

// origin follows the output's added code from addr, and returns the input's instruction that it comes to.
func (c *checker) origin(addr uint32, near *function) (uint32, bool) {
	var inst amd64.Inst
	for jumps := 0; jumps < maxJumps; {
		fragment := c.fragmentNear(addr, near)
		if fragment == nil {
			// A tail call of an undefined weak function leads to 0.
			return addr, addr == 0 || c.isOldCode(addr) && !c.overwritten.has(addr)
		}
		switch p := pieceAt(fragment, addr); p.Kind {
		case addrmap.Copy:
			return p.Old + addr - p.New, true
		case addrmap.Branch, addrmap.Inlined:
			return p.Old, addr == p.New
		case addrmap.InlinedCold:
			return 0, false
		default:
			code := c.out.At(addr)
			if !amd64.Decode(code, &inst) || addr+uint32(inst.Len) > p.New+p.Size {
				return 0, false
			}
			if addr += uint32(inst.Len); inst.Flow == amd64.Jump {
				addr, jumps = addr+uint32(inst.Imm(code)), jumps+1
			} else if !inst.IsNop() {
				return 0, false
			}
		}
	}
	return 0, false
}

// isOldCode allows the end of a section, where code that is never reached may lead.
func (c *checker) isOldCode(addr uint32) bool { return isCode(c.in, addr) || isCode(c.in, addr-1) }

func (c *checker) fragmentNear(addr uint32, near *function) *addrmap.Fragment {
	if near != nil {
		for _, fragment := range near.fragments[:min(len(near.fragments), 3)] {
			if spanOf(fragment).has(addr) {
				return fragment
			}
		}
	}
	if i := c.fragmentAt(addr); i >= 0 {
		return &c.claim.Fragments[i]
	}
	return nil
}

// checkBranch checks a way on from the output's site, which led to old and leads to now.
func (c *checker) checkBranch(site, old, now uint32, near *function) error {
	if c.leadsAlike(old, now, near) {
		return nil
	}
	if old == now {
		return c.fault(site, "leads to %s, which %s", c.describe(old), c.whyLost(old))
	}
	return c.fault(site, "leads to %s, but in the input to %s", c.describe(now), c.describe(old))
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
