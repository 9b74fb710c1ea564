package arm64

import (
	"github.com/postlink/postlink/engine/internal/arch"
)

// shape identifies an instruction's operation, operand size and use of memory, but not its registers, addresses or
// immediates. Profiles hold hashes of shapes, so any change here needs a new hash version.
//
// What comes and goes with layout has shape 0: padding, jumps, and the adrp that a linker may drop.
func (i Inst) shape() uint32 {
	if i.isADR() {
		return uint32(opAddImmediate)
	}
	return uint32(i & i.shapeBits())
}

func (i Inst) shapeBits() (kept Inst) {
	switch i.class() {
	case dataImmediate:
		if !i.isADRP() {
			kept = 0xff800000
		}
	case branchOrSystem:
		kept = i.branchShapeBits()
	case loadOrStore:
		kept = 0xffe00c00
		if i.isLiteralLoad() {
			kept = 0xff000000
		} else if i.hasPageOffset() || i.is(0x3a000000, 0x28000000) {
			kept = 0xffc00000
		}
	case dataRegister:
		kept = 0xffe00000
		if i.is(0x1fe00000, 0x1ac00000) {
			kept = 0xffe0fc00
		}
	case reserved:
		kept = 0xffe00000
	default:
		kept = 0xffe0fc00
	}
	return kept
}

// branchShapeBits leaves out the sense of a condition, which goes with the order of the blocks.
func (i Inst) branchShapeBits() Inst {
	switch {
	case i == nop, i.isFiller(), i.is(0xfc000000, opB):
		return 0
	case i.is(0xfc000000, opBL):
		return 0xfc000000
	case i.isFlagBranch():
		return 0xff00000e
	case i.isZeroBranch(), i.isBitBranch():
		return 0x7e000000
	case i.isSystem():
		return 0xffffffe0
	}
	return 0xffe00000
}

// looseShape identifies only the kind of operation, given a shape. It is 0 for a move between registers.
func (i Inst) looseShape(shape uint32) uint32 {
	switch class := i.class(); {
	case i.isMove():
		return 0
	case class == loadOrStore:
		return uint32(class) | shape&(1<<26|1<<22)
	case class == branchOrSystem:
		flow, _ := i.flow()
		return uint32(class) | uint32(flow)<<8
	}
	return shape &^ (1<<31 | 1<<29)
}

func (d *decoder) Hash(first, end int) (h arch.Hasher) {
	for i, word := range d.words[first:end] {
		f := word.form()
		shape := uint32(word) & f.shapeBits
		kind := shape&f.looseBits | f.looseClass
		if word.isMove() {
			kind = 0
		}
		if f.hasOddShape || word.branchesAlways() {
			// The shape of an adr that stands for an adrp depends on its place.
			if word.loadsPage(d.addr(first + i)) {
				continue
			}
			shape, kind = word.shape(), word.looseShape(word.shape())
		}
		h = h.With(shape, kind)
	}
	return h
}
