package dwarf

import (
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

const (
	opAddr           = 0x03
	opFormTLSAddress = 0x9b
	opAddrx          = 0xa1
	opGNUPushTLS     = 0xe0
	opGNUAddrIndex   = 0xfb
)

// followExpression updates the addresses in the expression at data[start:]. It returns data, or a changed copy of the same size.
func (e *editor) followExpression(data []byte, start int) (out []byte, changed bool, err error) {
	out = data
	edit := func() []byte {
		if !changed {
			out, changed, e.changed = slices.Clone(data), true, true
		}
		return out
	}
	r := wire.At(data, uint64(start))
	// Before one of these operators, the "address" is an offset in thread-local storage.
	isTLS := func() bool { return r.More() && (data[r.Pos] == opFormTLSAddress || data[r.Pos] == opGNUPushTLS) }
	for r.More() {
		op := r.Byte()
		switch at := r.Pos; op {
		case opAddr:
			old := r.Fixed(addressSize)
			if addr := e.virtual(old, e.pointer); addr != old && r.Err == nil && !isTLS() {
				wire.PutFixed(edit()[at:r.Pos], addr)
			}
		case opAddrx, opGNUAddrIndex:
			index := r.ULEB()
			old, err := e.addresses.at(index)
			if err != nil || r.Err != nil {
				return nil, false, errAddressIndex
			}
			addr := old
			if !isTLS() {
				addr = e.virtual(old, e.pointer)
			}
			e.changed = e.changed || addr != old
			switch slot := e.addresses.claim(index, addr); {
			case slot == index:
			case wire.ULEBSize(slot) <= r.Pos-at:
				wire.AppendPaddedULEB(edit()[:at], r.Pos-at, slot)
			case !e.isMovedCode(old):
				// The new index does not fit. A function's old address still works, but a variable's does not.
				return nil, false, errors.New("no room for an address in an expression")
			}
		default:
			if !skipOperands(&r, op, e.encoding) {
				return nil, false, fmt.Errorf("the expression operator %#x", op)
			}
		}
	}
	return out, changed, readError(&r)
}

// skipOperands steps over an operator's operands, and reports whether it knows the operator.
// It does not skip a nested expression, as in DW_OP_entry_value, so the caller reads that next.
func skipOperands(r *wire.Reader, op byte, enc encoding) bool {
	const (
		deref, const1u, const8s, constu, consts, pick, plusUconst, bra, skip = 0x06, 0x08, 0x0f, 0x10, 0x11, 0x15, 0x23, 0x28, 0x2f
		breg0, regx, fbreg, bregx, piece, derefSize, xderefSize, nop         = 0x70, 0x90, 0x91, 0x92, 0x93, 0x94, 0x95, 0x96
		pushObject, call2, call4, callRef, frameCFA, bitPiece                = 0x97, 0x98, 0x99, 0x9a, 0x9c, 0x9d
		implicitValue, stackValue, implicitPointer, constx, entryValue       = 0x9e, 0x9f, 0xa0, 0xa2, 0xa3
		constType, regvalType, derefType, xderefType, convert, reinterpret   = 0xa4, 0xa5, 0xa6, 0xa7, 0xa8, 0xa9
		gnuUninit, gnuImplicitPointer, gnuEntryValue, gnuConstType           = 0xf0, 0xf2, 0xf3, 0xf4
		gnuRegvalType, gnuDerefType, gnuConvert, gnuReinterpret              = 0xf5, 0xf6, 0xf7, 0xf9
		gnuParameterRef, gnuConstIndex, gnuVariableValue                     = 0xfa, 0xfc, 0xfd
	)
	switch op {
	case deref, nop, pushObject, opFormTLSAddress, frameCFA, stackValue, opGNUPushTLS, gnuUninit:
	case pick, derefSize, xderefSize:
		r.Byte()
	case bra, skip, call2:
		r.Bytes(2)
	case call4, gnuParameterRef:
		r.Bytes(4)
	case constu, consts, plusUconst, regx, fbreg, piece, constx, entryValue, convert, reinterpret, gnuEntryValue, gnuConvert, gnuReinterpret, gnuConstIndex:
		r.ULEB()
	case bregx, bitPiece, regvalType, gnuRegvalType:
		r.ULEB()
		r.ULEB()
	case derefType, xderefType, gnuDerefType:
		r.Byte()
		r.ULEB()
	case callRef, gnuVariableValue, implicitPointer, gnuImplicitPointer:
		r.Bytes(uint64(enc.spec(0, formRefAddr).width))
		if op == implicitPointer || op == gnuImplicitPointer {
			r.ULEB()
		}
	case implicitValue:
		r.Bytes(r.ULEB())
	case constType, gnuConstType:
		r.ULEB()
		r.Bytes(uint64(r.Byte()))
	default:
		if op >= const1u && op <= const8s {
			r.Bytes(1 << ((op - const1u) / 2))
		} else if op >= breg0 && op < regx {
			r.ULEB()
		}
		return op >= const1u && op < regx
	}
	return true
}
