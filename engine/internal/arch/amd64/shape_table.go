package amd64

import "sync"

// ShapeTable gives the shapes and the lengths of the commonest instructions in one step.
type ShapeTable struct {
	// entries is indexed by shapeKey, and lengths by lengthKey. A length counts from the opcode, and is fixed apart from what ModRM adds.
	entries [1 << 15]shapeEntry
	lengths [1 << 14]struct{ fixed, modrmMask uint8 }
}

type shapeEntry struct {
	strict, loose uint32
	flow          Flow
	// Both are false for the opcodes whose shapes depend on more than the key. Of goes by isTabulated. skim goes by isSkimmed,
	// which is false for padding, and for an opcode without ModRM holds whatever byte follows.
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
	a, lead := &addressings[next], leadOf(m, inst.rex)
	t.entries[lead.shapeKey(opcode, a)] = shapeEntry{
		strict: inst.Shape(), loose: inst.LooseShape(), flow: inst.Flow,
		isTabulated: inst.modrm == next, isSkimmed: !inst.IsPadding(), notable: oneIf(inst.Flow != Next || inst.RIPRelative()),
	}
	length := &t.lengths[lead.lengthKey(uint64(opcode)|uint64(next)<<8)]
	length.fixed, length.modrmMask = inst.Len-1-uint8(m)-a.total&mask, mask
}

// Of returns inst.Shape() and inst.LooseShape().
func (t *ShapeTable) Of(inst *Inst) (strict, loose uint32) {
	if entry := &t.entries[leadOf(inst.opcodeMap, inst.rex).shapeKey(inst.opcode, &addressings[inst.modrm])]; inst.isPlain() && entry.isTabulated {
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

// lead stands for the REX and 0F bytes before an opcode. Its low byte is their size in bits, and the two bits above are the map and REX.W.
type lead uint32

const (
	escapeLead lead = 1<<8 | 8
	leadRows   lead = 3 << 8
)

// leadOf returns the lead of an instruction in the first two maps, with a REX byte or 0.
func leadOf(m opcodeMap, rex uint8) lead {
	return lead(m)*escapeLead + lead(rex&0x40>>3) + lead(rex&rexW)<<6
}

// leads holds the lead that each first byte is.
var leads = func() (table [256]lead) {
	table[0x0f] = escapeLead
	for rex := uint8(0x40); rex < 0x50; rex++ {
		table[rex] = leadOf(mapOneByte, rex)
	}
	return table
}()

// shapeKey packs the map, REX.W, the opcode, the digit, and whether the operand is a register, RIP-relative or other memory.
func (l lead) shapeKey(opcode uint8, a *addressing) uint32 {
	return (uint32(l&leadRows)|uint32(opcode))<<5 | uint32(a.form&31)
}

// lengthKey packs the map, REX.W, and the opcode and the digit, which are in the first two bytes of word.
func (l lead) lengthKey(word uint64) uint32 {
	return (uint32(word)&0x38ff | uint32(l&leadRows)) & (1<<14 - 1)
}
