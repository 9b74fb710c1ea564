package amd64

// buildOperations describes the instruction set. What it does not name reads its memory operand and
// touches no general register or flag, as most vector instructions do. Later lines override earlier ones.
func buildOperations() *operationTable {
	t := &operationTable{operations: append(make([]operation, 0, 16<<10), operation{access: Read})}
	describeSystem(t)
	describeMoves(t)
	describeArithmetic(t)
	describeBits(t)
	describeStackAndFlow(t)
	describeConditions(t)
	describeStrings(t)
	describeX87(t)
	describeVectors(t)
	describeAPX(t)
	return t
}

// toOperand is an operation that writes ModRM's register or memory operand.
func toOperand(k kind, kills FlagSet) operation {
	return operation{kind: k, access: Write, traits: toRM, kills: kills}
}

// toRegister is an operation that reads that operand and writes the register in ModRM.reg.
func toRegister(k kind, kills FlagSet) operation {
	return operation{kind: k, access: Read, traits: toReg, kills: kills}
}

// toImplied is an operation that reads that operand, if it has one, and writes fixed registers.
func toImplied(k kind, kills FlagSet, regs ...Reg) operation {
	return operation{kind: k, access: Read, implied: regSet(regs...), kills: kills}
}

// toMemory is an operation that writes that operand, which is never a general register.
func toMemory(k kind) operation { return operation{kind: k, access: Write} }

func (op operation) reading(flags FlagSet) operation {
	op.reads |= flags
	return op
}

func (op operation) with(traits traitSet, implied ...Reg) operation {
	op.traits |= traits
	op.implied |= regSet(implied...)
	return op
}

// anything stands for the instructions that are not worth telling apart, or are unknown.
var anything = operation{access: Write, implied: allRegs, reads: AllFlags}

func describeSystem(t *operationTable) {
	one, two := t.in(mapOneByte), t.in(map0F)

	// New general-purpose instructions appear in these ranges.
	t.in(map0F38, map0F3A, mapVEX0F3A, mapEVEX0F3A).span(0xf0, 0xff).do(anything)
	t.in(mapVEX0F38, mapEVEX0F38).span(0xe0, 0xff).do(anything)

	one.op(0xca, 0xcb, 0xcd, 0xcf, 0xf1).do(anything)                   // lret, int, iret
	two.op(0x01, 0x07, 0x34, 0x35, 0x37, 0xa6, 0xa7, 0xaa).do(anything) // a6 and a7 are PadLock
	one.op(TrapByte).do(operation{reads: AllFlags})
	two.op(0x05).do(toImplied(kindOther, 0, RAX, RCX, R11).reading(AllFlags)) // syscall
	one.op(0xe4, 0xe5, 0xec, 0xed).do(toImplied(kindOther, 0, RAX))           // in

	two.op(0x00).digit(0, 1).do(toOperand(kindOther, 0)) // sldt, str
	// xgetbv, xtest, rdpkru, rdtscp and their neighbours
	two.op(0x01).only(registerVariants).digit(2, 5, 7).do(toImplied(kindOther, 0, RAX, RCX, RDX).reading(AllFlags))
	two.op(0x01).only(memoryVariants).digit(2, 3, 6, 7).do(toImplied(kindOther, 0))
	two.op(0x02, 0x03, 0xb2, 0xb4, 0xb5).do(toRegister(kindOther, 0)) // lar, lsl, lss, lfs, lgs
	two.op(0x20, 0x21).do(toOperand(kindOther, 0))                    // mov from a control or debug register
	two.op(0x78).prefix(bare).do(toOperand(kindOther, 0))             // vmread
	two.op(0x31, 0x32, 0x33).do(toImplied(kindOther, 0, RAX, RDX))    // rdtsc, rdmsr, rdpmc
	two.op(0xa2).do(toImplied(kindOther, 0, RAX, RBX, RCX, RDX))      // cpuid

	two.span(0x19, 0x1e).do(operation{}) // hints
	two.op(0xb9, 0xff).do(operation{})   // ud1, ud0
	two.op(0x1f).do(operation{kind: kindNone})
	two.op(0x1e).prefix(withF3).digit(1).do(operation{traits: toRM}) // rdssp

	// fxsave, stmxcsr, xsave, xsaveopt; then xsavec, xsaves, vmptrst
	t.in(map0F, mapVEX0F).op(0xae).only(memoryVariants).digit(0, 3, 4, 6).do(toMemory(kindOther))
	two.op(0xae).prefix(withF3).digit(4).do(toImplied(kindOther, 0)) // ptwrite
	two.op(0xc7).only(memoryVariants).digit(4, 5, 7).do(toMemory(kindOther))
	two.op(0xae).only(registerVariants).prefix(withF3).digit(0, 1).do(toOperand(kindOther, 0)) // rdfsbase, rdgsbase
	random := two.op(0xc7).only(registerVariants)
	random.prefix(bare, with66).digit(6, 7).do(toOperand(kindOther, AllFlags)) // rdrand, rdseed
	random.prefix(withF3).digit(7).do(toOperand(kindOther, 0))                 // rdpid
}

func describeMoves(t *operationTable) {
	one, two, three := t.in(mapOneByte), t.in(map0F), t.in(map0F38)
	one.op(0x88, 0xc6).sized(toOperand(kindMove, 0))
	one.op(0x8a).sized(toRegister(kindMove, 0))
	one.op(0x8c).do(toOperand(kindOther, 0)) // from a segment register
	one.op(0x8d).do(operation{kind: kindAddress, traits: toReg})
	one.op(0xa0, 0xa1).do(toImplied(kindMove, 0, RAX).with(impliedMemory))
	one.op(0xa2, 0xa3).do(toMemory(kindMove).with(impliedMemory))
	one.span(0xb0, 0xb7).do(operation{kind: kindMove, traits: toOpcodeReg | byteSized})
	one.span(0xb8, 0xbf).do(operation{kind: kindMove, traits: toOpcodeReg})
	one.op(0xd7).do(toImplied(kindOther, 0, RAX).with(impliedMemory)) // xlat

	one.op(0x63).do(toRegister(kindMove, 0))                   // movsxd
	two.op(0xb6, 0xb7, 0xbe, 0xbf).do(toRegister(kindMove, 0)) // movzx, movsx
	one.op(0x98).do(toImplied(kindMove, 0, RAX))               // cdqe
	one.op(0x99).do(toImplied(kindOther, 0, RDX))              // cqo

	two.op(0xc3).do(toMemory(kindMove))                              // movnti
	two.span(0xc8, 0xcf).do(operation{traits: toOpcodeReg})          // bswap
	three.op(0xf0).prefix(bare, with66).do(toRegister(kindOther, 0)) // movbe
	three.op(0xf1).prefix(bare, with66).do(toMemory(kindOther))      // movbe
	three.op(0x8a).sized(toRegister(kindOther, 0))                   // movrs
	three.op(0xf9).prefix(bare).do(toMemory(kindMove))               // movdiri
	one.op(0x86).sized(toOperand(kindExchange, 0).with(toReg))       // xchg
	one.span(0x90, 0x97).do(toImplied(kindExchange, 0, RAX).with(toOpcodeReg))
	two.op(0xb0).sized(toOperand(kindOther, AllFlags).with(0, RAX))                          // cmpxchg
	two.op(0xc7).digit(1).do(toOperand(kindOther, ZF).with(0, RAX, RDX))                     // cmpxchg8b, cmpxchg16b
	t.in(mapVEX0F38).span(0xe0, 0xef).prefix(with66).do(toOperand(kindOther, 0).with(toReg)) // cmpccxadd
}

func describeArithmetic(t *operationTable) {
	one, two, three := t.in(mapOneByte), t.in(map0F), t.in(map0F38)
	for digit := range uint8(8) {
		k := kindAdd + kind(digit)
		forms := [...]operation{toOperand(k, AllFlags), toRegister(k, AllFlags), toImplied(k, AllFlags, RAX)}
		for n := range forms {
			switch k {
			case kindAddCarry, kindSubBorrow:
				forms[n].reads = CF
			case kindCompare:
				forms[n] = toImplied(k, AllFlags)
			}
			one.op(digit<<3 + uint8(n)*2).sized(forms[n])
		}
		one.op(0x80).digit(digit).sized(forms[0])
		one.op(0x83).digit(digit).do(forms[0])
	}
	one.op(0x84, 0x85, 0xa8, 0xa9).do(toImplied(kindTest, AllFlags))
	one.op(0xf6, 0xf7).digit(0, 1).do(toImplied(kindTest, AllFlags))
	one.op(0xf6).digit(2).sized(toOperand(kindNot, 0))
	one.op(0xf6).digit(3).sized(toOperand(kindNegate, AllFlags))
	one.op(0xfe).digit(0).sized(toOperand(kindAdd, AllFlags&^CF))              // inc
	one.op(0xfe).digit(1).sized(toOperand(kindSub, AllFlags&^CF))              // dec
	two.op(0xc0).sized(toOperand(kindOther, AllFlags).with(toReg))             // xadd
	three.op(0xf6).prefix(with66).do(toRegister(kindAddCarry, CF).reading(CF)) // adcx
	three.op(0xf6).prefix(withF3).do(toRegister(kindAddCarry, OF).reading(OF)) // adox

	one.op(0xf6).digit(4, 5).do(toImplied(kindMultiply, AllFlags, RAX))
	one.op(0xf7).digit(4, 5).do(toImplied(kindMultiply, AllFlags, RAX, RDX))
	one.op(0xf6).digit(6, 7).do(toImplied(kindDivide, AllFlags, RAX))
	one.op(0xf7).digit(6, 7).do(toImplied(kindDivide, AllFlags, RAX, RDX))
	one.op(0x69, 0x6b).do(toRegister(kindMultiply, AllFlags))
	two.op(0xaf).do(toRegister(kindMultiply, AllFlags))
	t.in(mapVEX0F38).op(0xf6).prefix(withF2).do(toRegister(kindMultiply, 0).with(toVexReg)) // mulx
	three.op(0xf0, 0xf1).prefix(withF2).do(toRegister(kindOther, 0))                        // crc32
}

func describeBits(t *operationTable) {
	one, two, vex := t.in(mapOneByte), t.in(map0F), t.in(mapVEX0F38)
	// Hand-written carry chains may count on rotates and bit tests to spare the flags that the
	// manuals call undefined, so those are not killed.
	for _, shift := range []struct {
		digits               variantSet
		kind                 kind
		reads, byOne, byMany FlagSet
	}{
		{digits(0, 1), kindRotate, 0, CF | OF, CF},
		{digits(2, 3), kindRotate, CF, CF | OF, 0},
		{digits(4, 6), kindShiftLeft, 0, AllFlags, AllFlags},
		{digits(5, 7), kindShiftRight, 0, AllFlags, AllFlags},
	} {
		group := one.only(shift.digits)
		group.op(0xc0).sized(toOperand(shift.kind, shift.byMany).reading(shift.reads).with(countedByImm))
		group.op(0xd0).sized(toOperand(shift.kind, shift.byOne).reading(shift.reads))
		group.op(0xd2).sized(toOperand(shift.kind, 0).reading(shift.reads)) // CL may be zero
	}
	two.op(0xa4).do(toOperand(kindShiftLeft, AllFlags).with(countedByImm)) // shld
	two.op(0xa5).do(toOperand(kindShiftLeft, 0))
	two.op(0xac).do(toOperand(kindShiftRight, AllFlags).with(countedByImm)) // shrd
	two.op(0xad).do(toOperand(kindShiftRight, 0))

	two.op(0xa3, 0xba).do(toImplied(kindBitTest, CF))
	two.op(0xab, 0xb3, 0xbb).do(toOperand(kindBitTest, CF))
	two.op(0xba).digit(5, 6, 7).do(toOperand(kindBitTest, CF))
	two.op(0xb8, 0xbc, 0xbd).do(toRegister(kindOther, AllFlags)) // popcnt, bsf, bsr, tzcnt, lzcnt

	vex.op(0xf2, 0xf5, 0xf7).prefix(bare).do(toRegister(kindOther, AllFlags))                  // andn, bzhi, bextr
	vex.op(0xf3).prefix(bare).digit(1, 2, 3).do(toImplied(kindOther, AllFlags).with(toVexReg)) // blsr, blsmsk, blsi
	vex.op(0xf5).prefix(withF2, withF3).do(toRegister(kindOther, 0))                           // pdep, pext
	vex.op(0xf7).prefix(with66).do(toRegister(kindShiftLeft, 0))                               // shlx
	vex.op(0xf7).prefix(withF2, withF3).do(toRegister(kindShiftRight, 0))                      // shrx, sarx
	t.in(mapVEX0F3A).op(0xf0).prefix(withF2).do(toRegister(kindRotate, 0))                     // rorx
	t.in(mapXOP9).op(0x01, 0x02).do(toImplied(kindOther, 0).with(toVexReg))                    // TBM
	t.in(mapXOP9).op(0x12).digit(1).do(toOperand(kindOther, 0))                                // slwpcb
	t.in(mapXOP10).op(0x10).do(toRegister(kindOther, 0))                                       // bextr
}

func describeStackAndFlow(t *operationTable) {
	one, two := t.in(mapOneByte), t.in(map0F)
	push, pop := toImplied(kindPush, 0, RSP), toImplied(kindPop, 0, RSP)
	one.span(0x50, 0x57).do(push)
	one.op(0x68, 0x6a).do(push)
	one.op(0xff).digit(6).do(push)
	two.op(0xa0, 0xa8).do(push)
	one.op(0x9c).do(push.reading(AllFlags))
	one.span(0x58, 0x5f).do(pop.with(toOpcodeReg))
	one.op(0x8f).do(toOperand(kindPop, 0).with(0, RSP))
	two.op(0xa1, 0xa9).do(pop)
	one.op(0x9d).do(toImplied(kindPop, AllFlags, RSP))
	one.op(0xc8, 0xc9).do(toImplied(kindOther, 0, RSP, RBP)) // enter, leave

	one.op(0xe8).do(toImplied(kindCall, 0, RSP))
	one.op(0xff).digit(2, 3).do(toImplied(kindIndirectCall, 0, RSP))
	one.op(0xff).digit(4, 5).do(toImplied(kindIndirectJump, 0))
	one.op(0xe9, 0xeb).do(operation{kind: kindNone})
	one.op(0xc2, 0xc3).do(toImplied(kindReturn, 0, RSP))
	one.op(0xe0, 0xe1).do(toImplied(kindOther, 0, RCX).reading(ZF)) // loopne, loope
	one.op(0xe2).do(toImplied(kindOther, 0, RCX))                   // loop
	// xabort and xbegin. An abort resumes with the flags that xbegin saw.
	one.op(0xc6, 0xc7).digit(7).do(toImplied(kindOther, 0, RAX).reading(AllFlags))
}

// conditionFlags holds the flags that each pair of opposite conditions tests.
var conditionFlags = [8]FlagSet{OF, CF, ZF, CF | ZF, SF, PF, SF | OF, ZF | SF | OF}

func describeConditions(t *operationTable) {
	one, two := t.in(mapOneByte), t.in(map0F)
	for pair, flags := range conditionFlags {
		c := uint8(pair) * 2
		jump := operation{kind: kindCondJump, reads: flags}
		one.op(0x70+c, 0x71+c).do(jump)
		two.op(0x80+c, 0x81+c).do(jump)
		two.op(0x40+c, 0x41+c).do(toRegister(kindCondMove, 0).reading(flags))
		two.op(0x90+c, 0x91+c).do(toOperand(kindCondSet, 0).reading(flags).with(byteSized))
	}
	one.op(0x9e).do(operation{kills: AllFlags &^ OF})                     // sahf
	one.op(0x9f).do(toImplied(kindOther, 0, RAX).reading(AllFlags &^ OF)) // lahf
	one.op(0xf5).do(operation{reads: CF, kills: CF})                      // cmc
	one.op(0xf8, 0xf9).do(operation{kills: CF})                           // clc, stc
}

func describeStrings(t *operationTable) {
	one := t.in(mapOneByte)
	const traits = impliedMemory | repeatable
	one.op(0x6c, 0x6d, 0xaa, 0xab).do(toMemory(kindString).with(traits, RDI))     // ins, stos
	one.op(0xa4, 0xa5).do(toMemory(kindString).with(traits, RSI, RDI))            // movs
	one.op(0x6e, 0x6f).do(toImplied(kindString, 0, RSI).with(traits))             // outs
	one.op(0xac, 0xad).do(toImplied(kindString, 0, RAX, RSI).with(traits))        // lods
	one.op(0xa6, 0xa7).do(toImplied(kindString, AllFlags, RSI, RDI).with(traits)) // cmps
	one.op(0xae, 0xaf).do(toImplied(kindString, AllFlags, RDI).with(traits))      // scas
}

func describeX87(t *operationTable) {
	memory, stack := t.in(mapOneByte).only(memoryVariants), t.in(mapOneByte).only(registerVariants)
	memory.op(0xd9).digit(2, 3, 6, 7).do(toMemory(kindOther))
	memory.op(0xdb).digit(1, 2, 3, 7).do(toMemory(kindOther))
	memory.op(0xdd, 0xdf).digit(1, 2, 3, 6, 7).do(toMemory(kindOther))
	for digit, flags := range [...]FlagSet{CF, ZF, CF | ZF, PF} {
		stack.op(0xda, 0xdb).digit(uint8(digit)).do(operation{reads: flags}) // fcmov
	}
	stack.op(0xdb, 0xdf).digit(5, 6).do(operation{kills: CF | PF | ZF}) // fucomi, fcomi
	stack.op(0xdf).digit(4).do(toImplied(kindOther, 0, RAX))            // fnstsw
}

func describeVectors(t *operationTable) {
	all0F, all0F3A := t.in(map0F, mapVEX0F, mapEVEX0F), t.in(map0F3A, mapVEX0F3A, mapEVEX0F3A)
	vex38, evex38, half := t.in(mapVEX0F38), t.in(mapEVEX0F38), t.in(mapEVEX5)
	load, store := toImplied(kindMove, 0), toMemory(kindOther)
	compare, toGeneral := toImplied(kindOther, AllFlags), toRegister(kindOther, 0)

	all0F.op(0x10, 0x28, 0x6e, 0x6f, 0x7e).do(load)
	all0F.op(0x11, 0x29, 0x2b, 0x7f, 0xd6, 0xe7).do(toMemory(kindMove))
	all0F.op(0x7e).prefix(bare, with66).do(toOperand(kindMove, 0))      // movd, movq
	all0F.op(0x13, 0x17).do(store)                                      // movlps, movhps
	t.in(map0F, mapVEX0F).op(0xf7).do(store.with(impliedMemory))        // maskmovdqu
	all0F.op(0x2c, 0x2d).prefix(withF2, withF3).do(toGeneral)           // cvtsd2si
	t.in(mapEVEX0F).op(0x78, 0x79).prefix(withF2, withF3).do(toGeneral) // vcvtsd2usi
	all0F.op(0x50, 0xc5, 0xd7).do(toGeneral)                            // movmskps, pextrw, pmovmskb
	all0F.op(0x2e, 0x2f).do(compare)                                    // ucomisd, comisd

	t.in(mapVEX0F).op(0x91).do(store)                // kmov
	t.in(mapVEX0F, mapEVEX0F).op(0x93).do(toGeneral) // kmov
	t.in(mapVEX0F).op(0x98, 0x99).do(compare)        // kortest, ktest

	t.in(map0F38).op(0x17).do(compare)      // ptest
	vex38.op(0x0e, 0x0f, 0x17).do(compare)  // vtestps, vptest
	vex38.op(0x2e, 0x2f, 0x8e).do(store)    // vmaskmov
	vex38.op(0x49).prefix(with66).do(store) // sttilecfg
	vex38.op(0x4b).prefix(withF3).do(store) // tilestored
	gather := toImplied(kindOther, 0).with(vectorIndex)
	t.in(mapVEX0F38, mapEVEX0F38).span(0x90, 0x93).do(gather)
	evex38.op(0xc6, 0xc7).do(gather)
	evex38.span(0xa0, 0xa3).do(store.with(vectorIndex)) // scatter
	evex38.op(0x63, 0x8a, 0x8b).do(store)               // compress
	evex38.op(0x41).prefix(withF3).do(store)            // vpmovssdb
	for _, first := range []uint8{0x10, 0x20, 0x30} {
		evex38.span(first, first+5).prefix(withF3).do(store) // vpmov to narrower elements
	}

	all0F3A.span(0x14, 0x17).do(toOperand(kindOther, 0)) // pextrb, extractps
	all0F3A.op(0x19, 0x1b, 0x1d, 0x39, 0x3b).do(store)   // vextract, vcvtps2ph
	t.in(map0F3A, mapVEX0F3A).op(0x60, 0x62).do(compare) // pcmpestrm, pcmpistrm
	t.in(map0F3A, mapVEX0F3A).op(0x61, 0x63).do(compare.with(0, RCX))

	half.op(0x11).do(store)                                  // vmovsh
	half.op(0x7e).prefix(with66).do(toOperand(kindOther, 0)) // vmovw
	half.op(0x3d, 0x7e).prefix(withF3).do(store)             // vcvthf82bf4s, vmovw
	half.op(0x2c, 0x2d, 0x6c, 0x6d, 0x78, 0x79).prefix(withF2, withF3).do(toGeneral)
	half.op(0x2e, 0x2f).do(compare)
}
