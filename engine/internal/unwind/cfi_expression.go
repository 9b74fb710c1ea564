package unwind

import (
	"errors"
	"fmt"
)

// The DW_OP opcodes that we need by name. Of a run of similar ones, only the first and the last are listed.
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

// checkExpression returns an error if an expression might mean something else once its code has moved.
// pc is the DWARF number of the instruction pointer.
func checkExpression(expression []byte, pc uint32) error {
	r := readerOf(expression)
	for r.More() {
		if reg, _, reads := r.operation(); reads && reg == pc {
			r.Fail(errReadsPC)
		}
	}
	return r.Err
}

// operation reads one operation of an expression, and reports whether that pushes a register plus an offset.
func (r *reader) operation() (reg uint32, offset int64, readsRegister bool) {
	switch op := r.Byte(); {
	case op == exprAddr, op == exprEncodedAddr:
		r.Fail(errors.New("CFI expression holds an address"))
	case op >= exprConst1u && op <= exprConst8s:
		r.Bytes(1 << ((op - exprConst1u) / 2))
	case op == exprConstu, op == exprConsts, op == exprPlusUconst:
		r.ULEB()
	case op == exprPick, op == exprDerefSize:
		r.Byte()
	case op >= exprReg0 && op < exprBreg0:
		return uint32(op - exprReg0), 0, true
	case op >= exprBreg0 && op < exprRegx:
		return uint32(op - exprBreg0), r.SLEB(), true
	case op == exprRegx:
		return r.register(), 0, true
	case op == exprBregx:
		return r.register(), r.SLEB(), true
	case op == exprDeref, op == exprNop, op >= exprDup && op <= exprXor,
		op >= exprEq && op <= exprNe, op >= exprLit0 && op < exprReg0:
	default:
		r.Fail(fmt.Errorf("unsupported opcode %#x in a CFI expression", op))
	}
	return 0, 0, false
}
