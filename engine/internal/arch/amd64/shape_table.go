package amd64

import "sync"

// ShapeTable gives the shapes and the lengths of the commonest instructions in one step.
type ShapeTable struct {
	// entries is indexed by shapeKey, and lengths by lengthKey.
	entries [1 << 15]shapeEntry
	lengths [1 << 14]struct{ fixed, modrmMask uint8 }
}

type shapeEntry struct {
	strict, loose uint32
	flow          Flow
	// isTabulated is false for the opcodes whose shapes depend on more than the key. isSkimmed is false for padding too.
	isTabulated, isSkimmed bool
	// notable is 1 for a branch or a RIP-relative operand.
	notable uint8
}

// Shapes returns the table, which is filled on first use.
var Shapes = sync.OnceValue(func() *ShapeTable {
	t := &ShapeTable{}
	for wide := range uint8(2) {
		for m := range map0F + 1 {
			for opcode := range 256 {
				for form := range uint8(24) {
					t.tabulate(wide, m, uint8(opcode), [...]byte{0x00, 0x05, 0xc0}[form/8]|form%8<<3)
				}
			}
		}
	}
	return t
})

// tabulate fills in the entries for an opcode with the byte after it, which need not be ModRM.
func (t *ShapeTable) tabulate(wide uint8, m opcodeMap, opcode, next uint8) {
	var inst Inst
	code := [2 * MaxInstSize]byte{0x40 | wide*rexW, 0x0f}
	code[1+m], code[2+m] = opcode, next
	mask := formats[m][opcode].modrmMask
	if !Decode(code[:], &inst) || !inst.is(m, opcode) || !inst.isPlain() || inst.hasShapeInRM() || (inst.modrm^next)&mask != 0 {
		return
	}
	a := &addressings[next]
	t.entries[shapeKey(m, inst.rex, opcode, a)] = shapeEntry{
		strict: inst.Shape(), loose: inst.LooseShape(), flow: inst.Flow,
		isTabulated: true, isSkimmed: !inst.IsPadding(), notable: oneIf(inst.Flow != Next || inst.RIPRelative()),
	}
	length := &t.lengths[lengthKey(m, inst.rex, uint64(opcode)|uint64(next)<<8)]
	length.fixed, length.modrmMask = inst.Len-1-a.total&mask, mask
}

// Of returns inst.Shape() and inst.LooseShape().
func (t *ShapeTable) Of(inst *Inst) (strict, loose uint32) {
	if entry := &t.entries[shapeKey(inst.opcodeMap, inst.rex, inst.opcode, &addressings[inst.modrm])]; inst.isPlain() && entry.isTabulated {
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
func shapeKey(m opcodeMap, rex, opcode uint8, a *addressing) uint32 {
	return (uint32(m)<<14 | uint32(rex&rexW)<<10 | uint32(opcode)<<5 | uint32(a.form)) & (1<<15 - 1)
}

// lengthKey packs the map, REX.W, and the opcode and the digit, which are the first two bytes of word.
func lengthKey(m opcodeMap, rex uint8, word uint64) uint32 {
	return (uint32(word)&0x38ff | (uint32(m)<<8 | uint32(rex&rexW)<<6)) & (1<<14 - 1)
}
