package unwind

import (
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// The DW_CFA opcodes. The last three hold an operand in their low six bits.
const (
	opNop              = 0x00
	opSetLoc           = 0x01
	opAdvance1         = 0x02
	opAdvance2         = 0x03
	opAdvance4         = 0x04
	opOffsetExtended   = 0x05
	opRestoreExtended  = 0x06
	opUndefined        = 0x07
	opSameValue        = 0x08
	opRegister         = 0x09
	opRememberState    = 0x0a
	opRestoreState     = 0x0b
	opDefCFA           = 0x0c
	opDefCFARegister   = 0x0d
	opDefCFAOffset     = 0x0e
	opDefCFAExpression = 0x0f
	opExpression       = 0x10
	opOffsetSigned     = 0x11
	opDefCFASigned     = 0x12
	opDefCFAOffsetSign = 0x13
	opValOffset        = 0x14
	opValOffsetSigned  = 0x15
	opValExpression    = 0x16
	opNegateRAState    = 0x2d
	opArgsSize         = 0x2e
	opNegativeOffset   = 0x2f
	opAdvance          = 0x40
	opOffset           = 0x80
	opRestore          = 0xc0

	inlineMask = 0x3f
)

// instruction is a CFI instruction in normal form. Opcodes that differ only in their encoding become
// one (opAdvance1, 2 and 4 all become opAdvance), and value is already multiplied by the CIE's alignment factor.
type instruction struct {
	op    byte
	reg   uint32
	value int64 // for expressions and set_loc, the size of the operand that ends the instruction
}

func (r *reader) register() uint32 { return r.narrow(r.ULEB()) }

// bounded fails for a value so large that multiplying it by an alignment factor could overflow.
func (r *reader) bounded(value int64) int64 {
	const limit = 1 << 40
	if value > limit || value < -limit {
		r.Fail(wire.ErrRange)
		return 0
	}
	return value
}

func (r *reader) unsigned() int64 { return r.bounded(int64(r.ULEB())) }
func (r *reader) signed() int64   { return r.bounded(r.SLEB()) }
func (r *reader) block() int64    { return int64(len(r.Bytes(r.ULEB()))) }

func (r *reader) instruction(c *cie) instruction {
	op := r.Byte()
	switch inline := op & inlineMask; op &^ inlineMask {
	case opAdvance:
		return instruction{opAdvance, 0, int64(inline) * c.codeAlign}
	case opOffset:
		return instruction{opOffset, uint32(inline), r.unsigned() * c.dataAlign}
	case opRestore:
		return instruction{opRestore, uint32(inline), 0}
	}
	switch op {
	case opNop, opRememberState, opRestoreState, opNegateRAState:
		return instruction{op, 0, 0}
	case opSetLoc:
		start := r.Pos
		r.number(c.codeEncoding)
		return instruction{op, 0, int64(r.Pos - start)}
	case opAdvance1:
		return instruction{opAdvance, 0, int64(r.Byte()) * c.codeAlign}
	case opAdvance2:
		return instruction{opAdvance, 0, int64(r.number(udata2)) * c.codeAlign}
	case opAdvance4:
		return instruction{opAdvance, 0, int64(r.number(udata4)) * c.codeAlign}
	case opOffsetExtended:
		return instruction{opOffset, r.register(), r.unsigned() * c.dataAlign}
	case opOffsetSigned:
		return instruction{opOffset, r.register(), r.signed() * c.dataAlign}
	case opNegativeOffset:
		return instruction{opOffset, r.register(), -r.unsigned() * c.dataAlign}
	case opValOffset:
		return instruction{opValOffset, r.register(), r.unsigned() * c.dataAlign}
	case opValOffsetSigned:
		return instruction{opValOffset, r.register(), r.signed() * c.dataAlign}
	case opRestoreExtended:
		return instruction{opRestore, r.register(), 0}
	case opUndefined, opSameValue, opDefCFARegister:
		return instruction{op, r.register(), 0}
	case opRegister:
		return instruction{op, r.register(), int64(r.register())}
	case opDefCFA:
		return instruction{op, r.register(), r.unsigned()}
	case opDefCFASigned:
		return instruction{opDefCFA, r.register(), r.signed() * c.dataAlign}
	case opDefCFAOffset:
		return instruction{op, 0, r.unsigned()}
	case opDefCFAOffsetSign:
		return instruction{opDefCFAOffset, 0, r.signed() * c.dataAlign}
	case opArgsSize:
		return instruction{op, 0, int64(r.narrow(r.ULEB()))}
	case opDefCFAExpression:
		return instruction{op, 0, r.block()}
	case opExpression, opValExpression:
		return instruction{op, r.register(), r.block()}
	}
	r.Fail(fmt.Errorf("unknown CFI opcode %#x", op))
	return instruction{}
}

// operand returns the expression or address of the instruction just read.
func (r *reader) operand(in instruction) []byte { return r.Data[r.Pos-int(in.value) : r.Pos] }
