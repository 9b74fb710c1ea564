package amd64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// ProveJumps works out where the function's indirect jumps may go. It tries a quick, local analysis first,
// and analyses the whole function only if that fails.
func (l *Listing) ProveJumps(c *arch.Context) arch.Jumps {
	p := &l.prover
	p.reset(l, c)
	if !p.findTables() {
		return p.result
	}
	p.findBlocks()
	known := p.result
	if len(c.Labels) == 0 {
		p.prove(true)
		if !p.result.Computed {
			return p.result
		}
	}
	p.result = known
	p.prove(false)
	return p.result
}

// NamesTable reports whether the function takes the address of a switch table of its own.
func (l *Listing) NamesTable(c *arch.Context) bool {
	for i := range l.Insts {
		if addr, ok := l.leaTarget(i); ok && len(c.Cases(arch.TableOfOffsets(addr), 1)) > 0 {
			return true
		}
		if m, _ := l.Insts[i].Memory(l.Code(i)); c.Absolute && m.indexesWords() && len(c.Cases(arch.TableOfAddresses(l.absoluteDisp(i).Target), 1)) > 0 {
			return true
		}
	}
	return false
}

// NamesOwnCode reports whether an immediate equals the address of one of the function's instructions, other than its first.
func (l *Listing) NamesOwnCode() bool {
	for i := range l.Insts {
		if inst := &l.Insts[i]; inst.ImmSize >= 4 && inst.Flow == Next {
			imm := l.absoluteImm(i)
			if position, _ := l.Find(imm.Target); position > 0 && imm.Field != arch.Tagged64 {
				return true
			}
		}
	}
	return false
}

// leaTarget returns the address that instruction i loads, if it is a RIP-relative lea.
func (l *Listing) leaTarget(i int) (vaddr.In, bool) {
	inst := &l.Insts[i]
	if !inst.RIPRelative() || !inst.isLea() || !inst.wide() {
		return 0, false
	}
	return l.relativeTarget(i), true
}
