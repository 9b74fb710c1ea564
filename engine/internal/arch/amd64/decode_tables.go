package amd64

// opcodeMap is the table that an opcode byte belongs to.
type opcodeMap uint8

// Shapes hold these numbers, so new maps go at the end.
const (
	mapOneByte opcodeMap = iota
	map0F
	map0F38
	map0F3A
	mapVEX0F
	mapVEX0F38
	mapVEX0F3A
	mapEVEX0F
	mapEVEX0F38
	mapEVEX0F3A
	mapEVEX5
	mapEVEX6
	mapXOP8
	mapXOP9
	mapXOP10
	mapEVEX4 // once for each setting of APX's bits ND and NF, which change what its instructions do
	mapEVEX4ND
	mapEVEX4NF
	mapEVEX4NDNF
	mapVector7 // of VEX and EVEX
	mapCount
)

// The grids have a row for each high nibble of the opcode and a column for each low one.
//
//	.  nothing follows     m  ModRM               x  invalid, prefix or escape
//	b  imm8                B  ModRM, imm8         a  absolute address
//	z  imm32 or imm16      Z  ModRM, imm32/16     q  imm32, imm16 or imm64
//	e  imm16, imm8         t  trap                T  ModRM, trap
//	i  jcc rel8            I  jcc rel32           c  call rel32
//	j  jmp rel8            J  jmp rel32           l  odd branch, rel8
//	r  return              R  return, imm16       o  odd branch   O  odd branch, imm16
const (
	oneByteGrid = "" +
		"mmmmbzxxmmmmbzxx" + // 0
		"mmmmbzxxmmmmbzxx" + // 1
		"mmmmbzxxmmmmbzxx" + // 2
		"mmmmbzxxmmmmbzxx" + // 3
		"xxxxxxxxxxxxxxxx" + // 4
		"................" + // 5
		"xxxmxxxxzZbB...." + // 6
		"iiiiiiiiiiiiiiii" + // 7
		"BZxBmmmmmmmmmmmm" + // 8
		"..........x....." + // 9
		"aaaa....bz......" + // a
		"bbbbbbbbqqqqqqqq" + // b
		"BBRrxxBZe.Oo.bxo" + // c
		"mmmmxxx.mmmmmmmm" + // d
		"llllbbbbcJxj...." + // e
		"x.xxt.mm......mm" //   f
	twoByteGrid = "" +
		"mmmmx..o..xtxm.B" + // 0
		"mmmmmmmmmmmmmmmm" + // 1
		"mmmmxxxxmmmmmmmm" + // 2
		"....oox.xxxxxxxx" + // 3
		"mmmmmmmmmmmmmmmm" + // 4
		"mmmmmmmmmmmmmmmm" + // 5
		"mmmmmmmmmmmmmmmm" + // 6
		"BBBBmmm.mmxxmmmm" + // 7
		"IIIIIIIIIIIIIIII" + // 8
		"mmmmmmmmmmmmmmmm" + // 9
		"...mBmmm..omBmmm" + // a
		"mmmmmmmmmTBmmmmm" + // b
		"mmBmBBBm........" + // c
		"mmmmmmmmmmmmmmmm" + // d
		"mmmmmmmmmmmmmmmm" + // e
		"mmmmmmmmmmmmmmmT" //   f
	vectorGrid = "" + // VEX and EVEX 0F
		"xxxxxxxxxxxxxxxx" + // 0
		"mmmmmmmmxxxxxxxx" + // 1
		"xxxxxxxxmmmmmmmm" + // 2
		"xxxxxxxxxxxxxxxx" + // 3
		"xmmxmmmmxxmmxxxx" + // 4
		"mmmmmmmmmmmmmmmm" + // 5
		"mmmmmmmmmmmmmmmm" + // 6
		"BBBBmmm.mmmmmmmm" + // 7
		"xxxxxxxxxxxxxxxx" + // 8
		"mmmmxxxxmmxxxxxx" + // 9
		"xxxxxxxxxxxxxxmx" + // a
		"xxxxxxxxxxxxxxxx" + // b
		"xxBxBBBxxxxxxxxx" + // c
		"mmmmmmmmmmmmmmmm" + // d
		"mmmmmmmmmmmmmmmm" + // e
		"mmmmmmmmmmmmmmmx" //   f
	map4Grid = "" +
		"mmmmxxxxmmmmxxxx" + // 0
		"mmmmxxxxmmmmxxxx" + // 1
		"mmmmBxxxmmmmBxxx" + // 2
		"mmmmxxxxmmmmxxxx" + // 3
		"mmmmmmmmmmmmmmmm" + // 4
		"xxxxxxxxxxxxxxxx" + // 5
		"mmxxxmmxxZxBxxxx" + // 6
		"xxxxxxxxxxxxxxxx" + // 7
		"BZxBmmxxmxmmxxxm" + // 8
		"xxxxxxxxxxxxxxxx" + // 9
		"xxxxxmxxxxxxxmxm" + // a
		"xxxxxxxxxxxxxxxx" + // b
		"BBxxxxxxxxxxxxxx" + // c
		"mmmmxxxxxxxxxxxx" + // d
		"xxxxxxxxxxxxxxxx" + // e
		"mmmxmmmmmmxxmxmm" //   f
)

// format is what follows an opcode.
type format struct {
	// unusual holds the ModRM variants that Decode leaves to decodeAny.
	unusual   variantSet
	modrmMask uint8 // all ones if there is a ModRM byte
	immSize   uint8
	wideImm   uint8 // bytes that REX.W adds to the immediate
	flow      Flow
	valid     bool
	absolute  bool // a bare address follows
}

// variantSet has a bit for each /digit with a memory operand, and above them one for each with a register.
type variantSet uint16

const (
	memoryVariants   variantSet = 0x00ff
	registerVariants variantSet = 0xff00
	allVariants                 = memoryVariants | registerVariants
)

func digits(ds ...uint8) variantSet {
	var set variantSet
	for _, d := range ds {
		set |= 0x101 << d
	}
	return set
}

var formats = buildFormats()

func buildFormats() (table [mapCount][256]format) {
	for op := range 256 {
		table[mapOneByte][op] = formatOf(oneByteGrid[op])
		table[map0F][op] = formatOf(twoByteGrid[op])
		table[mapVEX0F][op] = formatOf(vectorGrid[op])
		table[mapEVEX0F][op] = formatOf(vectorGrid[op])
		// These maps have one format throughout, so even instructions that are yet to be defined decode.
		for _, m := range []opcodeMap{map0F38, mapVEX0F38, mapEVEX0F38, mapEVEX5, mapEVEX6, mapXOP9} {
			table[m][op] = formatOf('m')
		}
		for _, m := range []opcodeMap{map0F3A, mapVEX0F3A, mapEVEX0F3A, mapXOP8} {
			table[m][op] = formatOf('B')
		}
		table[mapXOP10][op] = formatOf('Z')
		for m := mapEVEX4; m <= mapEVEX4NDNF; m++ {
			table[m][op] = formatOf(map4Grid[op])
		}
	}
	table[mapVector7][0xf6], table[mapVector7][0xf8] = formatOf('Z'), formatOf('Z')
	table[mapEVEX0F][0x77] = formatOf('x')

	// The cases of Inst.refine.
	one, two := &table[mapOneByte], &table[map0F]
	one[0x8d].unusual = registerVariants
	one[0x8f].unusual = ^digits(0)
	one[0xc6].unusual, one[0xc7].unusual = ^digits(0), ^digits(0)
	one[0xf6].unusual, one[0xf7].unusual = digits(0, 1), digits(0, 1)
	one[0xfe].unusual, one[0xff].unusual = ^digits(0, 1), ^digits(0, 1, 6)
	for op := 0x20; op <= 0x23; op++ {
		two[op].unusual = allVariants
	}
	return table
}

func formatOf(letter byte) format {
	f := format{valid: true}
	switch letter {
	case 'm', 'B', 'Z', 'T':
		f.modrmMask = 0xff
	case 'x':
		return format{unusual: allVariants}
	case 'a':
		f.absolute, f.unusual = true, allVariants
	case 'q':
		f.wideImm = 4
	}
	switch letter {
	case 'b', 'B', 'i', 'j', 'l':
		f.immSize = 1
	case 'R', 'O':
		f.immSize = 2
	case 'e':
		f.immSize = 3
	case 'z', 'Z', 'q', 'I', 'J', 'c':
		f.immSize = 4
	}
	switch letter {
	case 'c':
		f.flow = Call
	case 'j', 'J':
		f.flow = Jump
	case 'i', 'I':
		f.flow = CondJump
	case 'r', 'R':
		f.flow = Return
	case 't', 'T':
		f.flow = Trap
	case 'l', 'o', 'O':
		f.flow = OddBranch
	}
	return f
}

// addressing is what a ModRM byte says about the bytes that follow it.
type addressing struct {
	variant  variantSet
	size     uint8 // of ModRM and SIB
	dispSize uint8
	total    uint8 // of all three
	// form is the digit, then a bit for a register, and one for a RIP-relative operand.
	form uint8
	_    uint16
}

// addressings is indexed by the ModRM byte and, above it, the base field of the byte after it.
var addressings = buildAddressings()

func buildAddressings() (table [8 << 8]addressing) {
	for index := range table {
		mod, digit, base := index>>6&3, index>>3&7, index&7
		a := addressing{variant: 1 << digit, size: 1}
		if mod != 3 && base == 4 {
			a.size, base = 2, index>>8
		}
		switch {
		case mod == 3:
			a.variant <<= 8
		case mod == 1:
			a.dispSize = 1
		case mod == 2 || base == 5:
			a.dispSize = 4
		}
		a.total, a.form = a.size+a.dispSize, uint8(digit)|oneIf(mod == 3)<<3|oneIf(index&0xc7 == 5)<<4
		table[index] = a
	}
	return table
}

var legacyPrefixes = [256]prefixSet{
	0x66: prefix66, 0x67: prefix67, 0xf0: prefixLock, 0xf2: prefixF2, 0xf3: prefixF3,
	0x64: prefixFS, 0x65: prefixGS,
	0x26: prefixIgnored, 0x2e: prefixIgnored, 0x36: prefixIgnored, 0x3e: prefixIgnored,
}
