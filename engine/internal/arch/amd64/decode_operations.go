package amd64

// operation is what an instruction does, as far as its opcode, /digit and mandatory prefix tell.
type operation struct {
	implied      RegSet // written without being named
	traits       traitSet
	kind         kind
	access       Access
	reads, kills FlagSet
}

type traitSet uint16

const (
	toReg         traitSet = 1 << iota // writes the general register in ModRM.reg
	toRM                               // ... in ModRM.rm
	toOpcodeReg                        // ... in the opcode's low bits
	toVexReg                           // ... in the vector prefix
	byteSized                          // those registers are one byte wide
	impliedMemory                      // has a memory operand but no ModRM for it
	vectorIndex                        // the SIB index is a vector register
	repeatable                         // rep repeats it RCX times, perhaps none
	countedByImm                       // leaves the flags alone if the immediate count is zero
)

// kind is the class of an operation in loose shapes. Profiles hold these numbers, so new kinds go at the end.
type kind uint8

const (
	kindOther kind = iota // told apart by opcode
	kindAdd               // the next eight are in the order of their /digits
	kindOr
	kindAddCarry
	kindSubBorrow
	kindAnd
	kindSub
	kindXor
	kindCompare
	kindTest
	kindMove
	kindStore
	kindAddress
	kindExchange
	kindPush
	kindPop
	kindMultiply
	kindDivide
	kindNot
	kindNegate
	kindShiftLeft
	kindShiftRight
	kindRotate
	kindBitTest
	kindString
	kindCondMove
	kindCondSet
	kindCondJump
	kindCall
	kindIndirectCall
	kindIndirectJump
	kindReturn
	kindNone // NOPs and jumps
)

// operationTable gives most opcodes one operation, and the others one for each key.
type operationTable struct {
	slots      [mapCount][256]operationSlot
	operations []operation
}

type operationSlot struct {
	first   uint16
	keyMask uint16
}

// A key is a /digit, then a bit for a register operand, then two for the mandatory prefix.
const keyCount = 64

var operations = buildOperations()

func (i *Inst) operation() *operation {
	key := i.digit() | oneIf(i.mod() == 3)<<3 | uint8(i.mandatoryPrefix())<<4
	slot := operations.slots[i.opcodeMap][i.opcode]
	return &operations.operations[slot.first+uint16(key)&slot.keyMask]
}

// mandatoryPrefix is a prefix that may choose between instructions with one opcode.
type mandatoryPrefix uint8

const (
	bare mandatoryPrefix = iota
	with66
	withF3
	withF2
)

// F2 and F3 outrank 66, which then only sets the operand size.
var mandatoryPrefixes = [8]mandatoryPrefix{bare, with66, withF3, withF3, withF2, withF2}

func (i *Inst) mandatoryPrefix() mandatoryPrefix { return mandatoryPrefixes[i.prefixes&7] }

// selection is a set of encodings in a table under construction.
type selection struct {
	table    *operationTable
	maps     []opcodeMap
	opcodes  []uint8
	variants variantSet
	prefixes uint8 // a bit for each mandatoryPrefix
}

const anyPrefix = 0xf

func (t *operationTable) in(maps ...opcodeMap) selection {
	return selection{table: t, maps: maps, variants: allVariants, prefixes: anyPrefix}
}

func (s selection) op(opcodes ...uint8) selection {
	s.opcodes = opcodes
	return s
}

func (s selection) span(first, last uint8) selection {
	s.opcodes = nil
	for opcode := int(first); opcode <= int(last); opcode++ {
		s.opcodes = append(s.opcodes, uint8(opcode))
	}
	return s
}

func (s selection) digit(ds ...uint8) selection { return s.only(digits(ds...)) }

func (s selection) only(variants variantSet) selection {
	s.variants &= variants
	return s
}

func (s selection) prefix(prefixes ...mandatoryPrefix) selection {
	s.prefixes = 0
	for _, p := range prefixes {
		s.prefixes |= 1 << p
	}
	return s
}

// do gives the selected encodings the operation op, in place of what they had.
func (s selection) do(op operation) {
	t := s.table
	shared := operationSlot{first: uint16(len(t.operations))}
	t.operations = append(t.operations, op)
	for _, m := range s.maps {
		for _, opcode := range s.opcodes {
			slot := &t.slots[m][opcode]
			if s.variants == allVariants && s.prefixes == anyPrefix {
				*slot = shared
				continue
			}
			keyed := t.split(slot)
			for key := range keyed {
				if s.variants>>(key&15)&1 != 0 && s.prefixes>>(key>>4)&1 != 0 {
					keyed[key] = op
				}
			}
		}
	}
}

// sized is do for opcodes whose byte form has the low bit clear and whose full-size form has it set.
// The selection names the byte forms.
func (s selection) sized(op operation) {
	full := make([]uint8, len(s.opcodes))
	for n, opcode := range s.opcodes {
		full[n] = opcode | 1
	}
	s.op(full...).do(op)
	op.traits |= byteSized
	s.do(op)
}

// derive gives an opcode the operations of another, each passed through change.
func (t *operationTable) derive(m opcodeMap, opcode uint8, fromMap opcodeMap, from uint8, change func(operation) operation) {
	source := t.slots[fromMap][from]
	t.slots[m][opcode] = operationSlot{first: uint16(len(t.operations)), keyMask: source.keyMask}
	for key := range source.keyMask + 1 {
		t.operations = append(t.operations, change(t.operations[source.first+key]))
	}
}

// split gives slot an operation for each key, if it has only one, and returns them.
func (t *operationTable) split(slot *operationSlot) []operation {
	if slot.keyMask == 0 {
		op := t.operations[slot.first]
		*slot = operationSlot{first: uint16(len(t.operations)), keyMask: keyCount - 1}
		for range keyCount {
			t.operations = append(t.operations, op)
		}
	}
	return t.operations[slot.first:][:keyCount]
}
