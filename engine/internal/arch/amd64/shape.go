package amd64

// A shape is an instruction without its registers, addresses and constants: `add $8, %rax` and `add $16, %rdx`
// have the same one. A hash of shapes therefore recognizes a block in another build of the program.

// The fields of a shape, above the opcode in its low byte. Profiles hold hashes of shapes, so
// any change to their values needs a new hash version.
const (
	shapeMapShift    = 8
	shapeModRMShift  = 12
	shapeRM          = 7 << shapeModRMShift
	shapeDigit       = 7 << (shapeModRMShift + 3)
	shapeMemory      = 1 << 18
	shapeWide        = 1 << 19
	shapePrefixShift = 20
	shape66          = uint32(prefix66) << shapePrefixShift
	shapeRep         = uint32(prefixF2|prefixF3) << shapePrefixShift
	shapeLockSegment = uint32(prefixLock|prefixFS|prefixGS) << shapePrefixShift
	shapeLengthShift = 28
	shapeLength      = 3 << shapeLengthShift
	shapePresent     = 1 << 31 // keeps every shape from being zero
)

// TrapShape is the shape of int3.
const TrapShape = shapePresent | TrapByte

// The shapes that linkers relax other instructions to.
const (
	shapeLoadConstant = shapePresent | 0xb8
	shapeCall         = shapePresent | 0xe8
)

// Shape identifies i's operation, operand size and use of memory, but not its registers, addresses or
// immediates. Encodings that an assembler or a relaxing linker chooses between have one shape.
// NOPs and direct jumps, which come and go with layout, have shape 0.
func (i *Inst) Shape() uint32 {
	if i.RIPRelative() && (i.opcodeMap == mapOneByte || i.opcodeMap.isMap4()) {
		if shape, ok := i.relaxedShape(); ok {
			return shape
		}
	}
	if i.opcode == 0x90 && i.IsNop() {
		return 0
	}
	rule := shapeRules[i.opcodeMap][i.opcode][oneIf(i.mod() != 3)&1]
	if i.is(mapOneByte, 0xd9) && i.modrm >= 0xe0 {
		rule.kept |= shapeRM // fchs, fld1, fsqrt and the like
	}
	fields := uint32(i.modrm&0x3f)<<shapeModRMShift | uint32(i.rex&rexW>>3)*shapeWide |
		uint32(i.prefixes)<<shapePrefixShift | uint32(i.vex>>4)<<shapeLengthShift
	return rule.fixed | fields&rule.kept
}

// relaxedShape returns the shape that a RIP-relative instruction would have if it used the GOT and
// the linker had rewritten it (x86-64 psABI, "Optimize GOTPCRELX Relocations").
func (i *Inst) relaxedShape() (uint32, bool) {
	switch {
	case i.opcode == 0x8d, i.opcode == 0x8b && i.wide():
		return shapeLoadConstant, true
	case i.Flow == IndirectCall:
		return shapeCall, true
	case i.Flow == IndirectJump:
		return 0, true
	case i.opcode == 0x85 && i.wide():
		return groupShape(0xf7, 0) | shapeWide, true
	case i.opcode&0xc7 == 0x03 && i.wide(), i.opcode&0xc7 == 0x01 && i.wide() && i.opcodeMap.hasNewDestination():
		return groupShape(0x81, i.opcode>>3) | shapeWide, true
	}
	return 0, false
}

// LooseShape identifies only the kind of operation: instructions with one Shape have one LooseShape.
// It is 0 for NOPs, direct jumps and moves between registers.
func (i *Inst) LooseShape() uint32 {
	op := i.operation()
	k := op.kind
	switch {
	case k == kindOther:
		return i.opcodeFamily()
	case k == kindNone, k == kindExchange && i.IsNop():
		return 0
	case k == kindMove && i.mod() == 3 && i.ImmSize|i.DispSize == 0:
		return 0
	case k == kindMove && i.Access() == Write:
		k = kindStore
	case i.RIPRelative():
		switch {
		case k == kindAddress:
			k = kindMove
		case i.Flow == IndirectCall:
			k = kindCall
		case i.Flow == IndirectJump:
			return 0
		}
	}
	return uint32(k)
}

// opcodeFamily is the shape without sizes, prefixes and the choice between SSE, VEX and EVEX.
func (i *Inst) opcodeFamily() uint32 {
	m := i.opcodeMap
	if mapVEX0F <= m && m <= mapEVEX0F3A {
		m = map0F + (m-mapVEX0F)%3
	} else if m.isMap4() {
		m = mapEVEX4
	}
	return i.Shape()&(shapePresent|shapeDigit|0xff) | uint32(m)<<shapeMapShift
}

// shapeRule makes a shape of some fixed bits and some of the instruction's fields.
type shapeRule struct{ fixed, kept uint32 }

// shapeRules is indexed by map, opcode, and 1 if ModRM names memory.
var shapeRules = buildShapeRules()

func buildShapeRules() (table [mapCount][256][2]shapeRule) {
	for m := range mapCount {
		for op := range 256 {
			table[m][op] = [2]shapeRule{shapeRuleOf(m, uint8(op), false), shapeRuleOf(m, uint8(op), true)}
		}
	}
	return table
}

func groupShape(opcode, digit uint8) uint32 {
	return shapePresent | uint32(digit)<<(shapeModRMShift+3) | uint32(opcode)
}

func shapeRuleOf(m opcodeMap, op uint8, memory bool) shapeRule {
	// Whether a compiler uses the APX form depends on register allocation, so it has the shape of the legacy form.
	if m.isMap4() {
		m = mapEVEX4
		if keepsOpcode(op) {
			m = mapOneByte
		}
	}
	var r shapeRule
	switch m {
	case mapOneByte:
		r = oneByteShapeRule(op, memory)
	case map0F, mapVEX0F, mapEVEX0F:
		r = twoByteShapeRule(m, op, memory)
	default:
		r = plainShapeRule(m, op)
	}
	if hasDigit(m, op) {
		r.kept |= shapeDigit
	}
	if memory && r.fixed != 0 {
		r.fixed |= shapeMemory
	}
	return r
}

func plainShapeRule(m opcodeMap, op uint8) shapeRule {
	return shapeRule{
		fixed: shapePresent | uint32(m)<<shapeMapShift | uint32(op),
		kept:  shapeWide | shape66 | shapeRep | shapeLockSegment | shapeLength,
	}
}

func oneByteShapeRule(op uint8, memory bool) shapeRule {
	const sizes = shapeWide | shape66
	r := shapeRule{kept: sizes | shapeLockSegment}
	digit := uint8(0)
	switch {
	case op == 0xe9, op == 0xeb:
		return shapeRule{}
	case op == 0xe8, op == 0xc2, op == 0xc3, op&0xf0 == 0x70:
		r.kept = 0 // their prefixes are padding or hints
	case op < 0x40 && op&6 == 4: // the accumulator's short forms
		op, digit = 0x80|op&1, op>>3
	case op == 0xa8, op == 0xa9:
		op = 0xf6 | op&1
	case (op < 0x40 || op&0xfc == 0x88) && !memory: // between registers, either direction will do
		op &^= 2
	case op == 0x83, op == 0x6a, op == 0x6b: // imm8 forms
		op &^= 2
	case op == 0xd0, op == 0xd1: // shifts by one
		op -= 0x10
	case op&0xf0 == 0x50, op&0xf0 == 0xb0: // a register in the opcode
		op &^= 7
	case op&0xf8 == 0x90: // xchg with the accumulator, and pause
		op, r.kept = 0x87, sizes|shapeRep
	case op == 0xc6 && !memory:
		op = 0xb0
	case op == 0xc7 && !memory:
		op, r.kept = 0xb8, shape66
	case op&0xfc == 0x6c, op&0xf0 == 0xa0: // strings
		r.kept |= shapeRep
	}
	r.fixed = groupShape(op, digit)
	return r
}

func twoByteShapeRule(m opcodeMap, op uint8, memory bool) shapeRule {
	legacy := m == map0F
	switch {
	case legacy && op == 0x1f:
		return shapeRule{}
	case legacy && op&0xf0 == 0x80:
		return oneByteShapeRule(op-0x10, false)
	case legacy && op&0xf8 == 0xc8: // bswap
		op = 0xc8
	case !memory && (op == 0x11 || op == 0x29): // assemblers swap the operands of moves to get a shorter prefix
		op--
	case !memory && op == 0x7f:
		op = 0x6f
	}
	r := plainShapeRule(m, op)
	if legacy && op == 0x01 && !memory {
		r.kept |= shapeRM
	}
	return r
}

// hasDigit reports whether ModRM's reg field extends the opcode.
func hasDigit(m opcodeMap, op uint8) bool {
	switch m {
	case mapOneByte:
		switch op {
		case 0x80, 0x81, 0x83, 0xc0, 0xc1, 0xc6, 0xc7, 0xd0, 0xd1, 0xd2, 0xd3, 0xf6, 0xf7, 0xfe, 0xff:
			return true
		}
		return op&0xf8 == 0xd8
	case map0F, mapVEX0F, mapEVEX0F:
		switch op {
		case 0x00, 0x01, 0x0d, 0x18, 0x1e, 0x71, 0x72, 0x73, 0xa6, 0xa7, 0xae, 0xba, 0xc7:
			return true
		}
	case mapVEX0F38:
		return op == 0xf3
	case mapEVEX0F38:
		return op == 0xc6 || op == 0xc7
	case mapXOP9:
		return op == 0x01 || op == 0x02 || op == 0x12
	}
	return false
}
