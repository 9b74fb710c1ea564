package arm64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Rewrites replaces what reaches only 1 MiB by a page and the rest, and keeps the errata's sequences out of the new code.
func (d *decoder) Rewrites(c arch.RewriteContext) (rewrites []arch.Rewrite, ok bool) {
	for i := 0; i < len(d.words); i++ {
		word, addr := d.words[i], d.addr(i)
		r := arch.Rewrite{Old: vaddr.Sized(addr, instSize), Field: pairField}
		s, isDispatch := d.dispatchAt(i)
		switch {
		case isDispatch:
			if _, named := c.FieldAt(addr); !named || c.IsEntered(i+1) || c.IsEntered(i+2) {
				return nil, false
			}
			r.Old, r.Code, r.HasField = vaddr.Sized(addr, dispatchLength*instSize), s.replacement(), true
			i += dispatchLength - 1
		case word.loadsPage(addr):
			if d.mayStartErratum(i, c) {
				r.Code = appendInsts(nil, word, nop)
			}
		case word.isADRP(): // of a page outside the image, which may be out of the new code's reach
			return nil, false
		case word.isADR():
			if field, _ := c.FieldAt(addr - instSize); field != pairField {
				r.Code, r.HasField = appendInsts(nil, nop, word), true
			} else if c.IsEntered(i) || !d.follows(i-1) && !c.IsEntered(i-1) {
				return nil, false // the NOP and the adr would be parted
			}
		case word.isLiteralLoad():
			if r.Code, r.HasField = word.throughPage(d.target(i)); !r.HasField {
				return nil, false
			}
		case d.mayEndErratum(i, c):
			r.Code, r.Lead = appendInsts(nil, nop, word), instSize
		case len(d.veneered) > 0 && d.isVeneered(i):
			r.Code = appendInsts(nil, word)
		}
		if r.HasField && word.rd() == 31 {
			return nil, false
		}
		if r.Code != nil {
			rewrites = append(rewrites, r)
		}
	}
	return rewrites, true
}

// throughPage returns the two instructions for a literal load. A load of a vector register has no general one to hold the page.
func (i Inst) throughPage(literal vaddr.In) (code []byte, ok bool) {
	a, _ := i.access()
	if a.isVector || a.regs[0] == noReg || literal%vaddr.In(a.size) != 0 {
		return nil, false
	}
	load := [...]Inst{0xb9400000, 0xf9400000, 0xb9800000}[i.bits(30, 2)]
	return appendInsts(nil, opADRP|Inst(i.rd()), load.withRegisters(i.rd(), i.rd(), 0)), true
}
