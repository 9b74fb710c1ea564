package amd64

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/arch"
)

// A thread's wait is a word in a private table. Its stack picks the word, since nothing else tells threads apart in
// every program: the thread pointer may not be set up, and the program may own either segment register. In Go code, the
// goroutine does. Threads that pick the same word only take their turns together. runtime.asm has the same constants.
const (
	waitMask    = 1<<20 - 64 // a word to a cache line
	stackShift  = 8          // a line to 16 KiB of stack
	goShift     = 2          // a line to 256 bytes of goroutines' records
	waitStep    = "\x00\x00\x08\x00"
	gateStep    = "\x00\x00\x01\x00"
	loadStack   = "\x8d\x84\x24\x88\x00\x00\x00" // lea 136(%rsp), %eax
	goSaveRAX   = "\x66\x4c\x0f\x6e\xf8"         // movq %rax, %xmm15
	goReloadRAX = "\x66\x4c\x0f\x7e\xf8\x45\x0f\x57\xff"
)

// AppendGate appends a part of a gate, and returns the condition of its jump. All parts change the flags. free is a register that it may change, or NoReg.
func (s ProbeStyle) AppendGate(code []byte, links []arch.Link, part arch.GatePart, free Reg) ([]byte, []arch.Link, Cond) {
	const notEqual, above, sign, lessOrEqual Cond = 5, 7, 8, 14
	p, cond := probe{code, links, len(code)}, notEqual
	switch part {
	case arch.GateTest:
		p.addLinkedImmediate("\x80\x3d", arch.LinkMode, "\x00") // cmpb
	case arch.GateCount:
		p.addLinkedImmediate("\x81\x05", arch.LinkCounter, gateStep) // addl
		cond = sign
	case arch.GateWait:
		p.wait(s, free)
		cond = lessOrEqual
	case arch.GateTurn:
		cond = above
	case arch.GateAsk:
		p.add("\x39\xe4") // cmp %esp, %esp
	case arch.GateTick:
		if s == GoProbes {
			p.addLinked(goSaveRAX+"\x48\x8d\x05", arch.LinkCounter) // lea rel32(%rip), %rax
			p.addLinked(probeCall, arch.LinkGoTicker)
		} else {
			p.addLinked(probeSkipRedZone+probeLoadWord, arch.LinkCounter)
			p.addLinked(probeCall, arch.LinkTicker) // which undoes the above as it returns
		}
	}
	return p.code, p.links, cond
}

// wait subtracts a step from the thread's word.
func (p *probe) wait(s ProbeStyle, r Reg) {
	restore, shift := "", byte(stackShift)
	switch {
	case s == GoProbes:
		if r == NoReg {
			p.add(goSaveRAX)
			r, restore = RAX, goReloadRAX
		}
		p.code, shift = append(p.code, byte(0x40|rexR|r>>3), 0x89, byte(0xc0|R14&7<<3|r&7)), goShift // mov %r14d, r
	case r == NoReg:
		p.add(probeSkipRedZone + pushRAX + loadStack)
		r, restore = RAX, popRAX+probeUnskipRedZone
	default:
		p.addOn(r, 0x89, 0xc0|byte(RSP)<<3) // mov %esp, r
	}
	p.addOn(r, 0xc1, 0xe8) // shr
	p.code = append(p.code, shift)
	p.addOn(r, 0x81, 0xe0) // and
	p.code = binary.LittleEndian.AppendUint32(p.code, waitMask)
	p.addLinked(string([]byte{byte(0x40 | rexW | r>>3*rexR), 0x03, byte(r&7<<3 | 5)}), arch.LinkWaits) // add rel32(%rip), r
	p.addOn(r, 0x81, 0x28)                                                                             // subl $step, (r)
	p.add(waitStep + restore)
}

// addOn adds a 32-bit operation with r in the low bits of its ModRM.
func (p *probe) addOn(r Reg, opcode, modrm byte) {
	if r >= R8 {
		p.code = append(p.code, 0x40|rexB)
	}
	p.code = append(p.code, opcode, modrm|byte(r&7))
}

// FreeRegister returns a register that the instructions from first up to end overwrite before they use it, or NoReg.
// It looks only at the commonest instructions, and assumes nothing about calls. No register that a callee must save
// qualifies, since an exception may carry it to a landing pad.
func (l *Listing) FreeRegister(first, end int) Reg {
	candidates := regSet(RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11)
	for i := first; i < min(end, first+lookBack); i++ {
		uses, overwritten, known := l.Insts[i].plainRegisters(l.Code(i))
		if !known {
			break
		}
		if candidates &^= uses; candidates.Has(overwritten) {
			return overwritten
		}
	}
	return NoReg
}

// plainRegisters returns the registers that an instruction may read, and one whose whole value it replaces, or NoReg.
// It knows only some that have no implied operand but the stack.
func (i *Inst) plainRegisters(code []byte) (uses RegSet, overwritten Reg, known bool) {
	if i.IsNop() || i.IsEndBranch() {
		return 0, NoReg, true
	}
	// Without a REX prefix, a byte operand's numbers from 4 to 7 mean parts of the first four registers.
	named := func(r Reg) RegSet {
		if i.rex == 0 {
			return regSet(r, r&3)
		}
		return regSet(r)
	}
	op, isShort := i.opcode, i.opcodeMap == mapOneByte
	if i.narrow() || i.rex&(rexB4|rexX4|rexR4) != 0 || !isShort && i.opcodeMap != map0F {
		return 0, NoReg, false
	}
	if isShort && op&0xf8 == 0x50 { // push
		return regSet(i.base(op)), NoReg, true
	}
	if isShort && op&0xf8 == 0xb8 { // mov $constant
		return 0, i.base(op), true
	}
	loads := isShort && (op == 0x8b || op == LeaOpcode || op == 0x63) || !isShort && op&0xf6 == 0xb6
	hasDigit := isShort && (op == 0x80 || op == 0x81 || op == 0x83 || op == 0xc1 || op&0xfe == 0xc6 && i.digit() == 0)
	combines := isShort && (op < 0x40 && op&4 == 0 || op == 0x84 || op == 0x85 || op == 0x88 || op == 0x89) || !isShort && op == 0xaf
	if !loads && !hasDigit && !combines {
		return 0, NoReg, false
	}
	uses = named(i.rm())
	if i.mod() != 3 {
		m, isPlain := i.Memory(code)
		if !isPlain {
			return 0, NoReg, false
		}
		uses = regSet(m.Base, m.Index)
	}
	switch {
	case loads:
		return uses, i.reg(), true
	case hasDigit:
		return uses, NoReg, true
	case isShort && op == 0x89 && i.mod() == 3:
		return regSet(i.reg()), i.rm(), true
	case isShort && op == 0x31 && i.mod() == 3 && i.reg() == i.rm():
		return 0, i.rm(), true
	}
	return uses | named(i.reg()), NoReg, true
}
