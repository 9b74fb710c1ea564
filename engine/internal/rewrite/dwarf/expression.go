package dwarf

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// expressions holds those of one entry that had to be written anew. The first is not used.
type expressions struct{ list []table }

func (x *expressions) reset() { x.list = x.list[:0] }

// add returns the index of an empty expression.
func (x *expressions) add() int32 {
	i := max(len(x.list), 1)
	x.list = slices.Grow(x.list, 2)[:i+1]
	x.list[i].borrow(&x.list[i])
	return int32(i)
}

// appendExpression appends an expression after its length, which is a ULEB if lengthSize is 0.
func (e *editor) appendExpression(to *table, lengthSize int, code []byte, rewritten int32) {
	x := &table{data: code}
	if rewritten != 0 {
		x = &e.expressions.list[rewritten]
	}
	if lengthSize == 0 {
		to.data = wire.AppendULEB(to.data, uint64(len(x.data)))
	} else {
		to.data = wire.AppendFixed(to.data, lengthSize, uint64(len(x.data)))
	}
	to.appendTable(x)
}

// followExpression writes an expression of the unit from anew, if it holds an address or names an entry.
// It returns the index of the new one, or 0.
func (e *editor) followExpression(code []byte, from *source) (rewritten int32, err error) {
	if isPlainExpression(code) {
		return 0, nil
	}
	rewritten = e.expressions.add()
	x := &e.expressions.list[rewritten]
	if err = e.rewriteExpression(x, code, from, 0); err == nil && from.version < 5 && len(x.data) > math.MaxUint16 {
		err = errLongExpression
	}
	return rewritten, err
}

// isPlainExpression reports whether an expression holds no address and names no entry.
func isPlainExpression(code []byte) bool {
	// Most are a register, or that with an offset.
	if len(code) == 0 || code[0] >= opLit0 && code[0] < opRegx && (len(code) == 1 || len(code) == 2 && code[0] >= opBreg0) {
		return true
	}
	var r wire.Reader
	for r.Data = code; r.More(); {
		if op := r.Byte(); op == opEntryValue || op == opGNUEntryValue {
			r.ULEB()
		} else if !skipPlainOperands(&r, op) {
			return false
		}
	}
	return true
}

var errLongExpression = errors.New("an expression that would be too long")

// rewriteExpression appends an expression whose operands may change their sizes.
func (e *editor) rewriteExpression(x *table, code []byte, from *source, depth int) (err error) {
	const maxDepth = 8
	// Each shift starts after an operator that changed its size. branches are the old ends of those that jump.
	var shifts []shift
	var branches []int
	start := len(x.data)
	r := wire.Reader{Data: code}
	for r.More() && err == nil {
		at, before := r.Pos, len(x.data)
		switch op := r.Byte(); {
		case skipPlainOperands(&r, op):
			x.data = append(x.data, code[at:r.Pos]...)
			if op == opBranch || op == opSkip {
				branches = append(branches, r.Pos)
			}
		case (op == opEntryValue || op == opGNUEntryValue) && depth < maxDepth:
			// The length needs room before it is known. No operator grows more than an index that becomes an address.
			inner := r.Bytes(r.ULEB())
			size := wire.ULEBSize(5 * uint64(len(inner)))
			x.data = wire.AppendPaddedULEB(append(x.data, op), size, 0)
			err = e.rewriteExpression(x, inner, from, depth+1)
			wire.AppendPaddedULEB(x.data[:before+1], size, uint64(len(x.data)-before-1-size))
		default:
			err = e.rewriteOperator(x, &r, op, from)
		}
		if len(x.data)-before != r.Pos-at {
			shifts = append(shifts, shift{int32(r.Pos), int32(len(x.data) - start - r.Pos)})
		}
	}
	if err != nil || r.Err != nil {
		return cmp.Or(err, errCutShort)
	}
	moved := func(old int) int {
		i, _ := slices.BinarySearchFunc(shifts, old+1, func(s shift, at int) int { return int(s.from) - at })
		if i == 0 {
			return old
		}
		return old + int(shifts[i-1].delta)
	}
	for _, end := range branches {
		distance := moved(end+int(int16(code[end-2])|int16(code[end-1])<<8)) - moved(end)
		if distance != int(int16(distance)) {
			return errLongExpression
		}
		wire.PutFixed(x.data[start+moved(end)-2:][:2], uint64(distance))
	}
	return nil
}

// rewriteOperator appends an operator that holds an address or names an entry.
func (e *editor) rewriteOperator(x *table, r *wire.Reader, op byte, from *source) (err error) {
	x.data = append(x.data, op)
	keep := func(skip func()) {
		start := r.Pos
		skip()
		x.data = append(x.data, r.Data[start:r.Pos]...)
	}
	keepLEB := func() { keep(func() { r.ULEB() }) }
	entryLEB := func() {
		// 0 names no entry, but the generic type.
		if old := r.ULEB(); old == 0 {
			x.data = append(x.data, 0)
		} else {
			x.appendField(inUnitLEB, wire.ULEBSize(old+e.slack), old, nil)
		}
	}
	switch op {
	case opAddr:
		x.data = wire.AppendFixed(x.data, addressSize, e.followOperand(r, r.Fixed(addressSize)))
	case opAddrx, opGNUAddrIndex, opConstx, opGNUConstIndex:
		var value uint64
		if value, err = from.addresses.at(r.ULEB()); op == opAddrx || op == opGNUAddrIndex {
			value = e.followOperand(r, value)
		}
		if e.hasAddressTable {
			x.data = wire.AppendULEB(x.data, e.newAddresses.index(value))
		} else {
			x.data = wire.AppendFixed(append(x.data[:len(x.data)-1], opAddr), addressSize, value)
		}
	case opCall2:
		old, size := r.Fixed(2), 2
		if old+e.slack > math.MaxUint16 {
			x.data[len(x.data)-1], size = opCall4, 4
		}
		x.appendField(inUnit, size, old, nil)
	case opCall4, opGNUParameterRef:
		x.appendField(inUnit, 4, r.Fixed(4), nil)
	case opCallRef, opGNUVariableValue, opImplicitPointer, opGNUImplicitPointer:
		size := int(e.spec(0, formRefAddr).width)
		x.appendField(e.infoReference(), size, r.Fixed(size), nil)
		if op == opImplicitPointer || op == opGNUImplicitPointer {
			keepLEB()
		}
	case opConvert, opReinterpret, opGNUConvert, opGNUReinterpret:
		entryLEB()
	case opConstType, opGNUConstType:
		entryLEB()
		keep(func() { r.Bytes(uint64(r.Byte())) })
	case opRegvalType, opGNURegvalType:
		keepLEB()
		entryLEB()
	case opDerefType, opXderefType, opGNUDerefType:
		x.data = append(x.data, r.Byte())
		entryLEB()
	default:
		if e.member.hasMovedCode || len(e.moves.data) > 0 {
			return fmt.Errorf("the expression operator %#x", op)
		}
		keep(func() { r.Pos = len(r.Data) })
	}
	return err
}

// followOperand returns what has become of the address that r has just passed.
func (e *editor) followOperand(r *wire.Reader, addr uint64) uint64 {
	// Before one of these operators, the "address" is an offset in thread-local storage.
	if r.More() && (r.Data[r.Pos] == opFormTLSAddress || r.Data[r.Pos] == opGNUPushTLS) {
		return addr
	}
	return e.virtual(addr, e.pointer)
}

// skipPlainOperands steps over the operands of an operator that a rewrite leaves as it is. For any other it reports false.
func skipPlainOperands(r *wire.Reader, op byte) bool {
	const (
		deref, const1u, const8s, constu, consts, pick, plusUconst = 0x06, 0x08, 0x0f, 0x10, 0x11, 0x15, 0x23
		piece, derefSize, xderefSize, nop, pushObject             = 0x93, 0x94, 0x95, 0x96, 0x97
		bitPiece, implicitValue, gnuUninit                        = 0x9d, 0x9e, 0xf0
	)
	switch op {
	case deref, nop, pushObject, opFormTLSAddress, opFrameCFA, opStackValue, opGNUPushTLS, gnuUninit:
	case pick, derefSize, xderefSize:
		r.Byte()
	case opBranch, opSkip:
		r.Bytes(2)
	case constu, consts, plusUconst, opRegx, opFbreg, piece:
		r.ULEB()
	case opBregx, bitPiece:
		r.ULEB()
		r.ULEB()
	case implicitValue:
		r.Bytes(r.ULEB())
	default:
		if op >= const1u && op <= const8s {
			r.Bytes(1 << ((op - const1u) / 2))
		} else if op >= opBreg0 && op < opRegx {
			r.ULEB()
		}
		return op >= const1u && op < opRegx
	}
	return true
}
