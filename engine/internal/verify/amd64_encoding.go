package verify

// opcodeMaps has a bit for each table of opcodes under each kind of prefix, in the order of their selectors.
type opcodeMaps uint32

const (
	legacy1 opcodeMaps = 1 << iota
	legacy0F
	legacy38
	legacy3A
	vex0F
	vex38
	vex3A
	evex0F
	evex38
	evex3A
	evex4
	evex5
	evex6
	xop8
	xop9
	xop10
)

// encoding holds an instruction's fields up to its SIB byte, whether or not it has them all.
type encoding struct {
	// opcodeMap is 0 for one that is not known here.
	opcodeMap opcodeMaps
	// prefix is the mandatory one in hexadecimal, or "--".
	prefix             string
	opcode, modrm, sib uint8
	modrmAt            int
	// highR and highB are the upper bits of the registers in ModRM.reg, and in ModRM.rm or the base.
	highR, highB, vvvv uint8
	// extended says that a prefix has such bits.
	extended                bool
	newDestination, noFlags bool
}

// readEncoding follows the Intel manuals for the legacy, REX, VEX, EVEX and REX2 prefixes, and AMD's for XOP.
func readEncoding(code []byte) encoding {
	var padded [24]byte
	copy(padded[:15], code)
	e, b := encoding{opcodeMap: legacy1, prefix: "--"}, padded[:]
	for e.readLegacyPrefix(b[0]) {
		b = b[1:]
	}
	if b[0]>>4 == 4 {
		e.extended, e.highR, e.highB, b = true, bit(b[0], 2)<<3, bit(b[0], 0)<<3, b[1:]
	}
	switch {
	case b[0] == 0x0f && b[1] == 0x38:
		e.opcodeMap, b = legacy38, b[2:]
	case b[0] == 0x0f && b[1] == 0x3a:
		e.opcodeMap, b = legacy3A, b[2:]
	case b[0] == 0x0f:
		e.opcodeMap, b = legacy0F, b[1:]
	case b[0] == 0xd5:
		e.opcodeMap, e.extended = legacy1<<bit(b[1], 7), true
		e.highR, e.highB, b = bit(b[1], 6)<<4|bit(b[1], 2)<<3, bit(b[1], 4)<<4|bit(b[1], 0)<<3, b[2:]
		if e.opcodeMap == legacy1 && b[0] == 0xa1 {
			e.opcodeMap = 0 // jmpabs, and no move
		}
	case b[0] == 0xc5:
		e.readVector(b[1]|0x7f, b[1])
		e.opcodeMap, b = vex0F, b[2:]
	case b[0] == 0xc4:
		e.readVector(b[1], b[2])
		e.opcodeMap, b = selectMap(vex0F, vex3A, b[1]&31-1), b[3:]
	case b[0] == 0x8f && b[1]&31 >= 8:
		e.readVector(b[1], b[2])
		e.opcodeMap, b = selectMap(xop8, xop10, b[1]&31-8), b[3:]
	case b[0] == 0x62:
		e.readVector(b[1], b[2])
		e.highR, e.highB, e.vvvv = e.highR|bit(^b[1], 4)<<4, e.highB|bit(b[1], 3)<<4, e.vvvv|bit(^b[3], 3)<<4
		e.newDestination, e.noFlags = bit(b[3], 4) == 1, bit(b[3], 2) == 1
		e.opcodeMap, b = selectMap(evex0F, evex6, b[1]&7-1), b[4:]
	}
	e.opcode, e.modrm, e.sib, e.modrmAt = b[0], b[1], b[2], len(padded)-len(b)+1
	return e
}

func (e *encoding) readLegacyPrefix(b uint8) bool {
	switch b {
	case 0xf2:
		e.prefix = "f2"
	case 0xf3:
		e.prefix = "f3"
	case 0x66:
		if e.prefix == "--" {
			e.prefix = "66"
		}
	case 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x67, 0xf0:
	default:
		return false
	}
	return true
}

// readVector reads the two bytes that VEX, XOP and EVEX have in common, whose register bits are inverted.
func (e *encoding) readVector(first, second uint8) {
	e.extended, e.highR, e.highB = true, bit(^first, 7)<<3, bit(^first, 5)<<3
	e.vvvv, e.prefix = ^second>>3&15, [...]string{"--", "66", "f3", "f2"}[second&3]
}

// selectMap returns the map that comes n after first, unless that is past last.
func selectMap(first, last opcodeMaps, n uint8) opcodeMaps {
	if first<<n > last {
		return 0
	}
	return first << n
}

func bit(b uint8, n int) uint8 { return b >> n & 1 }

// isPlainReturn reports whether the instruction is a near return with no count of bytes to pop.
func isPlainReturn(code []byte) bool {
	e := readEncoding(code)
	return e.opcodeMap == legacy1 && e.opcode == 0xc3
}
