package arm64

import "github.com/postlink/postlink/engine/internal/arch"

// This file follows a value through the instructions of Neon and SVE.

const wordSize, vectorSize = 8, 16

// vector returns the register that comes n after the one in a field.
func vector(field Reg, n int32) Reg { return arch.FirstVector + (field+Reg(n))&31 }

// followVector follows the instructions with which compilers work on two pointers at once. It reports false if the value's register is overwritten.
func (f *follower) followVector() (kept bool) {
	p, word := f.path, f.word
	to, from, upper := vector(word.rd(), 0), vector(word.rn(), 0), wordSize*int32(word.bits(20, 1))
	if word.is(0xfffefc00, 0x9eae0000) { // fmov with the upper word
		upper = wordSize
	}
	switch {
	case word.is(0xfffffc00, 0x4e080c00) && p.Reg == word.rn(): // dup
		f.add(p.Behind(to, wordSize))
		fallthrough
	case word.is(0xfffffc00, 0x9e670000) && p.Reg == word.rn(): // fmov
		f.add(p.Behind(to, 0))
	case word.is(0xffeffc00, 0x4e081c00), word.is(0xfffffc00, 0x9eaf0000): // ins and fmov from a general register
		if p.Reg == word.rn() {
			f.add(p.Behind(to, int64(upper)))
		}
		return p.Reg != to || p.Offsets[0] != upper
	case word.is(0xffefbc00, 0x6e080400): // ins from an element
		if p.Reg == from && p.Offsets[0] == wordSize*int32(word.bits(14, 1)) {
			f.add(p.Loaded().Behind(to, int64(upper)))
		}
		return p.Reg != to || p.Offsets[0] != upper
	case word.is(0xfffffc00, 0x9e660000), word.is(0xfffffc00, 0x9eae0000), word.is(0xffeffc00, 0x4e083c00): // fmov and umov to a general register
		if p.Reg == from && p.Offsets[0] == upper {
			f.put(orZero(word.rd()), p.Loaded())
		}
		return true
	case p.Reg >= arch.FirstVector:
		f.followWords()
	}
	_, writes := word.registers()
	return p.Reg != to || writes != 0 || word.comparesFloats()
}

// followWords is for an instruction whose operands are all vectors.
func (f *follower) followWords() {
	p, word := f.path, f.word
	value, at := p.Loaded(), p.Offsets[0]
	isFirst, isSecond := p.Reg == vector(word.rn(), 0), p.Reg == vector(word.rm(), 0)
	// Only an instruction on whole vectors has an upper word. The others are those on halves, and the scalar ones.
	hasUpper := word.bit(30) && !word.bit(28)
	reaches := func(offset int32, condition bool) {
		if condition && (offset == 0 || hasUpper) {
			f.add(value.Behind(vector(word.rd(), 0), int64(offset)))
		}
	}
	use := func(effect arch.Effect) {
		if value.Depth == 0 && isFirst != isSecond && (at == 0 || hasUpper) {
			if f.Effect = effect; isSecond {
				f.Effect |= arch.OnTheRight
			}
		}
	}
	displace := func() { value.Displaced = value.Displaced || value.Depth == 0 }
	switch {
	case word.is(0xfffffc00, 0x1e604000): // fmov
		reaches(at, isFirst)
	case word.is(0xefeffc00, 0x4e080400): // dup
		isPicked := isFirst && at == wordSize*int32(word.bits(20, 1))
		reaches(0, isPicked)
		reaches(wordSize, isPicked)
	case word.is(0xffe0fc00, 0x6e004000): // ext by a word
		reaches(0, isFirst && at == wordSize)
		reaches(wordSize, isSecond && at == 0)
	case word.is(0xffe08c00, 0x4ec00800): // zip, uzp and trn, which are alike for two words
		isPicked := at == wordSize*int32(word.bits(14, 1))
		reaches(0, isFirst && isPicked)
		reaches(wordSize, isSecond && isPicked)
	case word.is(0xbfe08c00, 0x0e000000): // tbl, tbx
		isInTable := uint32(p.Reg-vector(word.rn(), 0))&31 <= word.bits(13, 2)
		reaches(0, isInTable)
		reaches(wordSize, isInTable)
	case word.is(0xbfe0fc00, 0x2e201c00): // eor
		reaches(at, isFirst != isSecond)
	case word.is(0x9f20fc00, 0x0e201c00): // mov, and, orr, and the selections, which keep bits of the destination
		reaches(at, isFirst || isSecond || word.bit(29) && p.Reg == vector(word.rd(), 0))
	case word.is(0xefe0fc00, 0x4ee08400): // add
		displace()
		reaches(at, isFirst || isSecond)
	case word.is(0xffe0fc00, 0x4ee0bc00), word.is(0xfffffc00, 0x5ef1b800): // addp
		displace()
		reaches(0, isFirst)
		reaches(wordSize, isSecond)
	case word.is(0xefe0fc00, 0x6ee08400): // sub
		use(arch.Subtracts)
	case word.is(0xefe0fc00, 0x6ee08c00): // cmeq
		use(arch.Compares)
	case word.is(0xcfe0f400, 0x4ee03400): // cmhi, cmhs, cmgt, cmge
		use(arch.Compares | arch.Orders)
	}
}

// structures says how ld1 to ld4, or a store of that kind, lays out its registers in memory.
type structures struct {
	// registers take turns if they are interleaved, and otherwise follow each other. Each has so many bytes in memory.
	registers, size int32
	isInterleaved   bool
	// start is where those lie in the register. If fills is set, both its words get them.
	start int32
	fills bool
}

// structures reports false if the elements are smaller than addresses, and are taken apart.
func (i Inst) structures() (s structures, hasWords bool) {
	half := wordSize * int32(i.bits(30, 1))
	if i.bit(24) { // one element of each register
		s = structures{registers: int32(i.bits(13, 1)<<1|i.bits(21, 1)) + 1, size: 1 << i.bits(14, 2), start: half}
		if s.fills = i.bits(14, 2) == 3; s.fills {
			s.size, s.start = 1<<i.bits(10, 2), 0
		} else if s.size == 4 && i.bit(10) {
			s.size = wordSize
		}
		return s, s.size == wordSize
	}
	s = structures{registers: [16]int32{0: 4, 2: 4, 4: 3, 6: 3, 7: 1, 8: 2, 10: 2}[i.bits(12, 4)], size: wordSize + half, isInterleaved: !i.bit(13)}
	return s, !s.isInterleaved || i.bits(10, 2) == 3
}

// followStructures is followAccess for those.
func (f *follower) followStructures() (kept bool) {
	p, word := f.path, f.word
	s, hasWords := word.structures()
	a := access{base: word.rn(), index: noReg, isLoad: word.bit(22), isVector: true, size: wordSize, writesBack: word.bit(23)}
	if a.writesBack && word.rm() == 31 {
		a.change = s.registers * s.size
	}
	if p.Depth == 0 && p.Reg == a.base {
		if f.Effect = arch.WritesThrough; a.isLoad {
			f.Effect = arch.ReadsThrough
		}
	}
	kept = true
	for n := range s.registers * s.size / wordSize {
		r, at := vector(word.rd(), n*wordSize/s.size), s.start+n*wordSize%s.size
		if s.isInterleaved {
			r, at = vector(word.rd(), n%s.registers), n/s.registers*wordSize
		}
		isInRegister, isInMemory := p.Reg == r && p.Offsets[0] == at, p.Depth > 0 && p.Reg == a.base && p.Offsets[0] == n*wordSize
		switch {
		case !hasWords:
		case a.isLoad && isInMemory:
			f.add(p.Loaded().Behind(r, int64(at)))
			if s.fills {
				f.add(p.Loaded().Behind(r, wordSize))
			}
		case !a.isLoad && isInRegister:
			f.store(&a, p.Loaded(), n*wordSize)
		}
		kept = kept && (!hasWords || a.isLoad && !isInRegister || !a.isLoad && !isInMemory)
	}
	if p.Reg == a.base {
		if f.Met |= p.Meets(0, int64(s.registers*s.size)-1); a.writesBack && kept {
			f.advance(a.base, p, a.change, a.change == 0)
		}
	}
	return kept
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
