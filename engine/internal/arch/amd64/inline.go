package amd64

import "bytes"

// IsPlainReturn reports whether i pops its return address and nothing more.
func (i *Inst) IsPlainReturn() bool { return i.Flow == Return && i.opcode == 0xc3 }

// NeedsNoFrame reports whether i can be inlined: it does the same in the caller, where no return address
// has been pushed, and it changes no register that the caller's unwind information may describe.
// It errs towards false.
func (i *Inst) NeedsNoFrame(code []byte) bool {
	const preserved = 1<<RSP | 1<<RBP | 1<<RBX | 1<<R12 | 1<<R13 | 1<<R14 | 1<<R15
	switch {
	case i.Flow != Next && i.Flow != IndirectJump, i.isAbsoluteJump(), i.Writes(code)&preserved != 0:
		return false
	case i.isForSystem(): // the kernel, or a handler that emulates it, sees the stack pointer
		return false
	case i.is(map0F, 0x01), i.is(map0F, 0x1e), i.is(map0F, 0xae) && i.has(prefixF3): // the shadow stack
		return false
	}
	return !i.mayNameRSP(code)
}

// isForSystem matches the instructions that enter the kernel, need privileges, load segments or abort transactions.
func (i *Inst) isForSystem() bool {
	switch op := i.opcode; i.opcodeMap {
	case mapOneByte:
		return op&0xfc == 0x6c || op&0xf4 == 0xe4 || op&0xfe == 0xfa || op == 0x8e || op == TrapByte || op == 0xc6 && i.digit() != 0
	case map0F:
		random := i.mod() == 3 && i.operation().traits&toRM != 0
		return op <= 0x09 || op&0xfc == 0x20 || op == 0x30 || op == 0x32 || op == 0xb2 || op&0xfe == 0xb4 ||
			op&0xfe == 0x78 && (i.mandatoryPrefix() == bare || i.has(prefixF3)) || op == 0xc7 && i.digit() != 1 && !random
	case map0F38:
		return 0x80 <= op && op <= 0x82
	}
	return false
}

// mayNameRSP reports whether an operand may be RSP. It also says so for XMM4, which has the same number.
func (i *Inst) mayNameRSP(code []byte) bool {
	switch {
	case i.reg() == RSP && !i.hasDigit(), i.vexReg() == RSP:
		return true
	case i.mod() == 3:
		return i.rm() == RSP
	}
	return i.modrm&7 == 4 && i.base(code[i.DispOff-1]) == RSP
}

// hasDigit reports whether ModRM's reg field extends the opcode, and so is no register. It knows only the common cases.
func (i *Inst) hasDigit() bool {
	return i.is(map0F, 0xba) || (i.opcodeMap == mapOneByte || i.opcodeMap.isMap4()) && bytes.IndexByte([]byte("\x80\x81\x83\xc0\xc1\xd0\xd1\xd2\xd3\xf6\xf7\xff"), i.opcode) >= 0
}
