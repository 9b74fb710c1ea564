package amd64

import (
	"bytes"

	"github.com/postlink/postlink/engine/internal/arch"
)

// This file follows a value through vector registers. Compilers use those to copy several pointers at once, and for loops over arrays of them.

// followVector reports whether the value is still in its vector register.
func (f *follower) followVector() bool {
	p, op := f.path, f.vectorOpcode()
	isVector := p.Reg >= arch.FirstVector
	switch {
	case !isVector && f.offsetInMemory() < 0 && (f.mod() != 3 || p.Reg != f.rm()):
		return false
	case f.followExtraction():
		return isVector && (f.mod() != 3 || f.written != 0 || p.Reg != f.secondVector() || f.merges())
	case op == 0x0f6e: // movq
		f.insertScalar(0)
	case op == 0x387c && f.wide(): // vpbroadcastq
		for at := int64(0); at < f.vectorSize(); at += pointerSize {
			f.insertScalar(at)
		}
	case op == 0x3a22 && f.wide(): // pinsrq
		at := f.Imm(f.code) & 1 * pointerSize
		if f.insertScalar(at); p.Reg == f.firstVector() && int64(p.Offsets[0]) == at^pointerSize {
			f.add(p.Loaded().Behind(f.vectorDestination(), at^pointerSize))
		}
	case f.operation().traits&vectorIndex != 0:
		f.followGather()
	case f.opcodeMap != map0F || f.mandatoryPrefix() != bare || f.opcode < 0x60 || f.opcode == 0xc6: // the rest is MMX
		f.followWords()
	}
	return isVector && (p.Reg != f.vectorDestination() || f.written != 0 || !f.writesVector() || f.merges())
}

// followWords follows the value from either source to the words of the destination that it may reach.
func (f *follower) followWords() {
	p, imm, to := f.path, uint(uint8(f.Imm(f.code))), f.vectorDestination()
	held := sources{first: f.wordIn(f.firstVector()), second: f.wordInSecond(), own: f.wordIn(to)}
	if held == (sources{}) {
		return
	}
	value := p.Loaded()
	if effect := f.vectorEffect(imm); effect != 0 && value.Depth == 0 && !f.hasEqualSources() {
		if held.first != 0 {
			f.effect |= effect
		} else if held.second != 0 {
			f.effect |= effect | arch.OnTheRight
		}
	}
	if op := f.vectorOpcode(); op == 0x0fd4 || op == 0x0ffb { // paddq, psubq
		value.Displaced = value.Displaced || value.Depth == 0 && !value.FromGOT
		value.FromGOT = false
	}
	for n := range uint(f.vectorSize() / pointerSize) {
		if from := f.sourcesOf(n, imm); from.first&held.first|from.second&held.second|from.own&held.own != 0 {
			f.add(value.Behind(to, int64(n*pointerSize)))
		}
	}
}

// wordIn returns the word of a vector register that holds the value, if any.
func (f *follower) wordIn(vector Reg) wordSet {
	if f.path.Reg != vector {
		return 0
	}
	return wordAt(int64(f.path.Offsets[0]), f.vectorSize())
}

func (f *follower) wordInSecond() wordSet {
	switch {
	case f.mod() == 3:
		return f.wordIn(f.secondVector())
	case f.evexOptions(f.code)&broadcast != 0:
		return wordAt(f.offsetInMemory(), pointerSize) * anyWord
	}
	return wordAt(f.offsetInMemory(), f.partSize())
}

func wordAt(offset, size int64) wordSet {
	if offset < 0 || offset >= size || offset%pointerSize != 0 {
		return 0
	}
	return 1 << (offset / pointerSize)
}

// followExtraction follows the instructions that copy a vector, or a part of one, to the operand that ModRM's rm field names. It reports whether this is one.
func (f *follower) followExtraction() bool {
	start, size, isScalar, isPacked := int64(0), f.partSize(), false, false
	switch op, prefix := f.vectorOpcode(), f.mandatoryPrefix(); {
	case f.storesWholeVector(), f.storesByMask():
	case op == 0x0f11 && prefix == withF2, op == 0x0f13, op == 0x0fd6 && prefix == with66: // movsd, movlps, movq
	case op == 0x0f17: // movhps
		start = pointerSize
	case op == 0x0f7e && prefix != withF3, op == 0x3a16 && f.wide(): // movq, pextrq
		start, isScalar = f.Imm(f.code)&1*pointerSize, true
	case op == 0x3a19, op == 0x3a39, op == 0x3a1b, op == 0x3a3b: // vextracti128, vextracti64x4
		start = int64(uint8(f.Imm(f.code))) * size % f.vectorSize()
	case op == 0x388a, op == 0x388b: // vpcompressq, whose result is an array
		isPacked = true
	default:
		return false
	}
	p := f.path
	at := int64(p.Offsets[0]) - start
	if p.Reg != arch.FirstVector+f.reg() || at < 0 || at >= size {
		return true
	} else if isPacked {
		at = 0
	}
	switch {
	case f.mod() != 3:
		f.store(p.Loaded(), at)
	case isScalar:
		f.put(f.rm(), p.Loaded())
	default:
		f.add(p.Loaded().Behind(f.secondVector(), at))
	}
	return true
}

// insertScalar follows a value from a general register or memory to an offset in the destination.
func (f *follower) insertScalar(to int64) {
	if f.mod() == 3 && f.path.Reg == f.rm() {
		f.add(f.path.Behind(f.vectorDestination(), to))
	} else if f.offsetInMemory() == 0 {
		f.add(f.path.Loaded().Behind(f.vectorDestination(), to))
	}
}

// followGather is for the loads and stores whose index is a vector: of pointers, or of positions in an array.
func (f *follower) followGather() {
	p, isStore := f.path, f.Access() == Write
	sib := f.code[f.DispOff-1]
	isPointer := p.Reg == arch.FirstVector+Reg(sib>>3&7|f.rex&rexX<<2|f.vex&vexV4>>2*oneIf(f.isEVEX())) && sib>>6 == 0
	switch value := p.Loaded(); {
	case isPointer && value.Depth == 0 && isStore:
		f.effect |= arch.WritesThrough
	case isPointer && value.Depth == 0:
		f.effect |= arch.ReadsThrough
	case !f.wide():
	case isStore && p.Reg == arch.FirstVector+f.reg():
		f.store(value, 0)
	case !isStore && isPointer && int64(value.Offsets[0]) == f.memory.Disp:
		f.add(value.Loaded().Behind(f.vectorDestination(), int64(p.Offsets[0])))
	case !isStore && f.offsetInMemory() == 0:
		for at := int64(0); at < f.vectorSize(); at += pointerSize {
			f.add(value.Behind(f.vectorDestination(), at))
		}
	}
}

// These are in the last byte of an EVEX prefix.
const maskNumber, broadcast, zeroing = 0x07, 0x10, 0x80

// merges reports whether a mask may leave words of the destination as they are.
func (f *follower) merges() bool {
	options := f.evexOptions(f.code)
	return options&maskNumber != 0 && options&zeroing == 0 || f.storesByMask()
}

// storesByMask matches the stores of vmaskmov and vpmaskmov, whose mask is a vector.
func (i *Inst) storesByMask() bool {
	op := i.vectorOpcode()
	return op == 0x382e || op == 0x382f || op == 0x388e
}

func (i *Inst) evexOptions(code []byte) uint8 {
	if !i.isEVEX() {
		return 0
	}
	return code[bytes.IndexByte(code, 0x62)+3]
}

// vectorMemory is for the operands that Memory can't describe. It leaves out a vector of indexes, and scales EVEX's short displacement.
func (i *Inst) vectorMemory(code []byte) Memory {
	plain := *i
	plain.opcodeMap = map0F
	m, _ := plain.Memory(code)
	scale, isGather := i.partSize(), i.operation().traits&vectorIndex != 0
	if isGather {
		m.Index, m.Scale = NoReg, 1
	}
	if isGather || i.evexOptions(code)&broadcast != 0 || i.vectorOpcode()&^3 == 0x3888 { // vpexpandq, vpcompressq
		scale = 4 << oneIf(i.wide())
	}
	if i.isEVEX() && i.DispSize == 1 {
		m.Disp *= scale
	}
	return m
}

// LoadSize knows that one vector holds several addresses.
func (isa) LoadSize(code []byte) uint32 {
	var inst Inst
	if !Decode(code, &inst) {
		return laneSize
	}
	return uint32(inst.vectorSize())
}
