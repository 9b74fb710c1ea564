package amd64

import "slices"

// This file says what one instruction does with a value that is being followed through a program.

// Path says where a followed value is: in Reg, or Depth loads away from it. With a Depth of 1 and
// an offset of 8, the value is the word at 8(Reg). That covers stack slots and fields of structures alike.
type Path struct {
	Reg   Reg
	Depth uint8
	// Displaced says that an offset has been added to the value.
	Displaced bool
	// FromGOT says that the value still lacks the address of the GOT, which the next addition supplies.
	FromGOT bool
	// stale says that the value has been in a stack slot which a callee may have filled anew.
	stale bool
	// age counts the calls that a stack slot has been followed past.
	age     uint8
	Offsets [maxDepth]int32
}

const (
	maxDepth = 2
	// A callee may fill a stack slot anew without our seeing it, so we give a slot up after so many calls,
	// and after the first once its address is taken. Unoptimized code, which uses RBP, has a slot for each variable.
	maxAge = 4
)

// These stand in a Path for what is no general register.
const (
	// Immediate and Displacement are the instruction's own field. A path starts there.
	Immediate Reg = NoReg + 1 + iota
	Displacement
	// firstVector is XMM0. A vector register counts as a pointer to its 16 bytes.
	firstVector
)

// Arguments lists the registers of a call's first arguments, in order.
var Arguments = [...]Reg{RDI, RSI, RDX, RCX, R8, R9}

// IsArgument reports whether a callee may find the value through its argument registers.
func (p Path) IsArgument() bool { return regSet(Arguments[:]...).Has(p.Reg) }

// IsResult reports whether a return passes the value to the caller.
func (p Path) IsResult() bool { return (p.Reg == RAX || p.Reg == RDX) && p.Depth == 0 }

// AfterCall returns where the value is after a call, if it is still known.
func (p Path) AfterCall() (Path, bool) {
	survives := (calleeSaved | 1<<RSP).Has(p.Reg) && p.age < maxAge
	if p.Reg == RSP {
		p.age++
	}
	p.stale = p.stale || p.inFrame()
	return p, survives
}

func (p Path) inFrame() bool { return p.Reg == RSP || p.Reg == RBP && p.Offsets[0] < 0 }

// Behind returns the path to the same value once the content of p.Reg has been stored at offset(reg).
func (p Path) Behind(reg Reg, offset int64) (Path, bool) {
	behind := p
	behind.Reg, behind.Depth, behind.age = reg, p.Depth+1, 0
	behind.Offsets[0] = int32(offset)
	copy(behind.Offsets[1:], p.Offsets[:])
	return behind, p.Depth < maxDepth
}

// Split undoes Behind: it returns the offset of the path's first load, and what is left after that.
func (p Path) Split() (offset int32, rest Path) { return p.Offsets[0], p.loaded() }

func (p Path) loaded() Path {
	rest := p
	rest.Reg, rest.Depth, rest.age, rest.Offsets = 0, p.Depth-1, 0, [maxDepth]int32{p.Offsets[1]}
	return rest
}

// Effect is a set of the things that an instruction may do with a followed value.
type Effect uint16

// The effects.
const (
	ReadsThrough Effect = 1 << iota
	WritesThrough
	// UsesOffset goes with any other effect on a displaced value, and with a jump to one.
	UsesOffset
	// Subtracts takes the distance to or from another value.
	Subtracts
	Compares
	// Orders is a comparison for less or greater. Follow never gives it: see TestsOrder.
	Orders
	// OnTheRight goes with a subtraction or comparison whose second operand is the value.
	OnTheRight
	// MaybeStale goes with any other effect if the value may have been overwritten on its way.
	MaybeStale
	// StoresGlobally puts the value at the instruction's fixed address.
	StoresGlobally
	// Escapes puts it in some other object, where it is lost from sight.
	Escapes
)

// operand is a general register, the memory operand, the immediate or, as NoReg, nothing.
type operand = Reg

const inMemory operand = 0xff

// follower is the state of one call of Follow.
type follower struct {
	// Inst is the legacy form of an APX instruction, and destination its extra register or NoReg.
	*Inst
	destination Reg
	written     RegSet
	code        []byte
	path        Path
	memory      Memory
	out         []Path
	effect      Effect
	// stored is what StoresGlobally has stored.
	stored Path
}

// Follow appends to out where the value at p may be after the instruction. Calls, jumps and returns are
// left to the caller. It follows the moves and sums that compilers use for pointers, and loses the value in all else.
func (i *Inst) Follow(code []byte, p Path, out []Path) (after []Path, effect Effect, stored Path) {
	legacy, destination := i.demoted()
	f := follower{Inst: &legacy, destination: destination, written: i.Writes(code), code: code, path: p, out: out}
	f.memory, _ = i.Memory(code)
	if p.Reg == Displacement {
		f.memory = Memory{Base: Displacement, Index: min(f.memory.Base, f.memory.Index), Scale: 1}
	}
	if f.followsOn() {
		f.out = append(f.out, f.path)
	}
	if f.effect != 0 && p.Displaced {
		f.effect |= UsesOffset
	}
	if f.effect != 0 && p.stale {
		f.effect |= MaybeStale
	}
	return f.out, f.effect, f.stored
}

// followsOn does the work of Follow, and reports whether the value is also still at its old path.
func (f *follower) followsOn() bool {
	p := f.path
	if p.Depth == 0 && p.Reg < firstVector && !p.FromGOT {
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
		f.copy(f.destination.or(to), from)
		f.copy(f.destination.or(to), to)
	case kindAddress:
		if m := f.memory; !m.RIP && (m.Base == p.Reg || m.Index == p.Reg && m.Scale == 1) {
			f.advance(f.reg(), p, m.Disp, m.Base != NoReg && m.Index != NoReg)
		}
	case kindAdd, kindSub:
		f.followSum(to, from)
	case kindAnd, kindOr:
		// Rounding to a page, or masking against speculation, leaves a pointer.
		if to == p.Reg && p.Depth == 0 && (from != Immediate || f.Imm(f.code) < 0) {
			f.advance(to, p, 0, from == Immediate)
		}
	case kindCompare:
		if !f.isSmallConstant(from) {
			f.note(Compares, to, from)
		}
	case kindNegate:
		f.note(Subtracts, to, NoReg)
	case kindTest:
		// Only a pointer to a C++ member has its low bit tested, and it is read through only if it is no function's address.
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
			f.put(to, p.loaded())
		} else if p.Reg == RSP {
			f.advance(RSP, p, 8, false)
		}
	case kindIndirectCall, kindIndirectJump:
		if p.Displaced && f.mod() == 3 && f.rm() == p.Reg && p.Depth == 0 {
			f.effect |= UsesOffset
		}
		return p.Reg < NoReg
	case kindCall:
		return p.Reg < NoReg
	}
	return kept || p.Reg >= firstVector
}

// noteAccess records a read or write through the value. What stands before a function's entry is none of its code.
func (f *follower) noteAccess() {
	reg, m := f.path.Reg, f.memory
	through := (m.Base == reg || m.Index == reg && m.Scale == 1) && (m.Disp >= 0 || f.path.Displaced)
	if f.operation().kind == kindString && f.mod() == 3 {
		// All string instructions move the pointer that they use.
		through = (reg == RSI || reg == RDI) && f.written.Has(reg)
	}
	if access := f.Access(); through && access == Write && (reg != RSI || f.mod() != 3) {
		f.effect |= WritesThrough
	} else if through && access != NoAccess {
		f.effect |= ReadsThrough
	}
}

// operands returns those of the integer instructions that are wide enough for an address.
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
		return RAX, Immediate
	case op == 0x81, op == 0x83, op == 0xc7:
		return rm, Immediate
	case op&^7 == 0xb8:
		return inOpcode, Immediate
	case op&^7 == 0x50:
		return NoReg, inOpcode
	case op&^7 == 0x58:
		return inOpcode, NoReg
	case op == 0x68:
		return NoReg, Immediate
	case op == 0xff && i.digit() == 6:
		return NoReg, rm
	case op == 0xff, op == 0xf7:
		return rm, NoReg
	}
	return NoReg, NoReg
}

// valueOf returns the path from an operand's content to the followed value, if there is one.
func (f *follower) valueOf(o operand) (Path, bool) {
	if o == inMemory && f.offsetInMemory() == 0 {
		return f.path.loaded(), true
	}
	return f.path, o == f.path.Reg
}

// offsetInMemory returns how far into the memory operand the path's first word lies, or a negative number.
// An index is taken for 0: what is done with an array's first element is done with all.
func (f *follower) offsetInMemory() int64 {
	if p, m := f.path, f.memory; p.Depth > 0 && (m.Base == p.Reg || m.Index == p.Reg && m.Scale == 1) {
		return int64(p.Offsets[0]) - m.Disp
	}
	return -1
}

// overwritesWord reports whether the instruction may change the word that the path first loads.
func (f *follower) overwritesWord() bool {
	size := int64(8)
	if f.opcodeMap != mapOneByte {
		size = 16 << (f.vex >> 4 & 3)
	}
	offset := f.offsetInMemory()
	return 0 <= offset && offset < size && f.memory.Index == NoReg && f.Access() == Write
}

func (f *follower) copy(to, from operand) {
	if value, ok := f.valueOf(from); ok {
		f.put(to, value)
	}
}

// put gives an operand the content from which value leads to the followed value.
func (f *follower) put(to operand, value Path) {
	if to == inMemory {
		f.store(value, 0)
	} else if to != NoReg {
		if value.Reg != to {
			value.Reg, value.age = to, 0
		}
		f.out = append(f.out, value)
	}
}

// store follows a value into the stack frame or a global. Any other object is used by so much code, along so
// many paths that never run, that a function's address in it would seem to be used in every way.
func (f *follower) store(value Path, offset int64) {
	switch m := f.memory; {
	case m.Segment:
	case m.Base == RSP || m.Base == RBP && m.Disp < 0:
		f.add(value.Behind(m.Base, m.Disp+offset))
	case m.Index == NoReg && (m.Base == NoReg || m.Base == Displacement) && value.Depth == 0:
		if stored, ok := value.Behind(Displacement, offset); ok {
			f.effect, f.stored = f.effect|StoresGlobally, stored
		}
	case value.Depth == 0:
		f.effect |= Escapes
	}
}

func (f *follower) add(p Path, ok bool) {
	if ok {
		f.out = append(f.out, p)
	}
}

func (f *follower) note(effect Effect, a, b operand) {
	if value, ok := f.valueOf(a); ok && value.Depth == 0 {
		f.effect |= effect
	} else if value, ok := f.valueOf(b); ok && value.Depth == 0 {
		f.effect |= effect | OnTheRight
	}
}

// isSmallConstant matches an offset, or a sentinel such as NULL or -1. Nothing is loaded at so low an address.
func (f *follower) isSmallConstant(o operand) bool { return o == Immediate && f.Imm(f.code) < 1<<16 }

func (f *follower) followSum(to, from operand) {
	subtracts, constant := f.operation().kind == kindSub, int64(0)
	isConstant := from == NoReg || f.isSmallConstant(from)
	if subtracts && !isConstant {
		f.note(Subtracts, to, from)
		return
	}
	if isConstant {
		if constant = f.Imm(f.code); from == NoReg {
			constant = 1
		}
	}
	if subtracts {
		constant = -constant
	}
	for _, o := range [...]operand{to, from} {
		if value, ok := f.valueOf(o); ok && to != NoReg {
			f.advance(f.destination.or(to), value, constant, !isConstant)
		}
	}
}

// advance gives an operand the content of value with a constant, and perhaps a variable, added.
func (f *follower) advance(to operand, value Path, constant int64, variable bool) {
	// Further than this from a field, a pointer is one to another object.
	const largestOffset = 48
	if value.Depth == 0 {
		value.Displaced = value.Displaced || constant != 0 || variable && !value.FromGOT
		value.FromGOT = value.FromGOT && !variable
	} else {
		offset := int64(value.Offsets[0]) - constant
		if value.Offsets[0] = int32(offset); to != RSP && (offset < 0 || offset > largestOffset) {
			return
		}
		if to != RSP && f.path.inFrame() {
			f.path.age, value.stale = maxAge, true
		}
	}
	f.put(to, value)
}

// followVector follows the SSE moves with which compilers copy two pointers at once.
// It reports whether the value is still in a vector register.
func (f *follower) followVector() bool {
	p, prefix := f.path, f.mandatoryPrefix()
	reg, rm := firstVector+f.reg(), firstVector+f.rm()
	isVector := p.Reg >= firstVector
	if f.opcodeMap != map0F {
		return isVector && p.Reg != reg
	}
	// half is where the value lies in the register or memory that ModRM's rm field names.
	half := f.offsetInMemory()
	if f.mod() == 3 && p.Reg == rm {
		half = int64(p.Offsets[0])
	}
	whole := (f.opcode == 0x6f || f.opcode == 0x7f) && prefix != bare || (f.opcode&^1 == 0x10 || f.opcode&^1 == 0x28) && prefix == bare
	switch op := f.opcode; {
	case whole && (op == 0x7f || op == 0x11 || op == 0x29):
		if p.Reg == reg && f.mod() != 3 {
			f.store(p.loaded(), int64(p.Offsets[0]))
		}
		return isVector
	case whole && (half == 0 || half == 8), op == 0x7e && prefix == withF3 && half == 0: // movq
		f.add(p.loaded().Behind(reg, half))
	case op == 0x6e && f.mod() == 3 && p.Reg == f.rm(): // movq from a general register
		f.add(p.Behind(reg, 0))
	case op == 0x7e && prefix == with66: // movq to one
		if p.Reg == reg && p.Offsets[0] == 0 && f.mod() == 3 {
			f.put(f.rm(), p.loaded())
		}
		return isVector
	case op == 0x6c, op == 0x16 && prefix == bare: // punpcklqdq, movhps and movlhps fill the upper half
		if half == 0 {
			f.add(p.loaded().Behind(reg, 8))
		}
		return isVector && (p.Reg != reg || p.Offsets[0] == 0)
	}
	return isVector && (p.Reg != reg || f.Flow != Next)
}

// PassedSlots appends the paths to a stack slot from the arguments of a call. before is the code up to the call.
// Compilers may take a structure's address before they fill it in, when following has not yet reached the slot.
func PassedSlots(before []byte, slot Path, out []Path) []Path {
	const window = 64
	var inst Inst
	for at := max(len(before)-window, 0); slot.inFrame() && at+3 <= len(before); at++ {
		if code := before[at:]; code[0]&^5 != 0x48 || code[1] != LeaOpcode && code[1] != 0x89 || !Decode(code, &inst) {
			continue
		}
		first := len(out)
		out, _, _ = inst.Follow(before[at:], slot, out)
		kept := spared(before[at+int(inst.Len):])
		out = out[:first+len(slices.DeleteFunc(out[first:], func(p Path) bool {
			return !p.IsArgument() || p.Depth != slot.Depth || !kept.Has(p.Reg) || !kept.Has(slot.Reg)
		}))]
	}
	return out
}

// spared returns the registers that keep their values, if code is whole instructions with no branch.
func spared(code []byte) RegSet {
	var inst Inst
	kept := allRegs
	for ; len(code) > 0; code = code[inst.Len:] {
		if !Decode(code, &inst) || inst.Flow != Next {
			return 0
		}
		kept &^= inst.Writes(code)
	}
	return kept
}

// TestsOrder reports whether the flags of the comparison before code are used to tell less from greater.
func TestsOrder(code []byte) bool {
	var inst Inst
	for n := 0; n < lookBack && Decode(code, &inst); n, code = n+1, code[inst.Len:] {
		reads, kills := inst.Flags(code)
		if reads&(CF|SF) != 0 && inst.operation().kind != kindOther {
			return true
		}
		if kills&CF != 0 || inst.Flow != Next && inst.Flow != CondJump {
			break
		}
	}
	return false
}

// Constant returns the number that the instruction passes as an argument, adds or compares with: what may be a length.
func (i *Inst) Constant(code []byte) (int64, bool) {
	legacy, _ := i.demoted()
	if i = &legacy; i.opcodeMap != mapOneByte {
		return 0, false
	}
	to, from := i.operands()
	switch kind := i.operation().kind; {
	case kind == kindAddress && !i.RIPRelative():
		m, _ := i.Memory(code)
		return m.Disp, m.Base != RSP && m.Base != RBP
	case kind == kindMove:
		return i.Imm(code), from == Immediate && Path{Reg: to}.IsArgument()
	default:
		return i.Imm(code), from == Immediate && (kind == kindCompare || kind == kindAdd && to != RSP)
	}
}

// MayFault reports whether the instruction may raise a signal, other than by running out of stack.
func (i *Inst) MayFault(code []byte) bool {
	if m, _ := i.Memory(code); i.Access() != NoAccess {
		return !m.RIP && m.Base != RSP
	}
	kind := i.operation().kind
	return kind == kindDivide || i.Flow == Trap || i.Writes(code) == allRegs || i.is(mapOneByte, TrapByte) || i.is(map0F, 0x05) || i.is(map0F, 0xa2)
}
