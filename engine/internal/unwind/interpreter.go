package unwind

import (
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// maxRules is more than any processor has registers. It keeps damaged CFI from making rows of any size.
const maxRules = 256

// interpreter runs CFI programs and collects their rows.
type interpreter struct {
	rowTable
	now        state
	ownsRules  bool // no row shares now.rules, so they can be changed in place
	remembered []state
	interned   map[string]int32
}

func (m *interpreter) reset() {
	m.rowTable, m.interned = m.emptied(), nil
}

// run adds the rows of an FDE, which must lie above those so far, and returns its CIE's initial state.
func (m *interpreter) run(c *cie, program []byte, code vaddr.InRange) (state, error) {
	m.now, m.ownsRules, m.remembered = blankState(), false, m.remembered[:0]
	r := readerOf(c.initial)
	for r.More() {
		if in := r.instruction(c); in.op == opAdvance || in.op == opRestore || in.op == opRememberState {
			r.Fail(errors.New("CIE holds CFI that belongs in an FDE"))
		} else if r.Err == nil {
			m.apply(&r, c, in, nil)
		}
	}
	if r.Err != nil {
		return state{}, r.Err
	}
	initial := m.snapshot()

	r = readerOf(program)
	addr, end := int64(code.Start), int64(code.End)
	for r.More() && addr < end {
		switch in := r.instruction(c); {
		case r.Err != nil, in.op == opNop:
		case in.op != opAdvance:
			m.apply(&r, c, in, &initial)
		case in.value > 0:
			m.addRow(&r, vaddr.In(addr))
			addr += in.value
		}
	}
	if addr < end {
		m.addRow(&r, vaddr.In(addr))
	}
	return initial, r.Err
}

// snapshot returns the current state without the parts that have no effect, so that equal states compare equal.
func (m *interpreter) snapshot() state {
	m.ownsRules = false
	s := m.now
	if s.cfa.expression != cfaByRegister {
		s.cfa = cfaRule{expression: s.cfa.expression}
	}
	return s
}

func (m *interpreter) addRow(r *reader, addr vaddr.In) {
	if m.now.cfa.expression == cfaUnset {
		r.Fail(errors.New("CFI defines no frame address"))
	}
	m.starts = append(m.starts, addr)
	m.states = append(m.states, m.snapshot())
}

func (m *interpreter) apply(r *reader, c *cie, in instruction, initial *state) {
	switch in.op {
	case opDefCFA, opDefCFARegister:
		if in.reg == c.returnColumn {
			r.Fail(errReadsPC)
		}
		m.now.cfa.reg, m.now.cfa.expression = in.reg, cfaByRegister
		if in.op == opDefCFA {
			m.now.cfa.offset = in.value
		}
	case opDefCFAOffset:
		m.now.cfa.offset = in.value
	case opDefCFAExpression:
		m.now.cfa.expression = m.intern(r, c, in) + 1
	case opExpression, opValExpression:
		m.set(r, rule{int64(m.intern(r, c, in)), in.reg, in.op})
	case opOffset, opValOffset, opUndefined, opSameValue, opRegister:
		if in.op == opRegister && in.value == int64(c.returnColumn) && in.reg != c.returnColumn {
			r.Fail(errReadsPC)
		}
		m.set(r, rule{in.value, in.reg, in.op})
	case opRestore:
		rules := m.rulesOf(initial)
		if i, found := findRule(rules, in.reg); found {
			m.set(r, rules[i])
		} else {
			m.unset(in.reg)
		}
	case opNegateRAState:
		m.now.isSigned = !m.now.isSigned
	case opArgsSize:
		m.now.argsSize = uint32(in.value)
	case opRememberState:
		m.remembered, m.ownsRules = append(m.remembered, m.now), false
	case opRestoreState:
		last := len(m.remembered) - 1
		if last < 0 {
			r.Fail(errors.New("CFI restores a state that it never remembered"))
			return
		}
		// GCC and its unwinder keep the size of pushed arguments out of the remembered state.
		m.now.cfa, m.now.rules, m.now.isSigned = m.remembered[last].cfa, m.remembered[last].rules, m.remembered[last].isSigned
		m.remembered, m.ownsRules = m.remembered[:last], false
	case opSetLoc:
		r.Fail(errors.New("CFI sets an absolute location"))
	}
}

func (m *interpreter) intern(r *reader, c *cie, in instruction) int32 {
	expression := r.operand(in)
	if index, found := m.interned[string(expression)]; found {
		return index
	}
	if err := checkExpression(expression, c.returnColumn); err != nil {
		r.Fail(err)
	}
	if m.interned == nil {
		m.interned = map[string]int32{}
	}
	index := int32(len(m.expressions))
	m.expressions = append(m.expressions, string(expression))
	m.interned[m.expressions[index]] = index
	return index
}

func findRule(rules []rule, reg uint32) (int, bool) {
	for i := range rules {
		if rules[i].reg >= reg {
			return i, rules[i].reg == reg
		}
	}
	return len(rules), false
}

// edit copies the current rules if they are shared. It returns the index in the table's rules
// where reg's rule is or belongs, and whether it has one.
func (m *interpreter) edit(reg uint32) (int, bool) {
	if !m.ownsRules {
		start := uint32(len(m.rules))
		m.rules = append(m.rules, m.rulesOf(&m.now)...)
		m.now.rules, m.ownsRules = ruleSpan{start, uint32(len(m.rules))}, true
	}
	i, found := findRule(m.rulesOf(&m.now), reg)
	return int(m.now.rules.start) + i, found
}

func (m *interpreter) set(r *reader, next rule) {
	switch i, found := m.edit(next.reg); {
	case found:
		m.rules[i] = next
	case len(m.rulesOf(&m.now)) == maxRules:
		r.Fail(errors.New("CFI describes too many registers"))
	default:
		m.rules = slices.Insert(m.rules, i, next)
		m.now.rules.end++
	}
}

func (m *interpreter) unset(reg uint32) {
	if i, found := m.edit(reg); found {
		m.rules = slices.Delete(m.rules, i, i+1)
		m.now.rules.end--
	}
}
