package arm64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// The Cortex-A53 gets two sequences wrong, and toolchains keep them out of the programs that may run on one. So must a new layout.
//
// Erratum 843419 is an adrp in one of the last two words of a page, then a load or store, perhaps one more
// instruction, and then a load or store through the adrp's register. A linker turns the adrp into an adr if that reaches.
// Erratum 835769 is a load or store, and then a multiplication that adds to a 64-bit register.
// For either, a linker may move the last instruction to a veneer:
//
//	adrp x0, v               veneer:  ldr x0, [x0, :lo12:v]
//	str  x1, [sp]                     b   back
//	b    veneer
//	back:
//
// New code has that instruction back in its place, and a NOP that breaks the sequence wherever it comes to lie.

// movedToVeneer returns the instruction that the jump at addr stands for, if its target is such a veneer.
func movedToVeneer(file *elffile.File, addr, target vaddr.In) (Inst, bool) {
	code := file.At(target)
	if len(code) < 2*instSize {
		return 0, false
	}
	moved, back := instAt(code), instAt(code[instSize:])
	return moved, back.is(0xfc000000, opB) && back.target(target+instSize) == addr+instSize && (moved.hasPageOffset() || moved.isWideMultiplyAdd())
}

// isVeneer reports whether a range is such a veneer. It must stay, since no reference leads to it.
func isVeneer(file *elffile.File, r vaddr.InRange) bool {
	if r.Size() != 2*instSize {
		return false
	}
	from := instAt(file.At(r.Start+instSize)).target(r.Start+instSize) - instSize
	jump := instAt(file.At(from))
	_, ok := movedToVeneer(file, from, r.Start)
	return ok && jump.is(0xfc000000, opB) && jump.target(from) == r.Start
}

// loadsPage matches an adrp at addr, or the adr that a linker has made of one. The page must be one that an image may have.
func (i Inst) loadsPage(addr vaddr.In) bool {
	return i.isADRP() && i.target(addr) < vaddr.Limit || i.isADR() && addr%pageSize >= pageSize-2*instSize && i.target(addr)%pageSize == 0
}

// isWideMultiplyAdd matches the last instruction of erratum 835769.
func (i Inst) isWideMultiplyAdd() bool {
	operation := i.bits(21, 3)
	return i.is(0xff000000, 0x9b000000) && (operation <= 1 || operation == 5) && i.ra() != 31
}

// mayStartErratum reports whether the page that instruction i loads may start the sequence of erratum 843419, whatever block comes next.
func (d *decoder) mayStartErratum(i int, c arch.RewriteContext) bool {
	page := d.words[i].rd()
	for next := i + 1; next <= i+3; next++ {
		// What follows a jump may change, and so may a call, if it is inlined.
		if !d.follows(next) || c.IsEntered(next) || d.listing.Insts[next].Flow == arch.Jump || d.listing.Insts[next].Flow == arch.Call {
			return true
		}
		word := d.words[next]
		_, writes := word.registers()
		switch {
		case word == nop && (c.DropsNops() || !d.follows(next+1) || c.IsEntered(next+1) || d.words[next+1] == nop): // a block's last NOPs are dropped
			return true
		case next > i+1 && word.hasPageOffset() && word.rn() == page:
			return true
		case d.listing.Insts[next].Flow != arch.Next, next == i+1 && (word.class() != loadOrStore || writes.Has(page)):
			return false
		}
	}
	return false
}

// mayEndErratum reports whether instruction i may come to follow a load or store that it did not follow before, as in erratum 835769.
func (d *decoder) mayEndErratum(i int, c arch.RewriteContext) bool {
	return d.words[i].isWideMultiplyAdd() && i > 0 && (c.IsEntered(i) || d.listing.Insts[i-1].Flow == arch.Call || d.isVeneered(i) || d.words[i-1] == nop && c.DropsNops())
}
