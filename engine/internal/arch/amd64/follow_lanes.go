package amd64

import "github.com/postlink/postlink/engine/internal/arch"

// This file describes the vector instructions that work on whole addresses: which words of their sources reach each word of the result.

// wordSet has a bit for each word of eight bytes in a vector.
type wordSet uint8

const anyWord = ^wordSet(0)

// sources are the words that may reach one word of a result. first is in AVX's extra register, or else in the destination;
// second is in the register or memory that ModRM's rm field names; and own is in the destination.
type sources struct{ first, second, own wordSet }

// vectorOpcode is an opcode with its escape bytes, which are the same for SSE, AVX and AVX-512.
type vectorOpcode uint16

func (i *Inst) vectorOpcode() vectorOpcode {
	switch i.opcodeMap {
	case map0F, mapVEX0F, mapEVEX0F:
		return 0x0f00 | vectorOpcode(i.opcode)
	case map0F38, mapVEX0F38, mapEVEX0F38:
		return 0x3800 | vectorOpcode(i.opcode)
	case map0F3A, mapVEX0F3A, mapEVEX0F3A:
		return 0x3a00 | vectorOpcode(i.opcode)
	}
	return 0
}

// either returns one word of the first source, or of the second.
func either(isSecond bool, word uint) sources {
	if isSecond {
		return sources{second: 1 << word}
	}
	return sources{first: 1 << word}
}

// sourcesOf returns those of word n of the result. Where a vector or a mask decides, it errs towards too many.
func (i *Inst) sourcesOf(n uint, imm uint) sources {
	// Most shuffles stay within a lane of two words.
	lane, isOdd, same, prefix := n&^1, n&1 != 0, wordSet(1)<<n, i.mandatoryPrefix()
	switch op := i.vectorOpcode(); op {
	case 0x0f10: // movups, movsd
		if prefix != withF3 {
			return either(prefix != withF2 || !isOdd, n).unless(prefix == withF2 && isOdd && i.mod() != 3)
		}
	case 0x0f28, 0x0f6f, 0x382a, 0x382c, 0x382d, 0x388c: // movaps, movdqa, movntdqa, vmaskmov
		return sources{second: same}
	case 0x0f7e: // movq
		return sources{second: 1}.unless(isOdd)
	case 0x0f12: // movddup, movhlps, movlps
		if prefix == withF2 {
			return either(true, lane)
		}
		return either(!isOdd, uint(oneIf(isOdd || i.mod() == 3))).unless(prefix == withF3)
	case 0x0f14, 0x0f15, 0x0f6c, 0x0f6d: // unpcklpd, punpcklqdq and those for the upper words
		return either(isOdd, lane+uint(op&1)).unless(prefix != with66)
	case 0x0f16: // movlhps, movhps
		return either(isOdd, 0).unless(prefix == withF3)
	case 0x0f70: // pshufd
		return pairOfHalves(true, n, imm).unless(prefix != with66)
	case 0x3a04: // vpermilps
		return pairOfHalves(true, n, imm)
	case 0x0fc6: // shufps, shufpd
		if prefix == bare {
			return pairOfHalves(isOdd, n, imm)
		}
		return either(isOdd, lane+imm>>n&1)
	case 0x3a05: // vpermilpd
		return either(true, lane+imm>>n&1)
	case 0x0f73: // psrldq, pslldq
		return either(true, n^1).unless(imm != pointerSize || i.digit() != 3+4*uint8(n&1))
	case 0x3a0f: // palignr
		from := n&1 + imm/pointerSize
		return either(from < 2, lane+from&1).unless(imm%pointerSize != 0 || from >= 4)
	case 0x3800, 0x380c, 0x380d: // pshufb, and vpermilps and vpermilpd by a vector
		return sources{first: 3 << lane}
	case 0x3a02, 0x3a0c: // vpblendd, blendps
		return either(imm>>(2*n)&1 != 0, n)
	case 0x3a0d: // blendpd
		return either(imm>>n&1 != 0, n)
	case 0x3a0e: // pblendw
		return either(imm>>(4*(n&1))&1 != 0, n)
	case 0x0f54, 0x0f56, 0x0fdb, 0x0feb, 0x0fd4, // and, or, paddq
		0x3810, 0x3814, 0x3815, 0x3864, 0x3865, 0x3a4a, 0x3a4b, 0x3a4c: // blends by a vector or a mask
		return sources{first: same, second: same}
	case 0x3839, 0x383b, 0x383d, 0x383f: // vpminsq, vpmaxuq
		return sources{first: same, second: same}.unless(!i.isEVEX() || !i.wide())
	case 0x0f57, 0x0fef: // xor, which flips the top bit for an unsigned comparison
		return sources{first: same, second: same}.unless(i.hasEqualSources())
	case 0x0ffb: // psubq, which may do the same
		return sources{first: same}.unless(i.hasEqualSources())
	case 0x0f55, 0x0fdf: // andn
		return sources{second: same}.unless(i.hasEqualSources())
	case 0x3a25: // vpternlog
		return sources{same, same, same}.unless(imm == 0xff)
	}
	return i.sourcesAcrossLanes(n, imm)
}

func (i *Inst) sourcesAcrossLanes(n uint, imm uint) sources {
	words := uint(i.vectorSize() / pointerSize)
	switch i.vectorOpcode() {
	case 0x3819, 0x3859, 0x381a, 0x385a, 0x381b, 0x385b: // broadcasts
		return either(true, n%uint(i.partSize()/pointerSize))
	case 0x3a18, 0x3a38, 0x3a1a, 0x3a3a: // vinserti128, vinserti64x4
		if part := uint(i.partSize() / pointerSize); n/part == imm%max(words/part, 1) {
			return either(true, n%part)
		}
		return either(false, n)
	case 0x3a00, 0x3a01: // vpermq, vpermpd
		return either(true, n&^3+imm>>(2*(n&3))&3)
	case 0x3a06, 0x3a46: // vperm2i128
		choice := imm >> (4 * (n / 2))
		return either(choice&2 != 0, choice&1*2+n&1).unless(choice&8 != 0)
	case 0x3a23, 0x3a43: // vshufi64x2
		return either(n >= words/2, imm>>(n/2*(words/4))%(words/2)*2+n&1)
	case 0x3a03: // valignq, valignd
		from := n + imm>>oneIf(!i.wide())%words
		return either(from < words, from%words).unless(!i.wide() && imm&1 != 0)
	case 0x3816, 0x3836, 0x3888, 0x3889: // vpermq by a vector, vpexpandq
		return sources{second: anyWord}
	case 0x3876, 0x3877: // vpermi2q
		return sources{first: anyWord, second: anyWord}
	case 0x387e, 0x387f: // vpermt2q
		return sources{own: anyWord, second: anyWord}
	}
	return sources{}
}

func (o sources) unless(condition bool) sources {
	if condition {
		return sources{}
	}
	return o
}

// pairOfHalves is for a shuffle of four-byte elements, which moves a word if it picks both of its halves in order.
func pairOfHalves(isSecond bool, n, imm uint) sources {
	const lower, upper = 0b0100, 0b1110
	choice := imm >> (4 * (n & 1)) & 15
	return either(isSecond, n&^1+choice>>3).unless(choice != lower && choice != upper)
}

// vectorEffect returns what the instruction does with the addresses in its two sources, other than to move them.
func (i *Inst) vectorEffect(imm uint) arch.Effect {
	const equalOrNot = 0
	switch i.vectorOpcode() {
	case 0x0ffb: // psubq
		return arch.Subtracts
	case 0x3829: // pcmpeqq
		return arch.Compares
	case 0x3837: // pcmpgtq
		return arch.Compares | arch.Orders
	case 0x3a1e, 0x3a1f: // vpcmpuq, vpcmpq
		if i.wide() && imm&3 == equalOrNot {
			return arch.Compares
		}
		fallthrough
	case 0x3839, 0x383b, 0x383d, 0x383f: // vpminsq, vpmaxuq
		if i.wide() && i.isEVEX() {
			return arch.Compares | arch.Orders
		}
	}
	return 0
}

// partSize returns how many bytes a vector instruction's second operand has. It knows the instructions that may move or read addresses.
func (i *Inst) partSize() int64 {
	switch prefix := i.mandatoryPrefix(); i.vectorOpcode() {
	case 0x0f10, 0x0f11:
		if prefix == withF2 {
			return pointerSize
		}
	case 0x0f12:
		if i.vectorSize() == laneSize {
			return pointerSize
		}
	case 0x0f13, 0x0f16, 0x0f17, 0x0f6e, 0x0f7e, 0x0fd6, 0x3819, 0x3859, 0x3a16, 0x3a22:
		return pointerSize
	case 0x381a, 0x385a, 0x3a18, 0x3a19, 0x3a38, 0x3a39:
		return laneSize
	case 0x381b, 0x385b, 0x3a1a, 0x3a1b, 0x3a3a, 0x3a3b:
		return 2 * laneSize
	}
	return i.vectorSize()
}

// writesVector reports whether the instruction replaces the vector register that is its destination.
func (i *Inst) writesVector() bool {
	switch op := i.vectorOpcode(); op {
	case 0x0f77, 0x380e, 0x380f, 0x3817, 0x3a60, 0x3a61, 0x3a62, 0x3a63: // vzeroupper, tests and searches
		return false
	case 0x0f64, 0x0f65, 0x0f66, 0x0f74, 0x0f75, 0x0f76, 0x0fc2, 0x3826, 0x3827, 0x3829, 0x3837, 0x3a1e, 0x3a1f, 0x3a3e, 0x3a3f:
		return !i.isEVEX() // whose comparisons write a mask
	default:
		// The first map also has instructions for integers and masks, such as setcc and the long NOPs.
		isOther := op>>8 == 0x0f && op&^7 != 0x0f10 && (op < 0x0f28 || op > 0x0f2a) && (op < 0x0f51 || op > 0x0f7f) && (op < 0x0fc2 || op > 0x0fc6) && op < 0x0fd0
		return !isOther && i.operation().access != Write
	}
}

// storesWholeVector matches the moves from ModRM's reg field to its rm field.
func (i *Inst) storesWholeVector() bool {
	switch prefix := i.mandatoryPrefix(); i.vectorOpcode() {
	case 0x0f11, 0x0f29, 0x0f2b: // movups, movaps and movntps, but not the scalar forms
		return prefix == bare || prefix == with66
	case 0x0f7f, 0x0fe7: // movdqa, movdqu and movntdq, but not those of MMX
		return prefix != bare
	}
	return false
}

const (
	pointerSize = arch.PointerSize
	laneSize    = 2 * pointerSize
)

func (i *Inst) vectorSize() int64 { return laneSize << min(i.vex>>4&3, 2) }

func (i *Inst) isEVEX() bool { return mapEVEX0F <= i.opcodeMap && i.opcodeMap <= mapEVEX6 }

// shiftsByConstant matches the group whose reg field extends the opcode, so that the first source's place names the destination.
func (i *Inst) shiftsByConstant() bool { return i.vectorOpcode()-0x0f71 <= 2 }

func (i *Inst) vectorDestination() Reg {
	if i.shiftsByConstant() && i.opcodeMap == map0F {
		return i.secondVector()
	} else if i.shiftsByConstant() {
		return i.firstVector()
	}
	return arch.FirstVector + i.reg()
}

func (i *Inst) firstVector() Reg {
	if i.opcodeMap >= mapVEX0F {
		return arch.FirstVector + i.vexReg()
	}
	return arch.FirstVector + i.reg()
}

// secondVector is an operand only if mod is 3.
func (i *Inst) secondVector() Reg {
	return arch.FirstVector + i.rm()&15 + Reg(oneIf(i.isEVEX() && i.rex&rexX != 0))<<4
}

func (i *Inst) hasEqualSources() bool { return i.mod() == 3 && i.firstVector() == i.secondVector() }
