package amd64

// This file matches single instructions: mostly the few that compilers use to compute pointers and the targets of indirect jumps.

// move returns the registers of a 64-bit register-to-register move.
func (i *Inst) move() (to, from Reg, ok bool) {
	to, from, ok = i.registerPair(0x89)
	return to, from, ok && i.wide()
}

// sum returns the registers of a 64-bit add, or of a lea that only adds two.
func (i *Inst) sum(code []byte) (to, a, b Reg, ok bool) {
	legacy, destination := i.demoted()
	if a, b, ok := legacy.registerPair(0x01); ok {
		return destination.Or(a), a, b, i.wide()
	}
	if !i.isLea() || !i.wide() {
		return 0, 0, 0, false
	}
	m, _ := i.Memory(code)
	return i.reg(), m.Base, m.Index, m.Base != NoReg && m.Index != NoReg && m.Scale == 1 && m.Disp == 0
}

// registerPair matches an operation on two registers. Each has two encodings: the opcode store, and store+2 with the operands swapped.
func (i *Inst) registerPair(store uint8) (to, from Reg, ok bool) {
	if i.mod() == 3 && i.is(mapOneByte, store) {
		return i.rm(), i.reg(), true
	}
	return i.reg(), i.rm(), i.mod() == 3 && i.is(mapOneByte, store+2)
}

func (i *Inst) isLea() bool { return i.is(mapOneByte, LeaOpcode) }

func (i *Inst) isLoad64() bool { return i.is(mapOneByte, 0x8b) && i.mod() != 3 && i.wide() }

func (i *Inst) isStore64() bool { return i.is(mapOneByte, 0x89) && i.mod() != 3 && i.wide() }

func (i *Inst) isLoad32() bool {
	return i.mod() != 3 && (i.is(mapOneByte, 0x63) || i.is(mapOneByte, 0x8b) && !i.wide() && !i.narrow())
}

// signExtension returns the registers of cltq, or of a movslq between registers.
func (i *Inst) signExtension() (to, from Reg, ok bool) {
	if i.is(mapOneByte, 0x98) {
		return RAX, RAX, i.wide()
	}
	return i.reg(), i.rm(), i.is(mapOneByte, 0x63) && i.mod() == 3
}

// isArithmetic reports whether the instruction is an add, a sub, or a lea that adds to a register.
func (i *Inst) isArithmetic() bool {
	if i.opcodeMap != mapOneByte {
		return false
	}
	switch i.opcode {
	case 0x01, 0x03, 0x05, 0x29, 0x2b, 0x2d:
		return true
	case 0x81, 0x83:
		return i.digit() == 0 || i.digit() == 5
	}
	return i.isLea() && !i.RIPRelative()
}

// comparedLimit matches a compare with an immediate that is not negative, and returns the immediate.
func (i *Inst) comparedLimit(code []byte) (uint32, bool) {
	if i.comparesByte() {
		return uint32(uint8(i.Imm(code))), true
	}
	return uint32(i.Imm(code)), i.ComparesConstant() && i.Imm(code) >= 0
}

// ComparesConstant reports whether the instruction compares something with its immediate.
func (i *Inst) ComparesConstant() bool {
	return i.comparesByte() || i.is(mapOneByte, 0x3d) || (i.is(mapOneByte, 0x81) || i.is(mapOneByte, 0x83)) && i.digit() == 7
}

func (i *Inst) comparesByte() bool {
	return i.is(mapOneByte, 0x3c) || i.is(mapOneByte, 0x80) && i.digit() == 7
}

// zeroExtends reports whether the instruction leaves a number below 2^32 in its destination.
func (i *Inst) zeroExtends() bool {
	if i.is(map0F, 0xb6) || i.is(map0F, 0xb7) {
		return !i.narrow()
	}
	legacy, _ := i.demoted()
	return !i.wide() && !i.narrow() && (i.is(mapOneByte, 0x89) || i.is(mapOneByte, 0x8b) || legacy.isArithmetic() || legacy.is(mapOneByte, 0x83))
}

// isMoveImmediate64 matches movabs.
func (i *Inst) isMoveImmediate64() bool { return i.ImmSize == 8 }

// indexesWords matches table(,index,8), an element of an array of pointers at a fixed address.
func (m Memory) indexesWords() bool {
	return m.Base == NoReg && m.Index != NoReg && m.Scale == 8 && !m.Segment && m.Disp > 0
}

// loadedConstant returns the register of a mov of an immediate that fills it.
func (i *Inst) loadedConstant(code []byte) (Reg, bool) {
	if i.opcodeMap != mapOneByte || i.narrow() || i.opcode&^7 != 0xb8 && (i.opcode != 0xc7 || i.mod() != 3 || i.digit() != 0) {
		return NoReg, false
	}
	return i.Writes(code).First(), true
}

// pushed matches a push of a register.
func (i *Inst) pushed() (Reg, bool) {
	return i.base(i.opcode), i.opcodeMap == mapOneByte && i.opcode&^7 == 0x50
}

// popped matches a pop into a register.
func (i *Inst) popped() (Reg, bool) {
	return i.base(i.opcode), i.opcodeMap == mapOneByte && i.opcode&^7 == 0x58
}

// readsVector matches movq and pextrq, which take a whole word out of a vector register.
func (i *Inst) readsVector() bool {
	return i.wide() && i.mod() == 3 && (i.opcode == 0x7e && (i.opcodeMap == map0F || i.opcodeMap == mapVEX0F || i.opcodeMap == mapEVEX0F) ||
		i.opcode == 0x16 && (i.opcodeMap == map0F3A || i.opcodeMap == mapVEX0F3A || i.opcodeMap == mapEVEX0F3A))
}

// calculatesWith returns the registers, outside its memory operand, whose value an arithmetic
// instruction or a comparison works on. ok is false for other instructions.
func (i *Inst) calculatesWith(code []byte) (registers RegSet, ok bool) {
	op := i.operation()
	switch op.kind {
	case kindAdd, kindOr, kindAddCarry, kindSubBorrow, kindAnd, kindSub, kindXor, kindCompare,
		kindMultiply, kindDivide, kindNot, kindNegate, kindShiftLeft, kindShiftRight, kindRotate:
	default:
		return 0, false
	}
	switch oneByte := i.opcodeMap == mapOneByte; {
	case i.ImmSize > 0 && (op.kind == kindOr && i.Imm(code) == -1 || (op.kind == kindAnd || op.kind == kindCompare) && i.Imm(code) == 0):
		return 0, op.kind != kindCompare // short ways to load a constant, and a test for null
	case oneByte && i.opcode < 0x40 && i.opcode&7 >= 4:
		return only(RAX), true
	case i.opcode < 0x40 || i.is(map0F, 0xaf):
		// With one register twice, as in xor, the result does not depend on it.
		if i.mod() == 3 && i.reg() == i.rm() && op.kind != kindAdd {
			return 0, true
		}
		registers = only(i.reg())
	}
	if i.mod() == 3 {
		registers |= only(i.rm())
	}
	return registers, true
}

// calleeSaved holds the registers that the psABI has a callee preserve, other than RSP.
const calleeSaved RegSet = 1<<RBX | 1<<RBP | 1<<R12 | 1<<R13 | 1<<R14 | 1<<R15

// only returns the set of one register, which is empty for NoReg.
func only(r Reg) RegSet {
	if r == NoReg {
		return 0
	}
	return 1 << r
}

// MayFault reports whether the instruction may raise a signal, other than by running out of stack.
func (i *Inst) MayFault(code []byte) bool {
	if m, _ := i.Memory(code); i.Access() != NoAccess {
		return !m.RIP && m.Base != RSP
	}
	kind := i.operation().kind
	return kind == kindDivide || i.Flow == Trap || i.Writes(code) == allRegs || i.is(mapOneByte, TrapByte) || i.is(map0F, 0x05) || i.is(map0F, 0xa2)
}
