package unwind

import (
	"errors"
	"fmt"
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
	opArgsSize         = 0x2e
	opNegativeOffset   = 0x2f
	opAdvance          = 0x40
	opOffset           = 0x80
	opRestore          = 0xc0

	inlineMask = 0x3f
)

// instruction is a CFI instruction in normal form: of opcodes that differ
// only in encoding one stands for all, and value is in bytes.
type instruction struct {
	op    byte
	reg   uint32
	value int64 // for expressions and set_loc, the size of the operand that ends the instruction
}

func (r *reader) register() uint32 { return r.narrow(r.uleb()) }

func (r *reader) bounded(value int64) int64 {
	const limit = 1 << 40
	if value > limit || value < -limit {
		r.fail(errRange)
		return 0
	}
	return value
}

func (r *reader) unsigned() int64 { return r.bounded(int64(r.uleb())) }
func (r *reader) signed() int64   { return r.bounded(r.sleb()) }
func (r *reader) block() int64    { return int64(len(r.bytes(r.uleb()))) }

func (r *reader) instruction(c *cie) instruction {
	op := r.byte()
	switch inline := op & inlineMask; op &^ inlineMask {
	case opAdvance:
		return instruction{opAdvance, 0, int64(inline) * c.codeAlign}
	case opOffset:
		return instruction{opOffset, uint32(inline), r.unsigned() * c.dataAlign}
	case opRestore:
		return instruction{opRestore, uint32(inline), 0}
	}
	switch op {
	case opNop, opRememberState, opRestoreState:
		return instruction{op, 0, 0}
	case opSetLoc:
		start := r.pos
		r.number(c.codeEncoding)
		return instruction{op, 0, int64(r.pos - start)}
	case opAdvance1:
		return instruction{opAdvance, 0, int64(r.byte()) * c.codeAlign}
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
		return instruction{op, 0, int64(r.narrow(r.uleb()))}
	case opDefCFAExpression:
		return instruction{op, 0, r.block()}
	case opExpression, opValExpression:
		return instruction{op, r.register(), r.block()}
	}
	r.fail(fmt.Errorf("unknown CFI opcode %#x", op))
	return instruction{}
}

// operand returns the expression or address of the instruction just read.
func (r *reader) operand(in instruction) []byte { return r.data[r.pos-int(in.value) : r.pos] }

// The DW_OP opcodes that have operands, or that bound a run of ones that have none.
const (
	exprAddr        = 0x03
	exprDeref       = 0x06
	exprConst1u     = 0x08
	exprConst8s     = 0x0f
	exprConstu      = 0x10
	exprConsts      = 0x11
	exprDup         = 0x12
	exprPick        = 0x15
	exprPlus        = 0x22
	exprPlusUconst  = 0x23
	exprXor         = 0x27
	exprEq          = 0x29
	exprNe          = 0x2e
	exprLit0        = 0x30
	exprReg0        = 0x50
	exprBreg0       = 0x70
	exprRegx        = 0x90
	exprBregx       = 0x92
	exprDerefSize   = 0x94
	exprNop         = 0x96
	exprEncodedAddr = 0xf1
)

var errReadsPC = errors.New("CFI reads the instruction pointer")

// checkExpression says why an expression might mean something else at another address.
func checkExpression(expression []byte, pc uint32) error {
	r := reader{data: expression}
	for r.more() {
		if reg, _, reads := r.operation(); reads && reg == pc {
			r.fail(errReadsPC)
		}
	}
	return r.err
}

// operation reads one operation of an expression, and reports whether that pushes a register plus an offset.
func (r *reader) operation() (reg uint32, offset int64, readsRegister bool) {
	switch op := r.byte(); {
	case op == exprAddr, op == exprEncodedAddr:
		r.fail(errors.New("CFI expression holds an address"))
	case op >= exprConst1u && op <= exprConst8s:
		r.bytes(1 << ((op - exprConst1u) / 2))
	case op == exprConstu, op == exprConsts, op == exprPlusUconst:
		r.leb()
	case op == exprPick, op == exprDerefSize:
		r.byte()
	case op >= exprReg0 && op < exprBreg0:
		return uint32(op - exprReg0), 0, true
	case op >= exprBreg0 && op < exprRegx:
		return uint32(op - exprBreg0), r.sleb(), true
	case op == exprRegx:
		return r.register(), 0, true
	case op == exprBregx:
		return r.register(), r.sleb(), true
	case op == exprDeref, op == exprNop, op >= exprDup && op <= exprXor,
		op >= exprEq && op <= exprNe, op >= exprLit0 && op < exprReg0:
	default:
		r.fail(fmt.Errorf("unsupported opcode %#x in a CFI expression", op))
	}
	return 0, 0, false
}
