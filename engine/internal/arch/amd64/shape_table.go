package amd64

import "sync"

// ShapeTable gives the shapes of the commonest instructions in one step.
type ShapeTable struct {
	// entries is indexed by shapeKey.
	entries [1 << 15]struct{ strict, loose uint32 }
}

// notTabulated marks the opcodes whose shapes depend on more than the key.
const notTabulated = 1

// Shapes returns the table, which is filled on first use.
var Shapes = sync.OnceValue(func() *ShapeTable {
	t := &ShapeTable{}
	for key := range t.entries {
		t.entries[key].strict = notTabulated
	}
	var inst Inst
	for _, escape := range []string{"", "\x0f", "\x48", "\x48\x0f"} {
		for opcode := range 256 {
			for form := range uint8(24) {
				var code [2 * MaxInstSize]byte
				n := copy(code[:], escape)
				code[n], code[n+1] = byte(opcode), [...]byte{0x00, 0x05, 0xc0}[form/8]|form%8<<3
				if Decode(code[:], &inst) && inst.isPlain() && !inst.hasShapeInRM() {
					entry := &t.entries[inst.shapeKey()]
					entry.strict, entry.loose = inst.Shape(), inst.LooseShape()
				}
			}
		}
	}
	return t
})

// Of returns inst.Shape() and inst.LooseShape().
func (t *ShapeTable) Of(inst *Inst) (strict, loose uint32) {
	if entry := t.entries[inst.shapeKey()]; inst.isPlain() && entry.strict != notTabulated {
		return entry.strict, entry.loose
	}
	return inst.Shape(), inst.LooseShape()
}

func (i *Inst) isPlain() bool { return uint8(i.prefixes)|uint8(i.opcodeMap)>>1 == 0 }

func (i *Inst) hasShapeInRM() bool {
	if i.opcodeMap == map0F {
		return i.opcode <= 0x01 || i.opcode == 0x1e || i.opcode == 0xae || i.opcode == 0xc7
	}
	return i.opcode == 0x90 || i.opcode&0xf8 == 0xd8 || i.opcode&0xfe == 0xc6 && i.digit() != 0
}

// shapeKey packs the map, the opcode, REX.W, the digit, and whether the operand is a register, RIP-relative or other memory.
func (i *Inst) shapeKey() uint32 {
	return (uint32(i.opcodeMap)<<14 | uint32(i.rex&rexW)<<10 | uint32(i.opcode)<<5 | uint32(operandForms[i.modrm])) & (1<<15 - 1)
}

var operandForms = func() (forms [256]uint8) {
	for modrm := range forms {
		i := Inst{modrm: uint8(modrm)}
		forms[modrm] = i.digit() | oneIf(i.mod() == 3)<<3 | oneIf(i.RIPRelative())<<4
	}
	return forms
}()
