package arm64

import "github.com/postlink/postlink/engine/internal/arch"

// Following a function's return address takes long, and most functions only save, sign and restore it.
// This file picks out the others, in one pass through the listing.
//
//	stp x29, x30, [sp, #-32]!    saves it
//	mov x29, sp
//	mov x0, x30                  uses it from its register,
//	ldr x0, [sp, #8]             from its slot,
//	mov x0, x29                  or perhaps through the frame's address

const xpaclri, xpaciOfLink Inst = 0xd50320ff, 0xdac143fe

// frame is what the instructions so far have set up. Epilogues don't count, as the code after one still has the frame.
type frame struct {
	hasPointer, hasSaved bool
	// saved is the return address's offset from the stack pointer.
	saved int32
}

// mayUseReturnAddress errs towards true.
func (d *decoder) mayUseReturnAddress() bool {
	var f frame
	for i, word := range d.words {
		if word.concerns()&(1<<fp|1<<lr|1<<sp) != 0 && d.listing.Insts[i].Flow == arch.Next && f.step(word) {
			return true
		}
	}
	return false
}

// step takes in one instruction, and reports whether that may use the return address.
func (f *frame) step(word Inst) (uses bool) {
	if a := new(access); word.class() == loadOrStore && a.describe(word) {
		return f.stepAccess(a)
	}
	switch addend, isSum := word.immediateSum(); {
	case isSum && word.rn() == sp:
		f.hasPointer = f.hasPointer || word.rd() == fp
		if word.rd() == sp && addend < 0 {
			f.saved -= addend
		}
		return false
	case word.isMove() && word.rm() == fp:
		return f.hasPointer
	case word.isHint(), word.isPointerAuthentication() && word.rd() == lr:
		return word == xpaclri || word == xpaciOfLink
	}
	reads, _ := word.registers()
	return reads.Has(lr)
}

func (f *frame) stepAccess(a *access) (uses bool) {
	const inFrameRecord = 8
	if a.base == lr || a.index == lr {
		return true
	}
	for n, r := range a.regs[:a.count] {
		switch offset := a.offset + int32(n)*int32(a.size); {
		case a.isVector:
		case a.isLoad:
			uses = uses || r != lr && (a.base == fp && offset == inFrameRecord || a.base == sp && f.hasSaved && offset == f.saved)
		case r == lr && a.base == sp && !f.hasSaved:
			f.hasSaved, f.saved = true, offset
		default:
			uses = uses || r == lr || r == fp && f.hasPointer
		}
	}
	if a.base == sp && a.change < 0 {
		f.saved -= a.change
	}
	return uses
}
