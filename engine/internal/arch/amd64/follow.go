package amd64

import (
	"github.com/postlink/postlink/engine/internal/arch"
)

// This file says where a followed address is after one instruction, and how it was used.
//
//	lea    f(%rip), %rax       the address is in RAX
//	mov    %rax, 8(%rsp)       ... and in the word at 8(%rsp)
//	movzbl (%rax), %ecx        ReadsThrough: the program looks at the code of f

// operand is a general register, the memory operand, the immediate or, as NoReg, nothing.
type operand = Reg

const inMemory operand = 0xff

// follower is the state of one call of follow.
type follower struct {
	// Inst is the legacy form of an APX instruction, and destination its extra register or NoReg.
	Inst
	destination Reg
	written     RegSet
	code        []byte
	path        arch.Path
	memory      Memory
	out         []arch.Path
	effect      arch.Effect
	// stored is what StoresGlobally or Escapes has stored.
	stored arch.Path
}

// follow appends to out where the value at p may be after the instruction. Calls, jumps and returns are
// left to the caller. It follows the moves and sums that compilers use for pointers, and loses the value in all else.
func (i *Inst) follow(code []byte, p arch.Path, out []arch.Path) (after []arch.Path, effect arch.Effect, stored arch.Path) {
	var f follower
	f.Inst, f.destination, f.written, f.code, f.path, f.out = *i, NoReg, i.Writes(code), code, p, out
	if i.opcodeMap.isMap4() {
		f.Inst, f.destination = i.demoted()
	}
	f.memory = i.memoryFor(code, &p)
	if f.apply() {
		f.out = append(f.out, f.path)
	}
	return f.out, f.effect.On(p), f.stored
}

// memoryFor returns the memory operand. If following starts at its displacement, that counts as the base.
func (i *Inst) memoryFor(code []byte, p *arch.Path) Memory {
	m, ok := i.Memory(code)
	if !ok && i.opcodeMap >= mapVEX0F && i.mod() != 3 {
		m = i.vectorMemory(code)
	}
	if p.Reg == arch.Displacement {
		return Memory{Base: arch.Displacement, Index: min(m.Base, m.Index), Scale: 1}
	}
	return m
}

// ignores is a quick test that the instruction reads nothing from a general register or through it. It errs towards false.
// Most instructions have nothing to do with the one value that is being followed.
func (i *Inst) ignores(r Reg, code []byte) bool {
	low := uint8(r) & 7
	if r >= NoReg || r == RAX || i.opcodeMap > map0F || i.opcodeMap == mapOneByte && i.opcode&^7 == 0x50 || i.digit() == low {
		return false // RAX is implied by some opcodes, and a push names its register in the opcode
	}
	if i.mod() != 3 && i.modrm&7 == 4 {
		sib := code[i.DispOff-1]
		return sib&7 != low && (sib>>3&7 != low || r == RSP)
	}
	return i.modrm&7 != low
}

// apply does the work of follow, and reports whether the value is also still at its old path.
func (f *follower) apply() bool {
	p := f.path
	if p.Depth == 0 && p.Reg < arch.FirstVector && (!p.FromGOT || f.memory.Base != NoReg && f.memory.Index != NoReg) {
		f.noteAccess()
	}
	kept := p.Reg < NoReg && !f.written.Has(p.Reg) && !f.overwritesWord()
	if f.opcodeMap == map0F && f.operation().kind != kindCondMove || f.opcodeMap > map0F {
		return f.followVector() || kept
	}
	to, from := f.operands()
	switch f.operation().kind {
	case kindMove:
		if p.Reg == RSP && from == RSP && to != RBP {
			f.advance(to, p, 0, false)
		} else {
			f.copy(to, from)
		}
	case kindCondMove:
		f.copy(f.destination.Or(to), from)
		f.copy(f.destination.Or(to), to)
	case kindAddress:
		if m := f.memory; !m.RIP && (m.Base == p.Reg || m.Index == p.Reg && m.Scale == 1) {
			f.advance(f.reg(), p, m.Disp, m.Base != NoReg && m.Index != NoReg)
		}
	case kindAdd, kindSub:
		f.followSum(to, from)
	case kindAnd, kindOr:
		// Rounding to a page, or masking against speculation, leaves a pointer.
		if value, ok := f.valueOf(to); ok && value.Depth == 0 && (from != arch.Immediate || f.Imm(f.code) < 0) {
			f.advance(f.destination.Or(to), value, 0, from == arch.Immediate)
		}
	case kindCompare:
		if !f.isSmallConstant(from) {
			f.note(arch.Compares, to, from)
		}
	case kindNegate:
		f.note(arch.Subtracts, to, NoReg)
	case kindTest:
		// `test $1` marks a C++ pointer to a member function. The code that follows reads through it only
		// if the bit is set, when it is an offset into a vtable and no address. So stop following it.
		kept = kept && (p.Depth > 0 || f.ImmSize == 0 || f.Imm(f.code) != 1)
	case kindPush:
		if value, ok := f.valueOf(from); ok {
			f.add(value.Behind(RSP, 0))
		}
		if p.Reg == RSP {
			f.advance(RSP, p, -8, false)
		}
	case kindPop:
		if p.Reg == RSP && p.Depth > 0 && p.Offsets[0] == 0 {
			f.put(to, p.Loaded())
		} else if p.Reg == RSP {
			f.advance(RSP, p, 8, false)
		}
	case kindIndirectCall, kindIndirectJump:
		if p.Displaced && f.mod() == 3 && f.rm() == p.Reg && p.Depth == 0 {
			f.effect |= arch.UsesOffset
		}
		return p.Reg < NoReg
	case kindCall:
		return p.Reg < NoReg
	}
	return kept || p.Reg >= arch.FirstVector
}

// noteAccess records a read or write through the value. A negative offset from an entry does not count, as it leads
// to data before the function, such as a type's hash, and not to its code.
func (f *follower) noteAccess() {
	reg, m := f.path.Reg, f.memory
	through := (m.Base == reg || m.Index == reg && m.Scale == 1) && (m.Disp >= 0 || f.path.Displaced)
	if f.operation().kind == kindString && f.mod() == 3 {
		// All string instructions move the pointer that they use.
		through = (reg == RSI || reg == RDI) && f.written.Has(reg)
	}
	if access := f.Access(); through && access == Write && (reg != RSI || f.mod() != 3) {
		f.effect |= arch.WritesThrough
	} else if through && access != NoAccess {
		f.effect |= arch.ReadsThrough
	}
}

// operands returns the destination and source of an integer instruction that is wide enough for an address.
func (i *Inst) operands() (to, from operand) {
	rm := inMemory
	if i.mod() == 3 {
		rm = i.rm()
	}
	inOpcode := i.base(i.opcode)
	switch op := i.opcode; {
	case i.narrow():
	case i.opcodeMap == map0F, op == 0x8b, op == 0x63, op < 0x40 && op&7 == 3:
		return i.reg(), rm
	case op == 0x89, op < 0x40 && op&7 == 1:
		return rm, i.reg()
	case op < 0x40 && op&7 == 5:
		return RAX, arch.Immediate
	case op == 0xa1:
		return RAX, inMemory
	case op == 0xa3:
		return inMemory, RAX
	case op == 0x81, op == 0x83, op == 0xc7:
		return rm, arch.Immediate
	case op&^7 == 0xb8:
		return inOpcode, arch.Immediate
	case op&^7 == 0x50:
		return NoReg, inOpcode
	case op&^7 == 0x58:
		return inOpcode, NoReg
	case op == 0x68:
		return NoReg, arch.Immediate
	case op == 0xff && i.digit() == 6:
		return NoReg, rm
	case op == 0xff, op == 0xf7:
		return rm, NoReg
	}
	return NoReg, NoReg
}

// valueOf returns the path from an operand's content to the followed value, if there is one.
func (f *follower) valueOf(o operand) (arch.Path, bool) {
	if o == inMemory && f.offsetInMemory() == 0 {
		return f.path.Loaded(), true
	}
	return f.path, o == f.path.Reg
}

// offsetInMemory returns how far into the memory operand the path's first word lies, or a negative number.
// An index register counts as 0, so all the elements of an array are treated as its first.
func (f *follower) offsetInMemory() int64 {
	if p, m := f.path, f.memory; p.Depth > 0 && (m.Base == p.Reg || m.Index == p.Reg && m.Scale == 1) {
		if m.Disp == -pointerSize && m.Scale == pointerSize && p.Offsets[0] >= 0 { // the index counts from 1
			return int64(p.Offsets[0])
		}
		return int64(p.Offsets[0]) - m.Disp
	}
	return -1
}

// overwritesWord reports whether the instruction changes the word that the path first loads. Only a store of a whole vector
// does so from below: any other is to a smaller variable next to it.
func (f *follower) overwritesWord() bool {
	offset := f.offsetInMemory()
	if offset < 0 || f.memory.Index != NoReg || f.Access() != Write || f.merges() {
		return false
	}
	if f.storesWholeVector() {
		return offset < f.vectorSize()
	}
	// For AVX-512's narrower stores, such as vmovss and vpmovqd, vectorMemory does not know the displacement's scale.
	return offset == 0 && !f.isEVEX()
}

func (f *follower) copy(to, from operand) {
	if value, ok := f.valueOf(from); ok {
		f.put(to, value)
	}
}

// put records that the value is now reached from the operand to, by the loads in value.
func (f *follower) put(to operand, value arch.Path) {
	if to == inMemory {
		f.store(value, 0)
	} else if to != NoReg {
		if value.Reg != to {
			value.Reg, value.Age = to, 0
		}
		f.out = append(f.out, value)
	}
}

// store follows a value into the stack frame or a global, but not into other objects. Without types, their fields
// can't be told apart, and an address in one would seem to be used in every possible way.
func (f *follower) store(value arch.Path, offset int64) {
	switch m := f.memory; {
	case m.Segment:
	case m.Base == RSP || m.Base == RBP && m.Disp < 0:
		f.add(value.Behind(m.Base, m.Disp+offset))
	case m.Index == NoReg && (m.Base == NoReg || m.Base == arch.Displacement) && value.Depth == 0:
		if stored, ok := value.Behind(arch.Displacement, offset); ok {
			f.effect, f.stored = f.effect|arch.StoresGlobally, stored
		}
	case value.Depth == 0:
		f.effect |= arch.Escapes
		f.stored, _ = value.Behind(arch.Displacement, offset)
	}
}

func (f *follower) add(p arch.Path, ok bool) {
	if ok {
		f.out = append(f.out, p)
	}
}

func (f *follower) note(effect arch.Effect, a, b operand) {
	if value, ok := f.valueOf(a); ok && value.Depth == 0 {
		f.effect |= effect
	} else if value, ok := f.valueOf(b); ok && value.Depth == 0 {
		f.effect |= effect | arch.OnTheRight
	}
}

// isSmallConstant matches an offset, or a sentinel such as NULL or -1. Nothing is loaded at so low an address.
func (f *follower) isSmallConstant(o operand) bool {
	return o == arch.Immediate && f.Imm(f.code) < 1<<16
}

func (f *follower) followSum(to, from operand) {
	subtracts, constant := f.operation().kind == kindSub, int64(0)
	isConstant := from == NoReg || f.isSmallConstant(from)
	if subtracts && !isConstant {
		f.note(arch.Subtracts, to, from)
		return
	}
	if isConstant {
		constant = f.Imm(f.code)
		if from == NoReg { // inc, dec
			constant = 1
		}
	}
	if subtracts {
		constant = -constant
	}
	for _, o := range [...]operand{to, from} {
		if value, ok := f.valueOf(o); ok && to != NoReg {
			f.advance(f.destination.Or(to), value, constant, !isConstant)
		}
	}
}

// advance is put for a sum: of value's register, a constant, and if variable is set an unknown number.
func (f *follower) advance(to operand, value arch.Path, constant int64, variable bool) {
	if value.Depth == 0 {
		value.Displaced = value.Displaced || constant != 0 || variable && !value.FromGOT
		value.FromGOT = value.FromGOT && !variable
	} else {
		offset := int64(value.Offsets[0]) - constant
		value.Offsets[0] = int32(offset)
		// A loop's pointer may run ahead of the element. In a frame, any other would point to the next variable.
		isBehind := offset < -arch.LargestOffset || offset < 0 && (inFrame(f.path) || value.Stale && to != value.Reg)
		if to != RSP && (isBehind || offset > arch.LargestOffset) {
			return
		}
		if to != RSP && inFrame(f.path) {
			if value.Stale = true; !variable && !isIndexed(to, f.code[f.Len:]) {
				f.path.Age = arch.MaxAge
			}
		}
	}
	f.put(to, value)
}
