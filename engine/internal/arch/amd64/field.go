package amd64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// RelativeOperand returns the memory operand of the RIP-relative instruction at addr.
func (i *Inst) RelativeOperand(code []byte, addr vaddr.In) arch.Operand {
	return arch.Operand{Site: addr + vaddr.In(i.DispOff), Target: addr + vaddr.In(i.Len) + vaddr.In(i.Disp(code)), Field: arch.Rel32.With(i.Len - i.DispOff - 4)}
}

// BranchOperand returns the target field of the direct branch at addr.
func (i *Inst) BranchOperand(code []byte, addr vaddr.In) arch.Operand {
	field := arch.Rel32
	if i.ImmSize < 4 {
		field = arch.Rel8
	}
	return arch.Operand{Site: addr + vaddr.In(i.ImmOff), Target: addr + vaddr.In(i.Len) + vaddr.In(i.Imm(code)), Field: field}
}

// MayHoldAbsolute reports whether the instruction has a displacement, and an immediate, that could be an absolute address.
func (i *Inst) MayHoldAbsolute() (displacement, immediate bool) {
	return i.DispSize >= 4 && !i.RIPRelative(), i.ImmSize >= 4
}

// HasWideField is a quicker test that holds whenever MayHoldAbsolute finds either.
func (i *Inst) HasWideField() bool { return i.DispSize|i.ImmSize >= 4 }

// IsShortBranch reports whether a direct branch reaches only the code around it.
func (i *Inst) IsShortBranch() bool { return i.ImmSize == 1 }

// AbsoluteOperand takes a displacement or an immediate of four or eight bytes, which starts data, for an address.
// It reports false if that lies outside any image at base. Writing the target back changes nothing, even then.
func AbsoluteOperand(data []byte, size uint8, base vaddr.Base, site vaddr.In) (arch.Operand, bool) {
	field := arch.Abs32
	if size == 8 {
		if target, ok := arch.Abs64.Read(data, base, site); ok {
			return arch.Operand{Site: site, Target: target, Field: arch.Abs64}, true
		}
		field = arch.Tagged64
	}
	target, ok := field.Read(data, base, site)
	return arch.Operand{Site: site, Target: target, Field: field}, ok
}
