package verify

import (
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// watchLandmark follows an address that the input's instruction at site puts in a register.
func (w amd64Worker) watchLandmark(site vaddr.In, field uint8, addr vaddr.In, inst *amd64.Inst) {
	if !w.landmarks.Has(addr) || w.biased.Has(vaddr.Add(site, uint32(field))) {
		return
	}
	code := w.in.At(site)
	opcode, _, _ := registerForm(code)
	if isOrderTest(code, inst) && !inst.RIPRelative() {
		w.inspections = append(w.inspections, inspection{site, addr, ordered})
	}
	if opcode != leaOpcode && opcode != 0xc7 && opcode&^7 != 0xb8 || inst.Access() != amd64.NoAccess {
		return
	}
	if how := w.followBriefly(vaddr.Add(site, uint32(inst.Len)), inst.Writes(code), true); how != 0 {
		w.inspections = append(w.inspections, inspection{site, addr, how})
	}
}

const leaOpcode = 0x8d

// registerForm returns the opcode of an instruction in the one-byte map, or 0, and the two registers that its ModRM byte would name.
func registerForm(code []byte) (opcode byte, reg, rm amd64.Reg) {
	e := readEncoding(code)
	rm = amd64.NoReg
	if e.opcodeMap != legacy1 || e.prefix != "--" {
		return 0, rm, rm
	}
	if e.modrm>>6 == 3 {
		rm = amd64.Reg(e.modrm&7 | e.highB)
	}
	return e.opcode, amd64.Reg(e.modrm>>3&7 | e.highR), rm
}

// followBriefly follows a value straight on from addr, in registers and one slot of the frame, and into the first call.
func (w amd64Worker) followBriefly(addr vaddr.In, holders amd64.RegSet, mayCall bool) (how inspectionKind) {
	const instructions = 10
	const arguments = 1<<amd64.RDI | 1<<amd64.RSI | 1<<amd64.RDX | 1<<amd64.RCX | 1<<amd64.R8 | 1<<amd64.R9
	var inst amd64.Inst
	var slot amd64.Memory
	// The large code model loads a callee's address with movabs. inCallee is the register that has got the last one.
	var callee vaddr.In
	var inCallee amd64.RegSet
	for n := 0; n < instructions && (holders != 0 || slot.Disp != 0) && amd64.Decode(w.in.At(addr), &inst); n++ {
		code := w.in.At(addr)
		m, hasMemory := inst.Memory(code)
		opcode, reg, rm := registerForm(code)
		inSlot := slot.Disp != 0 && m == slot
		isOperand := holders.Has(rm) || inSlot || holders.Has(reg) && opcode < 0x40
		switch {
		case hasMemory && holders.Has(m.Base) && m.Disp >= 0 && inst.Access() != amd64.NoAccess:
			how |= accessed
		case isOperand && isOrderTest(code, &inst) && (inst.ImmSize == 0 || inst.Imm(code) >= 1<<16):
			how |= ordered
		case opcode == 0x29 && holders.Has(rm):
			how |= subtracted | ending
		case isOperand && opcode&^2 == 0x29:
			how |= subtracted
		}
		stored, loaded := opcode == 0x89 && holders.Has(reg), opcode == 0x8b && inSlot
		holders, inCallee = holders&^inst.Writes(code), inCallee&^inst.Writes(code)
		if target, ok := w.in.Base.In(uint64(inst.Imm(code))); inst.ImmSize == 8 && ok && w.landmarks.Has(target) {
			callee, inCallee = target, inst.Writes(code)
		}
		switch {
		case stored && rm != amd64.NoReg:
			holders |= 1 << rm
		case stored && m.Base == amd64.RBP && m.Index == amd64.NoReg && m.Disp < 0:
			slot = m
		case loaded:
			holders |= 1 << reg
		case inst.Access() == amd64.Write || inst.Writes(code).Has(amd64.RBP):
			slot = amd64.Memory{}
		}
		addr = vaddr.Add(addr, uint32(inst.Len))
		switch {
		case inst.Flow == amd64.Jump:
			addr = vaddr.Add(addr, uint32(inst.Imm(code)))
		case inst.Flow == amd64.Call && mayCall:
			return how | w.followBriefly(vaddr.Add(addr, uint32(inst.Imm(code))), holders&arguments, false)
		case (inst.Flow == amd64.IndirectCall || inst.Flow == amd64.IndirectJump) && mayCall && inCallee.Has(rm):
			return how | w.followBriefly(callee, holders&arguments, false)
		case inst.Flow != amd64.Next && inst.Flow != amd64.CondJump, opcode == 0xa8, opcode == 0xf6: // a pointer to a member has its low bit tested
			return how
		}
	}
	return how
}

// isOrderTest matches a cmp whose result is used for less or greater.
func isOrderTest(code []byte, inst *amd64.Inst) bool {
	opcode, digit, _ := registerForm(code)
	return (opcode&^2 == 0x39 || opcode == 0x3d || opcode == 0x81 && digit&7 == 7) && testsOrder(code[inst.Len:])
}

// testsOrder reports whether code starts with a jump, set or move on "below" or "above".
func testsOrder(code []byte) bool {
	e := readEncoding(code)
	group := e.opcode >> 4
	return e.opcode&0xa == 2 && (e.opcodeMap == legacy1 && group == 7 || e.opcodeMap == legacy0F && (group == 4 || group == 8 || group == 9))
}
