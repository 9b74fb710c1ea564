package amd64

import (
	"bytes"
	"slices"
)

// sweepSlotSize leaves room for a disassembler to find its feet after an invalid instruction.
const sweepSlotSize = 20

// sweep is a list of instructions. Each is filled up to sweepSlotSize with bytes that serve as its
// immediate, and whose rest reads as one NOP.
type sweep [][]byte

func (s *sweep) add(escape, opcodes, digits []byte) {
	for _, opcode := range opcodes {
		for _, digit := range digits {
			for _, operand := range [][]byte{{0xc7 | digit<<3}, {0x04 | digit<<3, 0x4b}} { // rdi or bh; [rbx+rcx*2]
				slot := slices.Concat(escape, []byte{opcode}, operand, bytes.Repeat([]byte{0x66}, sweepSlotSize))
				*s = append(*s, append(slot[:sweepSlotSize-2], 0x90, 0x90))
			}
		}
	}
}

func everyOpcode() (all []byte) {
	for opcode := range 256 {
		all = append(all, byte(opcode))
	}
	return all
}

func unprefixedOpcodes() []byte {
	return slices.DeleteFunc(everyOpcode(), func(opcode byte) bool {
		return opcode&0xf0 == 0x40 || slices.Contains([]byte("\x0f\x26\x2e\x36\x3e\x62\x64\x65\x66\x67\x9b\xc4\xc5\xd5\xf0\xf2\xf3"), opcode)
	})
}

// sweepOpcodes returns every opcode of every map before APX, with each mandatory prefix, operand size
// and operand form. The numbers come from the manuals, not from the decoder's tables.
func sweepOpcodes() [][]byte {
	var slots sweep
	add, all, unprefixed := slots.add, everyOpcode(), unprefixedOpcodes()
	everyDigit, oneDigit := []byte{0, 1, 2, 3, 4, 5, 6, 7}, []byte{2}
	groups := []byte{0x01, 0x02, 0x12, 0x49, 0x71, 0x72, 0x73, 0xae, 0xc6, 0xc7, 0xd8, 0xf0, 0xf3}
	addMap := func(escape ...byte) {
		add(escape, all, oneDigit)
		add(escape, groups, everyDigit)
	}

	for _, prefix := range [][]byte{nil, {0x66}, {0xf3}, {0xf2}} {
		for _, rex := range [][]byte{nil, {0x45}, {0x48}} {
			add(slices.Concat(prefix, rex), unprefixed, everyDigit)
			add(slices.Concat(prefix, rex, []byte{0x0f}), all, everyDigit)
			addMap(slices.Concat(prefix, rex, []byte{0x0f, 0x38})...)
			addMap(slices.Concat(prefix, rex, []byte{0x0f, 0x3a})...)
		}
	}
	for pp := range byte(4) {
		addMap(0xc5, 0x78|pp)
		for _, w := range []byte{0, 0x80} {
			for _, m := range []byte{1, 2, 3} {
				addMap(0xc4, 0xe0|m, w|0x78|pp)
				addMap(0xc4, 0x40|m, w|0x7c|pp)
			}
			add([]byte{0xc4, 0xe2, w | 0x30 | pp}, all[0xe0:], everyDigit) // with r9 as the extra operand
			for _, m := range []byte{1, 2, 3, 5, 6} {
				addMap(0x62, 0xf0|m, w|0x7c|pp, 0x08)
				addMap(0x62, 0x50|m, w|0x7c|pp, 0x49)
			}
			if pp == 0 {
				for _, m := range []byte{8, 9, 10} {
					addMap(0x8f, 0xe0|m, w|0x78)
				}
			}
		}
	}
	return slots
}
