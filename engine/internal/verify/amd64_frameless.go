package verify

import (
	"slices"
	"strconv"
	"strings"
	"sync"
)

// An inlined copy runs with no return address on the stack, and unwinds as its caller does. So it may not
// use the stack pointer, nor write a register that the caller's unwind rules take to be preserved.
// The inliner lists what it refuses. This file lists what is allowed, and reads the bytes by itself.

// runsWithoutFrame reports whether the instruction may stand in an inlined copy. It must be one that decodes.
func runsWithoutFrame(code []byte) bool {
	const rbx, rsp, rbp, r12, r15 = 3, 4, 5, 12, 15
	e := readEncoding(code)
	i := slices.IndexFunc(allowedByOpcode()[e.opcode], func(a *allowed) bool { return a.matches(&e) })
	if i < 0 {
		return false
	}
	form := allowedByOpcode()[e.opcode][i]
	results := form.results
	if results&orNewDestination != 0 && e.newDestination {
		results = inVVVV
	} else if results&orReversed != 0 && e.noFlags {
		results = inRM
	}
	// Vector registers are not told from the general ones of the same number.
	harmless := func(field fields, register uint8) bool {
		if results&field == 0 {
			return register != rsp
		}
		if results&oneByte != 0 && !e.extended {
			register %= 4 // the upper four are %ah to %bh
		}
		return register != rbx && register != rsp && register != rbp && (register < r12 || register > r15)
	}
	switch {
	case !harmless(inVVVV, e.vvvv):
		return false
	case results&noModRM != 0:
		return results&inOpcode == 0 || harmless(inOpcode, e.highB|e.opcode&7)
	case form.digits == "" && !harmless(inReg, e.highR|e.modrm>>3&7):
		return false
	case e.modrm>>6 == 3:
		return harmless(inRM, e.highB|e.modrm&7)
	}
	// Only a SIB byte can name the stack pointer, and only as the base.
	return e.modrm&7 != 4 || e.highB|e.sib&7 != rsp
}

// callThroughSameOperand returns the call that goes where an indirect jump does.
func callThroughSameOperand(jump []byte) []byte {
	const callDigit = 2
	e, call := readEncoding(jump), slices.Clone(jump)
	call[e.modrmAt] = e.modrm&0o307 | callDigit<<3
	return call
}

// fields says which of an instruction's fields name a general register that is written.
type fields uint8

const (
	inReg fields = 1 << iota
	inRM
	inVVVV
	inOpcode
	oneByte
	noModRM
	orNewDestination // with APX's ND, only vvvv
	orReversed       // with APX's NF, only rm
)

// allowed is a set of harmless instructions. The registers that they write without naming them are all scratch.
type allowed struct {
	maps opcodeMaps
	// opcodes is a list of hexadecimal numbers and ranges, and prefixes one of mandatory prefixes, or empty for any.
	opcodes, prefixes string
	// digits is empty unless ModRM's reg field extends the opcode.
	digits  string
	results fields
}

func (a *allowed) matches(e *encoding) bool {
	return a.maps&e.opcodeMap != 0 && (a.prefixes == "" || strings.Contains(a.prefixes, e.prefix)) &&
		(a.digits == "" || strings.IndexByte(a.digits, '0'+e.modrm>>3&7) >= 0)
}

const anyDigit = "01234567"

// The first line that matches counts.
var allowedInstructions = []allowed{
	// Arithmetic, with its promoted forms.
	{legacy1 | evex4, "00 08 10 18 20 28 30", "", "", inRM | oneByte | orNewDestination},
	{legacy1 | evex4, "01 09 11 19 21 29 31", "", "", inRM | orNewDestination},
	{legacy1 | evex4, "02 0a 12 1a 22 2a 32", "", "", inReg | oneByte | orNewDestination},
	{legacy1 | evex4, "03 0b 13 1b 23 2b 33", "", "", inReg | orNewDestination},
	{legacy1 | evex4, "38-3b 84 85", "", "", 0},
	{legacy1 | evex4, "69 6b", "", "", inReg},
	{legacy1 | evex4, "80 81 83", "", "7", 0},
	{legacy1 | evex4, "80 c0 d0 d2", "", anyDigit, inRM | oneByte | orNewDestination},
	{legacy1 | evex4, "81 83 c1 d1 d3", "", anyDigit, inRM | orNewDestination},
	{legacy1 | evex4, "f6 f7", "", "014567", 0},
	{legacy1 | evex4, "f6", "", "23", inRM | oneByte | orNewDestination},
	{legacy1 | evex4, "f7", "", "23", inRM | orNewDestination},
	{legacy1 | evex4, "fe", "", "01", inRM | oneByte | orNewDestination},
	{legacy1 | evex4, "ff", "", "01", inRM | orNewDestination},
	{legacy1, "04 05 0c 0d 14 15 1c 1d 24 25 2c 2d 34 35 3c 3d a8 a9", "", "", noModRM},

	// Moves and exchanges.
	{legacy1, "88", "", "", inRM | oneByte},
	{legacy1, "89 8c", "", "", inRM},
	{legacy1 | legacy38 | evex4, "8a", "", "", inReg | oneByte},
	{legacy1 | legacy38 | evex4, "8b", "", "", inReg},
	{legacy1, "63 8d", "", "", inReg},
	{legacy1, "86", "", "", inReg | inRM | oneByte},
	{legacy1, "87", "", "", inReg | inRM},
	{legacy1, "b0-b7", "", "", noModRM | inOpcode | oneByte},
	{legacy1, "90-97 b8-bf", "", "", noModRM | inOpcode},
	{legacy1, "c6", "", "0", inRM | oneByte},
	{legacy1, "c7", "", "0", inRM},
	{legacy1, "a0-a3", "", "", noModRM},

	// Sign extensions, strings, flags, x87, and the indirect jump.
	{legacy1, "98 99 9b 9e 9f a4-a7 aa-af d7 f5 f8 f9 fc fd", "", "", noModRM},
	{legacy1, "d8-df", "", anyDigit, 0},
	{legacy1, "ff", "", "4", 0},

	// The integer instructions of the other legacy maps.
	{legacy0F, "0d 18", "", anyDigit, 0},
	{legacy0F, "19-1d 1f a3", "", "", 0},
	{legacy0F, "0e 31 33", "", "", noModRM},
	{legacy0F, "40-4f af b6-b8 bc-bf", "", "", inReg},
	{legacy0F, "90-9f b0", "", "", inRM | oneByte},
	{legacy0F, "a4 a5 ab-ad b1 b3 bb", "", "", inRM},
	{legacy0F | vex0F | evex0F, "ae", "-- 66 f2", anyDigit, 0},
	{legacy0F, "ba", "", "01234", 0},
	{legacy0F, "ba", "", "567", inRM},
	{legacy0F, "c0", "", "", inReg | inRM | oneByte},
	{legacy0F, "c1", "", "", inReg | inRM},
	{legacy0F, "c7", "", "1", 0},
	{legacy0F, "c7", "", "67", inRM},
	{legacy0F, "c8-cf", "", "", noModRM | inOpcode},
	{legacy38, "f0", "-- 66 f2", "", inReg},
	{legacy38, "f1", "f2", "", inReg},
	{legacy38, "f1", "-- 66", "", 0},
	{legacy38, "f6", "66 f3", "", inReg},
	{legacy38, "f9", "--", "", 0},

	// Those of them that APX gives other opcodes.
	{evex4, "24 2c a5 ad", "", "", inRM | orNewDestination},
	{evex4, "40-4f", "f2", "", inRM},
	{evex4, "40-4f", "", "", inReg | orNewDestination | orReversed},
	{evex4, "66", "66 f3", "", inReg | orNewDestination},
	{evex4, "af", "", "", inReg | orNewDestination},
	{evex4, "60 f0 f1", "-- 66", "", inReg},
	{evex4, "88 f4 f5", "", "", inReg},
	{evex4, "61", "", "", inRM},
	{evex4, "f9", "", "", 0},

	// Integer instructions with a vector prefix.
	{vex38 | evex38, "e0-ef", "66", "", inReg},
	{vex38 | evex38, "f2 f5 f7", "", "", inReg},
	{vex38 | evex38, "f3", "", "123", inVVVV},
	{vex38 | evex38, "f6", "f2", "", inReg | inVVVV},
	{vex3A | evex3A, "f0", "f2", "", inReg},
	{xop9, "01 02", "", anyDigit, inVVVV},
	{xop9, "12", "", "1", inRM},
	{xop10, "10", "", "", inReg},

	// Vector instructions with a result in a general register.
	{legacy0F | vex0F | evex0F | evex5, "2c 2d", "f2 f3", "", inReg},
	{evex0F | evex5, "78 79", "f2 f3", "", inReg},
	{evex5, "6c 6d", "f2 f3", "", inReg},
	{legacy0F | vex0F | evex0F, "50 c5 d7", "", "", inReg},
	{vex0F | evex0F, "93", "", "", inReg},
	{legacy0F | vex0F | evex0F, "7e", "-- 66", "", inRM},
	{evex5, "7e", "66", "", inRM},
	{legacy3A | vex3A | evex3A, "14-17", "", "", inRM},

	// The other vector instructions.
	{legacy0F | vex0F, "77", "", "", noModRM},
	{legacy0F, "0f-17 28-2f 51-76 7c-7f c2-c4 c6 d0-fe", "", "", 0},
	{legacy0F, "78 79", "66 f2", "", 0},
	{legacy38, "00-7f 83-ef", "", "", 0},
	{vex38 | evex38, "00-df", "", "", 0},
	{legacy3A | vex3A | evex3A, "00-ef", "", "", 0},
	{vex0F | evex0F | evex5 | evex6 | xop8 | xop9 | xop10, "00-ff", "", "", 0},
}

var allowedByOpcode = sync.OnceValue(func() *[256][]*allowed {
	var table [256][]*allowed
	for i := range allowedInstructions {
		for span := range strings.FieldsSeq(allowedInstructions[i].opcodes) {
			first, _ := strconv.ParseUint(span[:2], 16, 8)
			last, _ := strconv.ParseUint(span[len(span)-2:], 16, 8)
			for opcode := first; opcode <= last; opcode++ {
				table[opcode] = append(table[opcode], &allowedInstructions[i])
			}
		}
	}
	return &table
})
