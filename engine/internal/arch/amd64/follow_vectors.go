package amd64

import "github.com/postlink/postlink/engine/internal/arch"

// This file follows a value through vector registers.

// followVector follows the SSE and AVX moves with which compilers copy several pointers at once.
// It reports whether the value is still in a vector register.
func (f *follower) followVector() bool {
	p, prefix := f.path, f.mandatoryPrefix()
	reg, isVector := arch.FirstVector+f.reg(), p.Reg >= arch.FirstVector
	switch op := f.opcode; {
	case f.opcodeMap == map0F3A || f.opcodeMap == mapVEX0F3A || f.opcodeMap == mapEVEX0F3A:
		return f.followLanes()
	case !f.isInMap0F():
		return isVector && (p.Reg != reg || f.Access() == Write)
	case f.storesWholeVector():
		if p.Reg == reg && f.mod() == 3 {
			f.add(p.Loaded().Behind(arch.FirstVector+f.rm(), int64(p.Offsets[0])))
		} else if p.Reg == reg {
			f.store(p.Loaded(), int64(p.Offsets[0]))
		}
		return isVector
	case op == 0x6f && prefix != bare, (op == 0x10 || op == 0x28) && (prefix == bare || prefix == with66): // loads of a whole vector
		if at := f.offsetInSource(); 0 <= at && at < f.vectorSize() && at%pointerSize == 0 {
			f.add(p.Loaded().Behind(reg, at))
		}
	case op == 0x7e && prefix == withF3: // movq from memory or a vector
		f.insert(f.offsetInSource(), 0)
	case op == 0x6e: // movq from a general register
		f.insertScalar(0)
	case op == 0x7e && prefix == with66: // movq to one
		f.extractScalar(0)
		return isVector
	case op == 0xd6 && prefix == with66 && f.mod() != 3, op == 0x13: // movq and movlps store the lower half
		f.extractScalar(0)
		return isVector
	case op == 0x17: // movhps stores the upper
		f.extractScalar(pointerSize)
		return isVector
	case op == 0x6c, op == 0x16 && (prefix == bare || prefix == with66): // punpcklqdq, movhps and movlhps fill the upper half
		f.insert(f.offsetInSource(), pointerSize)
		return f.mergeAround(pointerSize, pointerSize)
	}
	return isVector && (p.Reg != reg || f.opcodeMap == map0F && !f.writesVector() || f.Access() == Write)
}

// followLanes is followVector for the instructions whose immediate picks a part of a vector.
func (f *follower) followLanes() bool {
	const laneSize = 16
	p, reg, picked := f.path, arch.FirstVector+f.reg(), f.Imm(f.code)&1
	switch isWide := f.rex&rexW != 0; {
	case f.opcode == 0x22 && isWide: // pinsrq
		f.insertScalar(picked * pointerSize)
		return f.mergeAround(picked*pointerSize, pointerSize)
	case f.opcode == 0x16 && isWide: // pextrq
		f.extractScalar(picked * pointerSize)
		return p.Reg >= arch.FirstVector
	case f.opcode == 0x18, f.opcode == 0x38: // vinsertf128 and vinserti128
		if at := f.offsetInSource(); at == 0 || at == pointerSize {
			f.add(p.Loaded().Behind(reg, picked*laneSize+at))
		}
		return f.mergeAround(picked*laneSize, laneSize)
	}
	return p.Reg >= arch.FirstVector && (p.Reg != reg || f.Access() == Write)
}

const pointerSize = arch.PointerSize

// offsetInSource returns where the value lies in the vector register or memory that ModRM's rm field names, or a negative number.
func (f *follower) offsetInSource() int64 {
	if f.mod() == 3 && f.path.Reg == arch.FirstVector+f.rm() {
		return int64(f.path.Offsets[0])
	}
	return f.offsetInMemory()
}

// insert follows a value that lies at the source's start to an offset in the destination.
func (f *follower) insert(from, to int64) {
	if from == 0 {
		f.add(f.path.Loaded().Behind(arch.FirstVector+f.reg(), to))
	}
}

// insertScalar is insert for a source that is a general register or memory.
func (f *follower) insertScalar(to int64) {
	if f.mod() == 3 && f.path.Reg == f.rm() {
		f.add(f.path.Behind(arch.FirstVector+f.reg(), to))
	} else {
		f.insert(f.offsetInMemory(), to)
	}
}

// extractScalar follows a value at an offset in a vector to a general register or memory.
func (f *follower) extractScalar(from int64) {
	switch p := f.path; {
	case p.Reg != arch.FirstVector+f.reg() || int64(p.Offsets[0]) != from:
	case f.mod() == 3:
		f.put(f.rm(), p.Loaded())
	default:
		f.store(p.Loaded(), 0)
	}
}

// mergeAround is for an instruction that replaces some bytes of a vector, and takes the rest from its destination or, with AVX, from a third register.
// It reports whether the value is still in a vector register.
func (f *follower) mergeAround(start, size int64) bool {
	p, to := f.path, arch.FirstVector+f.reg()
	rest := to
	if f.opcodeMap >= mapVEX0F {
		rest = arch.FirstVector + f.vexReg()
	}
	at := int64(p.Offsets[0])
	isMerged := p.Reg == rest && (at < start || at >= start+size)
	if isMerged && rest != to {
		f.add(p.Loaded().Behind(to, at))
	}
	return p.Reg >= arch.FirstVector && (p.Reg != to || isMerged)
}

func (i *Inst) isInMap0F() bool {
	return i.opcodeMap == map0F || i.opcodeMap == mapVEX0F || i.opcodeMap == mapEVEX0F
}

func (i *Inst) vectorSize() int64 { return 16 << (i.vex >> 4 & 3) }

// writesVector reports whether an instruction of the 0F map changes the vector register that ModRM's reg field names.
// The map also has integer instructions, such as movzx, setcc and the long NOPs.
func (i *Inst) writesVector() bool {
	switch op := i.opcode; {
	case i.Access() == Write, op == 0x50, op == 0xc5, op == 0xd7, 0x71 <= op && op <= 0x73: // stores, masks, pextrw, shifts by a constant
		return false
	default:
		return op&^7 == 0x10 || 0x28 <= op && op <= 0x2a || 0x50 <= op && op < 0x80 || 0xc2 <= op && op <= 0xc6 || op >= 0xd0
	}
}

func (i *Inst) storesWholeVector() bool {
	if !i.isInMap0F() {
		return false
	}
	switch prefix := i.mandatoryPrefix(); i.opcode {
	case 0x11, 0x29, 0x2b: // movups, movaps and movntps, but not the scalar forms
		return prefix == bare || prefix == with66
	case 0x7f, 0xe7: // movdqa, movdqu and movntdq, but not those of MMX
		return prefix != bare
	}
	return false
}
