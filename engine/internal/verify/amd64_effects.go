package verify

import "github.com/postlink/postlink/engine/internal/arch/amd64"

// action is what an instruction does with a 64-bit value, as far as it matters to an indirect jump.
type action uint8

const (
	other action = iota
	copies
	mayCopy
	pushes
	pops
	// takesAddress is a RIP-relative lea, and takesNumber a mov of an immediate.
	takesAddress
	takesNumber
	// loadsEntry is a movslq from memory.
	loadsEntry
	// adds includes sub and lea, and mixes is or.
	adds
	mixes
	compares
	calls
	jumps
)

// move is an instruction's action and its operands. NoReg stands for the memory operand, or for none.
type move struct {
	action   action
	to, from amd64.Reg
	writes   places
	memory   amd64.Memory
	imm      int64
}

func readMove(inst *amd64.Inst, code []byte) move {
	m := move{to: amd64.NoReg, from: amd64.NoReg, writes: places(inst.Writes(code)), imm: inst.Imm(code)}
	m.memory, _ = inst.Memory(code)
	e := readEncoding(code)
	reg, rm := amd64.Reg(e.modrm>>3&7|e.highR), amd64.NoReg
	if e.modrm>>6 == 3 {
		rm = amd64.Reg(e.modrm&7 | e.highB)
	}
	switch op := e.opcode; {
	case inst.Flow == amd64.Call || inst.Flow == amd64.IndirectCall:
		m.action = calls
	case inst.Flow == amd64.IndirectJump && op == 0xff:
		m.action, m.from = jumps, rm
	case e.opcodeMap == legacy0F && op>>4 == 4:
		m.action, m.to, m.from = mayCopy, reg, rm
	case e.opcodeMap == evex4 && op>>4 == 4 && e.newDestination && e.prefix != "f2":
		m.action, m.to, m.from = mayCopy, reg, rm
	// APX promotes arithmetic under its old opcodes. W is the top bit of the prefix's third byte.
	case e.opcodeMap == evex4 && (op < 0x40 && op&4 == 0 || op == 0x81 || op == 0x83) && code[e.modrmAt-3]&0x80 != 0:
		m.readWide(op, e.modrm>>3&7, reg, rm)
	case e.opcodeMap != legacy1:
	case op&^7 == 0x50:
		m.action, m.from = pushes, amd64.Reg(op&7|e.highB)
	case op&^7 == 0x58:
		m.action, m.to = pops, amd64.Reg(op&7|e.highB)
	case op&^7 == 0xb8 || op == 0xc7:
		m.action = takesNumber
	// REX and REX2 both end with the byte that has W in bit 3.
	case e.extended && code[e.modrmAt-2]&8 != 0:
		m.readWide(op, e.modrm>>3&7, reg, rm)
	}
	return m
}

// readWide reads a 64-bit instruction of the first opcode map.
func (m *move) readWide(opcode, digit uint8, reg, rm amd64.Reg) {
	arithmetic := [8]action{0: adds, 1: mixes, 5: adds, 7: compares}
	switch {
	case opcode == 0x89:
		m.action, m.to, m.from = copies, rm, reg
	case opcode == 0x8b:
		m.action, m.to, m.from = copies, reg, rm
	case opcode == 0x63 && rm == amd64.NoReg:
		m.action = loadsEntry
	case opcode == 0x8d && m.memory.RIP:
		m.action, m.to = takesAddress, reg
	case opcode == 0x8d:
		m.action, m.to, m.from = adds, m.memory.Base, m.memory.Index
	case opcode == 0x81 || opcode == 0x83:
		if digit != 1 { // `or $-1` loads a constant
			m.action, m.to = arithmetic[digit], rm
		}
	case opcode < 0x40 && opcode&7 == 5:
		m.action, m.to = arithmetic[opcode>>3], amd64.RAX
	case opcode < 0x40 && opcode&7 < 4 && opcode&1 == 1 && reg != rm:
		m.action, m.to, m.from = arithmetic[opcode>>3], reg, rm
	}
}
