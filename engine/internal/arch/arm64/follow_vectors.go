package arm64

import "github.com/postlink/postlink/engine/internal/arch"

// This file follows a value through the instructions of Neon and SVE.

// followVector follows the moves with which compilers copy two pointers at once. It reports false if the value's register is overwritten.
func (f *follower) followVector() (kept bool) {
	p, word := f.path, f.word
	to, from, upper := arch.FirstVector+word.rd(), arch.FirstVector+word.rn(), 8*int32(word.bits(20, 1))
	switch {
	case word.is(0xfffffc00, 0x9e670000) && p.Reg == word.rn(), word.is(0xfffffc00, 0x4e080c00) && p.Reg == word.rn(): // fmov, dup
		f.add(p.Behind(to, 0))
	case word.is(0xffeffc00, 0x4e081c00): // ins from a general register
		if p.Reg == word.rn() {
			f.add(p.Behind(to, int64(upper)))
		}
		return p.Reg != to || p.Offsets[0] != upper
	case word.is(0xffefbc00, 0x6e080400): // ins from an element
		if p.Reg == from && p.Offsets[0] == 8*int32(word.bits(14, 1)) {
			f.add(p.Loaded().Behind(to, int64(upper)))
		}
		return p.Reg != to || p.Offsets[0] != upper
	case word.is(0xfffffc00, 0x9e660000), word.is(0xffeffc00, 0x4e083c00): // fmov and umov to a general register
		if p.Reg == from && p.Offsets[0] == upper {
			f.put(orZero(word.rd()), p.Loaded())
		}
		return true
	}
	_, writes := word.registers()
	return p.Reg != to || writes != 0 || word.comparesFloats()
}

// comparesFloats matches fcmp and fccmp, which have no destination.
func (i Inst) comparesFloats() bool {
	return i.is(0xff203c00, 0x1e202000) || i.is(0xff200c00, 0x1e200400)
}

// followScalable notes an SVE load or store through the value. Vectors of addresses are mistaken for the general register of their number.
func (f *follower) followScalable() {
	p, word := f.path, f.word
	hasIndex := word.is(0xa000e000, 0xa0004000)
	if p.Depth > 0 || !word.bit(31) || word.rn() != p.Reg && (!hasIndex || word.rm() != p.Reg) {
		return
	}
	if f.Effect = arch.ReadsThrough; word.bits(29, 2) == 3 {
		f.Effect = arch.WritesThrough
	}
}

// hasScalarResult matches the SVE instructions that write a general register. Inst.registers names it for many more.
func (i Inst) hasScalarResult() bool {
	return i.is(0xff20f000, 0x04205000) || // addvl, rdvl
		i.is(0xff20e000, 0x0420e000) || // cntb, incb
		i.is(0xff2ee000, 0x0520a000) || // lasta, clasta
		i.is(0xff38c000, 0x25208000) || // cntp
		i.is(0xff38f800, 0x25288800) // incp
}
