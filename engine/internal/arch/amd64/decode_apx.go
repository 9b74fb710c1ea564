package amd64

// APX adds sixteen general registers, and two ways to name them. The REX2 prefix stands before an
// instruction of the first two legacy maps. EVEX gets two more register bits, and takes in integer
// instructions, which it is said to promote: those of VEX keep their maps, and legacy ones go to map 4.
// A promoted instruction may write its result to a third register (ND), or leave the flags alone (NF).

const rex2Prefix = 0xd5

// decodeREX2 is decodeEscape for a REX2 prefix with its payload, and the opcode after it.
func (i *Inst) decodeREX2(payload, opcode uint8) bool {
	if i.rex != 0 {
		return false
	}
	i.opcodeMap = opcodeMap(payload >> 7)
	i.rex = 0x40 | payload&0x3f | payload&0x40<<1
	// Rows with no register to extend are reserved.
	if i.opcodeMap == map0F {
		return opcode>>4 != 0x3 && opcode>>4 != 0x8
	}
	if opcode == absoluteJumpOpcode && !i.wide() && !i.has(prefix66|prefix67|prefixF2|prefixF3|prefixLock) {
		i.modrm = absoluteJumpModRM
		return true
	}
	return opcode>>4 != 0x7 && opcode>>4 != 0xa && opcode>>4 != 0xe
}

// jmpabs counts as an indirect jump, since its immediate is an address like any other and no distance.
// It is given the ModRM of a jump through memory, so that no register is taken for its target.
const absoluteJumpOpcode, absoluteJumpModRM = 0xa1, 4 << 3

func (i *Inst) isAbsoluteJump() bool {
	return i.modrm == absoluteJumpModRM && i.is(mapOneByte, absoluteJumpOpcode)
}

// decodeEVEX is decodeEscape for the three payload bytes of an EVEX prefix, and the opcode after them.
func (i *Inst) decodeEVEX(p0, p1, p2, opcode uint8) bool {
	m, newDestination, noFlags := evexMaps[p0&7], opcodeMap(p2>>4&1), opcodeMap(p2>>2&1)
	switch {
	case m == mapOneByte:
		return false
	case m == mapEVEX4:
		m += newDestination + 2*noFlags
	case noFlags == 0 && isPromotedVEX(m, opcode):
		m -= mapEVEX0F - mapVEX0F
	}
	ok := i.setVector(m, p0, p1, p2>>5&3)
	i.rex |= ^p0>>4&1*rexR4 | ^p1>>2&1*rexX4 | p0>>3&1*rexB4
	i.vex |= ^p2 >> 3 & 1 * vexV4
	return ok
}

var evexMaps = [8]opcodeMap{1: mapEVEX0F, 2: mapEVEX0F38, 3: mapEVEX0F3A, 4: mapEVEX4, 5: mapEVEX5, 6: mapEVEX6, 7: mapVector7}

// isPromotedVEX matches the instructions that, without NF, are the same under EVEX as under VEX.
func isPromotedVEX(m opcodeMap, opcode uint8) bool {
	switch m {
	case mapEVEX0F:
		return opcode&0xfc == 0x90 // kmov
	case mapEVEX0F38:
		return opcode >= 0xe0 || opcode == 0x49 || opcode == 0x4b // cmpccxadd, BMI, AMX
	}
	return m == mapEVEX0F3A && opcode == 0xf0 // rorx
}

func (m opcodeMap) isMap4() bool { return m-mapEVEX4 <= mapEVEX4NDNF-mapEVEX4 }

func (m opcodeMap) hasNewDestination() bool { return m == mapEVEX4ND || m == mapEVEX4NDNF }

// demoted returns the legacy arithmetic, comparison or conditional move that has the same operands as a promoted one,
// and the register that gets the result in place of the first of those, or NoReg. The two may differ in the flags.
// Any other instruction is returned as it is.
func (i *Inst) demoted() (legacy Inst, destination Reg) {
	legacy, destination = *i, NoReg
	if !i.opcodeMap.isMap4() {
		return legacy, NoReg
	}
	switch op := i.operation(); {
	case op.kind == kindCondMove && op.traits&toVexReg != 0:
		legacy.opcodeMap = map0F
	case keepsOpcode(i.opcode) && op.kind != kindPush && op.kind != kindPop:
		legacy.opcodeMap = mapOneByte
	default:
		return legacy, NoReg
	}
	legacy.vex = 0
	if i.operation().traits&toVexReg != 0 {
		destination = i.vexReg()
	}
	return legacy, destination
}

// keepsOpcode reports whether an opcode of map 4 is the one that the instruction has in the one-byte map.
func keepsOpcode(opcode uint8) bool {
	switch opcode {
	case 0x69, 0x6b, 0x80, 0x81, 0x83, 0x84, 0x85, 0x8a, 0x8b, 0x8f, 0xc0, 0xc1, 0xd0, 0xd1, 0xd2, 0xd3, 0xf6, 0xf7, 0xfe, 0xff:
		return true
	}
	return opcode < 0x40 && opcode&4 == 0
}

// describeAPX derives the promoted instructions from the others, which must have been described.
func describeAPX(t *operationTable) {
	t.in(mapOneByte).op(absoluteJumpOpcode).digit(absoluteJumpModRM >> 3).do(operation{kind: kindIndirectJump})
	for _, opcode := range []uint8{0xf2, 0xf3, 0xf5, 0xf7} { // BMI
		t.derive(mapEVEX0F38, opcode, mapVEX0F38, opcode, operation.withoutFlags)
	}
	t.in(mapVector7).span(0, 0xff).do(anything)
	for m := mapEVEX4; m <= mapEVEX4NDNF; m++ {
		describeMap4(t, m)
	}
}

func describeMap4(t *operationTable, m opcodeMap) {
	flags := func(op operation) operation {
		if m >= mapEVEX4NF {
			return op.withoutFlags()
		}
		return op
	}
	promote := func(op operation) operation {
		if m.hasNewDestination() && op.traits&(toReg|toRM) != 0 {
			op.access, op.traits = Read, op.traits&^(toReg|toRM)|toVexReg
		}
		return flags(op)
	}
	four := t.in(m)
	four.span(0, 0xff).do(anything)
	for opcode := range 256 {
		if keepsOpcode(uint8(opcode)) {
			t.derive(m, uint8(opcode), mapOneByte, uint8(opcode), promote)
		}
	}
	// shld, shrd, imul
	for _, pair := range [][2]uint8{{0x24, 0xa4}, {0xa5, 0xa5}, {0x2c, 0xac}, {0xad, 0xad}, {0xaf, 0xaf}} {
		t.derive(m, pair[0], map0F, pair[1], promote)
	}
	t.derive(m, 0x66, map0F38, 0xf6, promote)                                   // adcx, adox
	four.op(0x60, 0xf0, 0xf1).prefix(bare, with66).do(toRegister(kindOther, 0)) // movbe, crc32
	four.op(0x88, 0xf4, 0xf5).do(flags(toRegister(kindOther, AllFlags)))        // popcnt, tzcnt, lzcnt
	four.op(0x8a, 0x8b).do(toRegister(kindMove, 0))                             // movrs
	four.op(0x61).do(toOperand(kindOther, 0))                                   // movbe
	four.op(0xf9).do(toMemory(kindMove))                                        // movdiri

	// For imul with an immediate and for setcc, ND only clears the rest of the destination.
	four.op(0x69, 0x6b).do(flags(toRegister(kindMultiply, AllFlags)))
	for c := range uint8(16) {
		move := promote(toRegister(kindCondMove, 0))
		if m == mapEVEX4NF {
			move = toOperand(kindCondMove, 0) // here NF swaps cfcmov's operands
		}
		four.op(0x40 + c).do(move.reading(conditionFlags[c/2]))
		four.op(0x40 + c).prefix(withF2).do(toOperand(kindCondSet, 0).reading(conditionFlags[c/2]))
	}

	// ccmp and ctest set all flags whether or not their condition holds. That is never on parity, and takes the place of NF.
	compare, test := toImplied(kindCompare, AllFlags).reading(CF|ZF|SF|OF), toImplied(kindTest, AllFlags).reading(CF|ZF|SF|OF)
	four.span(0x38, 0x3b).do(compare)
	four.op(0x80, 0x81, 0x83).digit(7).do(compare)
	four.op(0x84, 0x85).do(test)
	four.op(0xf6, 0xf7).digit(0, 1).do(test)

	four.op(0x8f).do(toOperand(kindPop, 0).with(toVexReg, RSP)) // pop2
}

func (op operation) withoutFlags() operation {
	op.kills = 0
	return op
}
