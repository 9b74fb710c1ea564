package verify

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
)

// Call frame instructions, from DWARF 5, section 6.4.2. The first three hold an operand in their low bits.
const (
	cfaAdvance           = 0x40
	cfaOffset            = 0x80
	cfaRestore           = 0xc0
	cfaNop               = 0x00
	cfaSetLocation       = 0x01
	cfaAdvance1          = 0x02
	cfaAdvance2          = 0x03
	cfaAdvance4          = 0x04
	cfaOffsetExtended    = 0x05
	cfaRestoreExtended   = 0x06
	cfaUndefined         = 0x07
	cfaSameValue         = 0x08
	cfaRegister          = 0x09
	cfaRememberState     = 0x0a
	cfaRestoreState      = 0x0b
	cfaDefine            = 0x0c
	cfaDefineRegister    = 0x0d
	cfaDefineOffset      = 0x0e
	cfaDefineExpression  = 0x0f
	cfaExpression        = 0x10
	cfaOffsetSigned      = 0x11
	cfaDefineSigned      = 0x12
	cfaDefineOffsetSign  = 0x13
	cfaValueOffset       = 0x14
	cfaValueOffsetSigned = 0x15
	cfaValueExpression   = 0x16
	cfaNegateSigned      = 0x2d // AArch64's DW_CFA_AARCH64_negate_ra_state
	cfaArgumentsSize     = 0x2e
	cfaOffsetNegative    = 0x2f

	// encodedAddress is DW_OP_GNU_encoded_addr.
	encodedAddress = 0xf1
)

// directive is a call frame instruction, with its variants and alignment factors folded in.
type directive struct {
	op         byte
	register   uint64
	value      int64
	expression string
}

func readDirective(r *cursor, c *commonEntry) directive {
	op := r.byte()
	switch operand := uint64(op & 0x3f); op & 0xc0 {
	case cfaAdvance:
		return directive{op: cfaAdvance, value: int64(operand * c.codeAlign)}
	case cfaOffset:
		return directive{op: cfaOffset, register: operand, value: int64(r.unsigned()) * c.dataAlign}
	case cfaRestore:
		return directive{op: cfaRestore, register: operand}
	}
	d := directive{op: op}
	switch op {
	case cfaNop, cfaNegateSigned, cfaRememberState, cfaRestoreState:
	case cfaSetLocation:
		d.value = int64(r.pointer(c.codeEncoding, 0).addr)
	case cfaAdvance1, cfaAdvance2, cfaAdvance4:
		d.op, d.value = cfaAdvance, int64(r.fixed(1<<(op-cfaAdvance1))*c.codeAlign)
	case cfaOffsetExtended:
		d.op, d.register, d.value = cfaOffset, r.unsigned(), int64(r.unsigned())*c.dataAlign
	case cfaOffsetNegative:
		d.op, d.register, d.value = cfaOffset, r.unsigned(), -int64(r.unsigned())*c.dataAlign
	case cfaOffsetSigned:
		d.op, d.register, d.value = cfaOffset, r.unsigned(), r.signed()*c.dataAlign
	case cfaValueOffset:
		d.register, d.value = r.unsigned(), int64(r.unsigned())*c.dataAlign
	case cfaValueOffsetSigned:
		d.op, d.register, d.value = cfaValueOffset, r.unsigned(), r.signed()*c.dataAlign
	case cfaRestoreExtended:
		d.op, d.register = cfaRestore, r.unsigned()
	case cfaUndefined, cfaSameValue, cfaDefineRegister:
		d.register = r.unsigned()
	case cfaRegister, cfaDefine:
		d.register, d.value = r.unsigned(), int64(r.unsigned())
	case cfaDefineSigned:
		d.op, d.register, d.value = cfaDefine, r.unsigned(), r.signed()*c.dataAlign
	case cfaDefineOffset, cfaArgumentsSize:
		d.value = int64(r.unsigned())
	case cfaDefineOffsetSign:
		d.op, d.value = cfaDefineOffset, r.signed()*c.dataAlign
	case cfaExpression, cfaValueExpression:
		d.register = r.unsigned()
		fallthrough
	case cfaDefineExpression:
		body := r.split(r.unsigned())
		// An assembler's .cfi_val_encoded_addr is compared by the address that it gives.
		if op == cfaValueExpression && len(body.data) > 2 && body.data[0] == encodedAddress {
			d.expression = flat.String(body.take(2))
			d.value = int64(body.pointer(d.expression[1], 0).addr)
		}
		d.expression += flat.String(body.data)
	default:
		r.fail()
	}
	return d
}

// surelyHoldsNoAddress reports whether the CFI has only the instructions that compilers mostly use, none of which counts from its own place.
func surelyHoldsNoAddress(cfi []byte) bool {
	for at := 0; at < len(cfi); at++ {
		numbers := 0
		switch op := cfi[at]; {
		case op&cfaAdvance != 0, op == cfaNop: // cfaRestore has that bit too
		case op&cfaOffset != 0, op == cfaDefineOffset, op == cfaDefineRegister, op == cfaArgumentsSize:
			numbers = 1
		case op == cfaDefine:
			numbers = 2
		case cfaAdvance1 <= op && op <= cfaAdvance4:
			at += 1 << (op - cfaAdvance1)
		case op != cfaRememberState && op != cfaRestoreState && op != cfaNegateSigned:
			return false
		}
		for ; numbers > 0 && at+1 < len(cfi); at++ {
			numbers -= int(^cfi[at+1] >> 7)
		}
	}
	return true
}

// rule says how a register is recovered: an instruction in the low byte, and above it
// an offset, a register or the number of an expression. 0 is no rule.
type rule int64

// state is all that an unwinder knows at one address. Equal states are equal as values.
type state struct {
	// The frame address is given by an expression's number, or else by a register and an offset.
	frameExpression, frameRegister, frameOffset int64
	argumentsSize                               int64
	// rules holds those of the registers from the interpreter's firstSaved on.
	rules [17]rule
	// others numbers the set of rules for further registers.
	others int64
}

// row is a state that holds from pc up to the next row.
type row struct {
	pc    uint64
	state state
}

// otherRule is the rule of any further register.
type otherRule struct {
	register uint64
	rule     rule
}

// interpreter runs CFI. The states from one interpreter can be compared.
type interpreter struct {
	// These two are as in conventions.
	firstSaved uint64
	signs      bool
	remembered []state
	numbers    map[directive]int64
	// otherSets holds the sets of further rules by their numbers, sorted by register.
	otherSets map[int64][]otherRule
}

// number returns a number above 0 that stands for the expression.
func (in *interpreter) number(d directive) int64 {
	if in.numbers == nil {
		in.numbers, in.otherSets = map[directive]int64{}, map[int64][]otherRule{}
	}
	d.register = 0
	if in.numbers[d] == 0 {
		in.numbers[d] = int64(len(in.numbers) + 1)
	}
	return in.numbers[d]
}

func (in *interpreter) rule(s *state, register uint64) rule {
	if i := register - in.firstSaved; i < uint64(len(s.rules)) {
		return s.rules[i]
	}
	for _, other := range in.otherSets[s.others] {
		if other.register == register {
			return other.rule
		}
	}
	return 0
}

func (in *interpreter) setRule(s *state, register uint64, r rule) {
	if i := register - in.firstSaved; i < uint64(len(s.rules)) {
		s.rules[i] = r
		return
	}
	set := slices.DeleteFunc(slices.Clone(in.otherSets[s.others]), func(other otherRule) bool { return other.register == register })
	if r != 0 {
		set = append(set, otherRule{register, r})
		slices.SortFunc(set, func(a, b otherRule) int { return int(a.register) - int(b.register) })
	}
	s.others = 0
	if len(set) > 0 {
		s.others = in.number(directive{expression: string(flat.Bytes(set))})
		in.otherSets[s.others] = set
	}
}

// apply runs a directive that does not advance, and reports whether it is valid.
func (in *interpreter) apply(s, initial *state, d *directive) bool {
	const maxRegisters = 256
	if d.register >= maxRegisters || d.value<<8>>8 != d.value {
		return false
	}
	switch d.op {
	case cfaDefine:
		s.frameExpression, s.frameRegister, s.frameOffset = 0, int64(d.register), d.value
	case cfaDefineRegister:
		s.frameExpression, s.frameRegister = 0, int64(d.register)
	case cfaDefineOffset:
		s.frameOffset = d.value
	case cfaDefineExpression:
		s.frameExpression = in.number(*d)
	case cfaArgumentsSize:
		s.argumentsSize = d.value
	case cfaRestore:
		in.setRule(s, d.register, in.rule(initial, d.register))
	case cfaExpression, cfaValueExpression:
		in.setRule(s, d.register, rule(in.number(*d)<<8|int64(d.op)))
	case cfaOffset, cfaValueOffset, cfaRegister, cfaUndefined, cfaSameValue:
		in.setRule(s, d.register, rule(d.value<<8|int64(d.op)))
	case cfaNegateSigned:
		// Whether the return address is signed is the rule of a pseudo-register (DWARF for the Arm 64-bit Architecture, 4.1).
		const signState = 34
		was := in.rule(s, signState)
		in.setRule(s, signState, was^cfaNegateSigned)
		return in.signs && was&^cfaNegateSigned == 0
	case cfaRememberState:
		in.remembered = append(in.remembered, *s)
	case cfaRestoreState:
		last := len(in.remembered) - 1
		if last < 0 {
			return false
		}
		// As in libgcc, the size of pushed arguments is not remembered.
		in.remembered[last].argumentsSize = s.argumentsSize
		*s, in.remembered = in.remembered[last], in.remembered[:last]
	default:
		return d.op == cfaNop
	}
	return true
}

// appendRows appends the FDE's rows, of which there is at least one if its CFI is valid.
func (in *interpreter) appendRows(rows []row, e *frameEntry) ([]row, bool) {
	in.remembered = in.remembered[:0]
	now := state{frameRegister: -1}
	for r := e.common.initial; len(r.data) > 0; {
		if d := readDirective(&r, e.common); r.bad || !in.apply(&now, &state{}, &d) {
			return rows, false
		}
	}
	initial, offset := now, uint64(0)
	r := e.program()
	for {
		advance := e.size - offset
		switch data := r.data; {
		case len(data) == 0:
		// Most instructions are of these three forms.
		case data[0]&0xc0 == cfaAdvance:
			advance = uint64(r.byte()&0x3f) * e.common.codeAlign
			if advance == 0 {
				continue
			}
		case data[0] == cfaNop:
			r.byte()
			continue
		case data[0] == cfaDefineOffset && len(data) > 1 && data[1] < 0x80:
			now.frameOffset = int64(r.take(2)[1])
			continue
		default:
			d := readDirective(&r, e.common)
			if r.bad || d.op != cfaAdvance && !in.apply(&now, &initial, &d) {
				return rows, false
			}
			if advance = uint64(d.value); d.op != cfaAdvance || advance == 0 {
				continue
			}
		}
		rows = slices.Grow(rows, 1)[:len(rows)+1]
		last := &rows[len(rows)-1]
		last.pc = e.begin + offset
		if last.state = now; now.frameExpression != 0 {
			last.state.frameRegister, last.state.frameOffset = 0, 0
		}
		if advance >= e.size-offset {
			return rows, true
		}
		offset += advance
	}
}
