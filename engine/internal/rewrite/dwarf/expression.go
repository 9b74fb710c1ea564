package dwarf

import (
	"errors"
	"fmt"
	"slices"
)

const (
	opAddr           = 0x03
	opFormTLSAddress = 0x9b
	opAddrx          = 0xa1
	opGNUPushTLS     = 0xe0
	opGNUAddrIndex   = 0xfb
)

// followExpression updates the addresses in the expression at data[start:], in a copy if any changes.
func (e *editor) followExpression(data []byte, start int) (out []byte, changed bool, err error) {
	out = data
	edit := func() []byte {
		if !changed {
			out, changed, e.changed = slices.Clone(data), true, true
		}
		return out
	}
	r := readerAt(data, uint64(start))
	isTLS := func() bool { return r.more() && (data[r.pos] == opFormTLSAddress || data[r.pos] == opGNUPushTLS) }
	for r.more() {
		op := r.byte()
		switch at := r.pos; op {
		case opAddr:
			old := r.fixed(addressSize)
			if addr := e.pointer(old); addr != old && !r.bad && !isTLS() {
				putFixed(edit()[at:r.pos], addr)
			}
		case opAddrx, opGNUAddrIndex:
			index := r.uleb()
			old, err := e.addresses.at(index)
			if err != nil || r.bad {
				return nil, false, errAddressIndex
			}
			addr := old
			if !isTLS() {
				addr = e.pointer(old)
			}
			e.changed = e.changed || addr != old
			switch slot := e.addresses.claim(index, addr); {
			case slot == index:
			case ulebSize(slot) <= r.pos-at:
				appendPaddedULEB(edit()[:at], r.pos-at, slot)
			case e.extentAt(old) == nil:
				// Either copy of a function will do, but a variable has only one place.
				return nil, false, errors.New("no room for an address in an expression")
			}
		default:
			if !r.skipOperands(op, e.encoding) {
				return nil, false, fmt.Errorf("the expression operator %#x", op)
			}
		}
	}
	return out, changed, r.err()
}

// skipOperands reports whether it knows the operator. It steps into nested expressions.
func (r *reader) skipOperands(op byte, enc encoding) bool {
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
		r.byte()
	case bra, skip, call2:
		r.bytes(2)
	case call4, gnuParameterRef:
		r.bytes(4)
	case constu, consts, plusUconst, regx, fbreg, piece, constx, entryValue, convert, reinterpret, gnuEntryValue, gnuConvert, gnuReinterpret, gnuConstIndex:
		r.uleb()
	case bregx, bitPiece, regvalType, gnuRegvalType:
		r.uleb()
		r.uleb()
	case derefType, xderefType, gnuDerefType:
		r.byte()
		r.uleb()
	case callRef, gnuVariableValue, implicitPointer, gnuImplicitPointer:
		if r.bytes(uint64(enc.spec(0, formRefAddr).width)); op == implicitPointer || op == gnuImplicitPointer {
			r.uleb()
		}
	case implicitValue:
		r.bytes(r.uleb())
	case constType, gnuConstType:
		r.uleb()
		r.bytes(uint64(r.byte()))
	default:
		if op >= const1u && op <= const8s {
			r.bytes(1 << ((op - const1u) / 2))
		} else if op >= breg0 && op < regx {
			r.uleb()
		}
		return op >= const1u && op < regx
	}
	return true
}
