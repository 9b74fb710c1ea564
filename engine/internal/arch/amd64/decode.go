package amd64

import "encoding/binary"

// Decode decodes the instruction at the start of code. It returns false, leaving inst undefined, if
// that is invalid or cut short.
//
// Not every encoding that faults is refused: an unassigned opcode in a map where all have the same
// format decodes, for one. A REX prefix that does not stand last is refused.
func Decode(code []byte, inst *Inst) bool {
	if len(code) < MaxInstSize {
		return decodeAny(code, inst)
	}
	// Nine instructions in ten are [REX] [0F] opcode operands. Which parts are there is too random
	// for a branch predictor, so they are taken apart by arithmetic.
	word := binary.LittleEndian.Uint64(code)
	hasREX := oneIf(word&0xf0 == 0x40)
	rex := uint8(word) & -hasREX
	word >>= hasREX * 8 & 63
	escaped := oneIf(uint8(word) == 0x0f)
	word >>= escaped * 8 & 63
	f := &formats[escaped&1][uint8(word)]
	a := &addressings[word>>8&0x7ff]
	if f.unusual&a.variant != 0 {
		return decodeAny(code, inst)
	}
	dispOff := hasREX + escaped + 1 + a.size&f.modrmMask
	dispSize := a.dispSize & f.modrmMask
	immSize := f.immSize + rex>>1&f.wideImm
	inst.Len = dispOff + dispSize + immSize
	inst.Flow = f.flow
	inst.DispOff, inst.DispSize = dispOff, dispSize
	inst.ImmOff, inst.ImmSize = dispOff+dispSize, immSize
	inst.opcodeMap, inst.opcode = opcodeMap(escaped), uint8(word)
	inst.modrm = uint8(word>>8)&f.modrmMask | noModRM&^f.modrmMask
	inst.rex, inst.prefixes, inst.vex = rex, 0, 0
	return true
}

func oneIf(condition bool) uint8 {
	if condition {
		return 1
	}
	return 0
}

// decodeAny is Decode for all instructions.
func decodeAny(code []byte, i *Inst) bool {
	*i = Inst{modrm: noModRM}
	code = code[:min(len(code), MaxInstSize)]
	pos := 0
	for ; pos < len(code) && legacyPrefixes[code[pos]] != 0; pos++ {
		p := legacyPrefixes[code[pos]]
		if p&(prefixF2|prefixF3) != 0 {
			i.prefixes &^= prefixF2 | prefixF3 // the last one counts
		}
		i.prefixes |= p
	}
	word := load(code, pos)
	if word&0xf0 == 0x40 {
		i.rex = uint8(word)
		word >>= 8
		pos++
	}
	escapeSize, ok := i.decodeEscape(word)
	word >>= escapeSize * 8 & 63
	i.opcode = uint8(word)
	f := &formats[i.opcodeMap][i.opcode]
	if !ok || !f.valid {
		return false
	}

	i.DispOff = uint8(pos) + escapeSize + 1
	i.Flow, i.ImmSize = f.flow, f.immSize+i.rex>>1&f.wideImm
	switch {
	case f.absolute && i.isAbsoluteJump():
		i.Flow, i.ImmSize = IndirectJump, 8
	case f.absolute:
		i.DispSize = 8 >> oneIf(i.has(prefix67))
	case f.modrmMask != 0:
		i.modrm = uint8(word >> 8)
		if !i.refine() {
			return false
		}
		a := &addressings[word>>8&0x700|uint64(i.modrm)]
		i.DispOff += a.size
		i.DispSize = a.dispSize
	}
	if i.narrow() && (i.opcodeMap <= map0F || i.opcodeMap.isMap4()) {
		if i.ImmSize == 4 {
			i.ImmSize = 2
		}
		if i.Flow != Next && i.Flow != Trap {
			i.Flow = OddBranch
		}
	}
	i.ImmOff = i.DispOff + i.DispSize
	i.Len = i.ImmOff + i.ImmSize
	return int(i.Len) <= len(code)
}

// load returns the eight bytes at pos, with zeros for those past the end.
func load(code []byte, pos int) uint64 {
	if pos+8 <= len(code) {
		return binary.LittleEndian.Uint64(code[pos:])
	}
	var padded [8]byte
	copy(padded[:], code[pos:])
	return binary.LittleEndian.Uint64(padded[:])
}

// decodeEscape reads the bytes at the low end of word that choose the opcode map, and returns their number.
func (i *Inst) decodeEscape(word uint64) (size uint8, ok bool) {
	second, third, fourth := uint8(word>>8), uint8(word>>16), uint8(word>>24)
	selector := opcodeMap(second & 0x1f)
	switch uint8(word) {
	case 0x0f:
		switch second {
		case 0x38:
			i.opcodeMap = map0F38
		case 0x3a:
			i.opcodeMap = map0F3A
		default:
			i.opcodeMap = map0F
			return 1, true
		}
		return 2, true
	case 0xc5:
		return 2, i.setVector(mapVEX0F, second|0x60, second&0x7f, second>>2&1)
	case 0xc4:
		if selector == 7 {
			return 3, i.setVector(mapVector7, second, third, third>>2&1)
		}
		return 3, 1 <= selector && selector <= 3 && i.setVector(mapVEX0F+selector-1, second, third, third>>2&1)
	case 0x8f:
		if selector < 8 {
			return 0, true // pop
		}
		return 3, selector <= 10 && third&3 == 0 && i.setVector(mapXOP8+selector-8, second, third, third>>2&1)
	case 0x62:
		return 4, i.decodeEVEX(second, third, fourth, uint8(word>>32))
	case rex2Prefix:
		return 2, i.decodeREX2(second, third)
	}
	return 0, true
}

var impliedPrefixes = [4]prefixSet{0, prefix66, prefixF3, prefixF2}

// setVector takes in the two payload bytes that VEX, EVEX and XOP lay out alike.
func (i *Inst) setVector(m opcodeMap, rxb, wvvvvpp, length uint8) bool {
	if i.rex != 0 || i.has(prefix66|prefixF2|prefixF3|prefixLock) {
		return false
	}
	i.opcodeMap = m
	i.rex = 0x40 | wvvvvpp>>7*rexW | ^rxb>>5
	i.prefixes |= impliedPrefixes[wvvvvpp&3]
	i.vex = ^wvvvvpp>>3&15 | length<<4
	return true
}

// refine deals with the opcodes whose format, flow or validity depends on ModRM or a prefix.
func (i *Inst) refine() bool {
	const in0F = uint16(map0F) << 8
	digit, m := i.digit(), i.opcodeMap
	if m.isMap4() {
		if i.opcode == 0xff { // it has no branches
			return digit <= 1 || digit == 6
		}
		m = mapOneByte
	}
	switch uint16(m)<<8 | uint16(i.opcode) {
	case 0x8d:
		return i.mod() != 3
	case 0x8f:
		return digit == 0
	case 0xc6, 0xc7:
		if i.opcode == 0xc7 && i.modrm == 0xf8 {
			i.Flow = OddBranch // xbegin
		}
		return digit == 0 || i.modrm == 0xf8
	case 0xf6, 0xf7:
		if digit <= 1 { // test
			i.ImmSize = 1 + i.opcode&1*3
		}
	case 0xfe:
		return digit <= 1
	case 0xff:
		switch digit {
		case 2:
			i.Flow = IndirectCall
		case 4:
			i.Flow = IndirectJump
		case 3, 5:
			i.Flow = OddBranch
			return i.mod() != 3
		}
		return digit != 7
	case in0F | 0x01:
		if i.modrm == 0xec && i.has(prefixF3) { // uiret
			i.Flow = OddBranch
		}
	case in0F | 0x20, in0F | 0x21, in0F | 0x22, in0F | 0x23:
		i.modrm |= 0xc0 // moves of control and debug registers ignore mod
	case in0F | 0x78:
		if i.has(prefix66 | prefixF2) { // extrq, insertq
			i.ImmSize = 2
		}
	}
	return true
}
