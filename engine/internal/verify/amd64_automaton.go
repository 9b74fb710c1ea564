package verify

import "sync"

// Most instructions are plain: they hold no address, and execution goes on after them. All that the proof needs
// of those is where they end. A finite automaton finds that with one table lookup for each byte, and marks every
// other instruction, and every one that it does not know, for the decoder. These are its states after each byte:
//
//	48 89 c7               mov %rax, %rdi        -  -  start
//	74 05                  je  .+7               beforeShortDistance  start
//	48 8d 3d xx xx xx xx   lea text(%rip), %rdi  -  -  marked  -  -  -  start
//
// passSimple goes from mark to mark. It checks the je by itself, and leaves the lea to the decoder.

// sweepState is what the automaton knows between two bytes. In a marked one, the byte before belongs to an instruction that may not be plain.
// The marked states count up from 0x80 and the others down from there. So all lie close together, and the top bit tells the kind.
type sweepState uint8

const (
	// In these two, the automaton takes the next byte for the first of an instruction.
	atStart, atMarkedStart sweepState = 0x7f, 0x80
	// In these two, the distance of a call or jump with no prefix comes next, and ends it. Their low bits are its size. No state lies between.
	beforeShortDistance, beforeNearDistance sweepState = 0x81, 0x84
)

func (s sweepState) isStart() bool { return s-atStart <= atMarkedStart-atStart }

func (s sweepState) isBeforeDistance() bool {
	return s-beforeShortDistance <= beforeNearDistance-beforeShortDistance
}

// maxStates bounds the span of the states, so that those which follow one byte fill one cache line.
const maxStates = 64

// automaton gives the next state for a byte and a state.
type automaton [256*maxStates + 256]sweepState

func (a *automaton) next(s sweepState, b byte) sweepState {
	return (*[256]sweepState)(a[maxStates*uint(b):])[s]
}

// Any field of four bytes or more may hold an address in code with a fixed place, so that has more marks.
var (
	automatonForPIC   = sync.OnceValue(func() *automaton { return newAutomaton(false) })
	automatonForFixed = sync.OnceValue(func() *automaton { return newAutomaton(true) })
)

// newAutomaton gives a number to each kind of progress that some bytes lead to.
func newAutomaton(isFixed bool) *automaton {
	a, found := &automaton{}, []progress{{}, unknown, distanceOf(1), distanceOf(4)}
	states := map[progress]sweepState{found[0]: atStart, found[1]: atMarkedStart, found[2]: beforeShortDistance, found[3]: beforeNearDistance}
	lowest, highest := atStart, beforeNearDistance
	for i := 0; i < len(found); i++ {
		from := int(states[found[i]])
		for b := range 256 {
			p := found[i].after(byte(b), isFixed)
			state, known := states[p]
			if !known {
				if p.isMarked {
					highest++
					state = highest
				} else {
					lowest--
					state = lowest
				}
				states[p], found = state, append(found, p)
			}
			a[maxStates*b+from] = state
		}
	}
	if highest-lowest >= maxStates {
		panic("the automaton has too many states")
	}
	return a
}

// progress is how far an instruction has been read. Its zero value is the start of one.
type progress struct {
	expects  instructionPart
	isMarked bool
	// These say that there was a prefix, that it was 66, and that there was a REX prefix with W.
	isPrefixed, isNarrow, isWide bool
	// rest is the size of the immediate, or of all that is left once no byte matters.
	rest uint8
	// These have a bit for each /digit: those that are not plain, and those that have no immediate.
	oddDigits, shortDigits uint8
	needsMemory            bool
}

type instructionPart uint8

const (
	firstByte instructionPart = iota
	afterPrefix
	afterREX
	secondOpcode
	thirdOpcode
	modRM
	// baseOfSIB is a SIB byte whose base decides whether there is a displacement.
	baseOfSIB
	anyBytes
	distance
)

// unknown leaves an instruction to the decoder, and guesses that it has ended.
var unknown = progress{isMarked: true}

func distanceOf(size uint8) progress { return progress{expects: distance, rest: size, isMarked: true} }

func skipping(size uint8, isMarked bool) progress {
	if size == 0 {
		return progress{isMarked: isMarked}
	}
	return progress{expects: anyBytes, rest: size, isMarked: isMarked}
}

func (p progress) after(b byte, isFixed bool) progress {
	switch {
	case p.expects == firstByte && (b == 0x66 || b == 0xf2 || b == 0xf3 || b == 0xf0 || b == 0x2e || b == 0x64):
		return progress{expects: afterPrefix, isPrefixed: true, isNarrow: b == 0x66}
	case p.expects <= afterPrefix && b>>4 == 4:
		return progress{expects: afterREX, isPrefixed: true, isNarrow: p.isNarrow && b&8 == 0, isWide: b&8 != 0}
	case p.expects <= afterREX:
		return p.afterOpcode(b, isFixed)
	case p.expects == secondOpcode:
		return p.afterSecondOpcode(b)
	case p.expects == thirdOpcode:
		return progress{expects: modRM, rest: p.rest}
	case p.expects == modRM:
		return p.afterModRM(b, isFixed)
	case p.expects == baseOfSIB && b&7 == 5:
		return skipping(4+p.rest, isFixed)
	case p.expects == baseOfSIB:
		return skipping(p.rest, isFixed && p.rest == 4)
	}
	return skipping(p.rest-1, false)
}

func (p progress) afterOpcode(op byte, isFixed bool) progress {
	// sized is the size of an immediate that goes by the operands', and full that of one that can't be a byte.
	sized, full := uint8(1), uint8(4)
	if p.isNarrow {
		full = 2
	}
	if op&1 != 0 {
		sized = full
	}
	switch {
	case op == 0x0f:
		return progress{expects: secondOpcode, isPrefixed: p.isPrefixed}
	case (op>>4 == 7 || op == 0xeb) && !p.isPrefixed:
		return distanceOf(1)
	case (op == 0xe8 || op == 0xe9) && !p.isPrefixed:
		return distanceOf(4)
	case op>>4 == 5, 0x90 <= op && op <= 0x99, op == 0xc9:
		return progress{}
	case op < 0x40 && op&6 == 4, op == 0xa8, op == 0xa9:
		return skipping(sized, isFixed && sized == 4)
	case op&^7 == 0xb0, op == 0x6a:
		return skipping(1, false)
	case op&^7 == 0xb8 && p.isWide:
		return skipping(8, isFixed)
	case op&^7 == 0xb8, op == 0x68:
		return skipping(full, isFixed && full == 4)
	case op < 0x40 && op&4 == 0, op == 0x63, 0x84 <= op && op <= 0x8b, op&^3 == 0xd0, op&^7 == 0xd8:
		return progress{expects: modRM}
	case op == 0x8d:
		return progress{expects: modRM, needsMemory: true}
	case op == 0x6b, op == 0x83, op == 0xc0, op == 0xc1:
		return progress{expects: modRM, rest: 1}
	case op == 0x69, op == 0x80, op == 0x81:
		return progress{expects: modRM, rest: sized}
	case op == 0xc6, op == 0xc7: // mov
		return progress{expects: modRM, rest: sized, oddDigits: 0b11111110}
	case op == 0xf6, op == 0xf7: // test, and arithmetic with one operand
		return progress{expects: modRM, rest: sized, shortDigits: 0b11111100}
	case op == 0xfe, op == 0xff && p.isNarrow: // inc, dec
		return progress{expects: modRM, oddDigits: 0b11111100}
	case op == 0xff: // also call and push
		return progress{expects: modRM, oddDigits: 0b10111000}
	}
	return unknown
}

func (p progress) afterSecondOpcode(op byte) progress {
	switch row := op >> 4; {
	case row == 8 && !p.isPrefixed:
		return distanceOf(4)
	case op == 0x38:
		return progress{expects: thirdOpcode}
	case op == 0x3a:
		return progress{expects: thirdOpcode, rest: 1}
	case op&^7 == 0xc8:
		return progress{}
	case op&^3 == 0x70, op == 0xa4, op == 0xac, op == 0xba, op == 0xc2, 0xc4 <= op && op <= 0xc6:
		return progress{expects: modRM, rest: 1}
	case row == 1, op&^7 == 0x28, 4 <= row && row <= 6, 0x74 <= op && op <= 0x76, op&^3 == 0x7c, row == 9,
		op == 0xa3, op == 0xab, op == 0xaf, row == 0xb && op != 0xb9, op == 0xc0, op == 0xc1, row >= 0xd && op != 0xff:
		return progress{expects: modRM}
	}
	return unknown
}

func (p progress) afterModRM(b byte, isFixed bool) progress {
	mod, digit, rm := b>>6, b>>3&7, b&7
	if p.shortDigits>>digit&1 != 0 {
		p.rest = 0
	}
	switch {
	case mod == 3 && p.needsMemory:
		return unknown
	case mod == 0 && rm == 4 && p.oddDigits>>digit&1 == 0:
		return progress{expects: baseOfSIB, rest: p.rest}
	case mod == 0 && rm == 5:
		return skipping(4+p.rest, true)
	}
	size := p.rest + [...]uint8{0, 1, 4, 0}[mod]
	if mod != 3 && rm == 4 {
		size++
	}
	return skipping(size, p.oddDigits>>digit&1 != 0 || isFixed && (mod == 2 || p.rest == 4))
}
