package amd64

import "github.com/postlink/postlink/engine/internal/arch"

// This file follows a value through vector registers.

// followVector follows the SSE moves with which compilers copy two pointers at once.
// It reports whether the value is still in a vector register.
func (f *follower) followVector() bool {
	p, prefix := f.path, f.mandatoryPrefix()
	reg, rm := arch.FirstVector+f.reg(), arch.FirstVector+f.rm()
	isVector := p.Reg >= arch.FirstVector
	if f.opcodeMap != map0F {
		return isVector && (p.Reg != reg || f.Access() == Write)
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
			f.store(p.Loaded(), int64(p.Offsets[0]))
		}
		return isVector
	case whole && (half == 0 || half == 8), op == 0x7e && prefix == withF3 && half == 0: // movq
		f.add(p.Loaded().Behind(reg, half))
	case op == 0x6e && f.mod() == 3 && p.Reg == f.rm(): // movq from a general register
		f.add(p.Behind(reg, 0))
	case op == 0x7e && prefix == with66: // movq to one
		if p.Reg == reg && p.Offsets[0] == 0 && f.mod() == 3 {
			f.put(f.rm(), p.Loaded())
		}
		return isVector
	case op == 0x6c, op == 0x16 && prefix == bare: // punpcklqdq, movhps and movlhps fill the upper half
		if half == 0 {
			f.add(p.Loaded().Behind(reg, 8))
		}
		return isVector && (p.Reg != reg || p.Offsets[0] == 0)
	}
	return isVector && (p.Reg != reg || !f.writesVector())
}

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
	if i.opcodeMap != map0F && i.opcodeMap != mapVEX0F && i.opcodeMap != mapEVEX0F {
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
