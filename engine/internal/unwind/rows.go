package unwind

import (
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// rule says where the caller's value of a register is.
type rule struct {
	value int64 // an offset, a register or an index in rowTable.expressions
	reg   uint32
	op    byte // the instruction that sets such a rule
}

// cfaRule says how to find the canonical frame address.
type cfaRule struct {
	offset int64
	reg    uint32
	// expression is one more than an index in rowTable.expressions, or one of the constants below.
	expression int32
}

const (
	cfaUnset      = -1
	cfaByRegister = 0
)

// span is a part of rowTable.rules, sorted by register. States with the same rules often share one.
type span struct{ start, end uint32 }

// state is all that an unwinder knows at one address.
type state struct {
	cfa      cfaRule
	rules    span
	argsSize uint32
}

func blankState() state { return state{cfa: cfaRule{expression: cfaUnset}} }

// rowTable holds the states of one function. Each lasts until the next starts.
type rowTable struct {
	starts      []uint32
	states      []state
	rules       []rule
	expressions []string
}

func (t *rowTable) rulesOf(s *state) []rule { return t.rules[s.rules.start:s.rules.end] }

// find returns the row in force at addr. It tries hint and its successor first.
func (t *rowTable) find(addr uint32, hint int) int {
	for row := hint; row < min(hint+2, len(t.starts)) && t.starts[row] <= addr; row++ {
		if row+1 == len(t.starts) || addr < t.starts[row+1] {
			return row
		}
	}
	row, exact := slices.BinarySearch(t.starts, addr)
	if exact {
		return row
	}
	return max(row-1, 0)
}

// expressible says whether FDEs can reach every row from a CIE's initial
// state. They can't take back one of its rules, nor name an offset that its
// data alignment does not divide.
func (t *rowTable) expressible(initial *state, dataAlign int64) bool {
	if dataAlign == 0 {
		return false
	}
	var checked span
	for i := range t.states {
		s := &t.states[i]
		if s.cfa.offset < 0 && s.cfa.offset%dataAlign != 0 {
			return false
		}
		if i > 0 && s.rules == checked {
			continue
		}
		checked = s.rules
		needed := t.rulesOf(initial)
		for _, r := range t.rulesOf(s) {
			if (r.op == opOffset || r.op == opValOffset) && r.value%dataAlign != 0 {
				return false
			}
			if len(needed) > 0 && needed[0].reg == r.reg {
				needed = needed[1:]
			}
		}
		if len(needed) > 0 {
			return false
		}
	}
	return true
}

// maxRules is above any processor's number of registers, and keeps a row's cost constant.
const maxRules = 256

// machine runs CFI programs and collects their rows.
type machine struct {
	rowTable
	now        state
	ownsRules  bool // now.rules ends the table's rules, and nothing else refers to it
	remembered []state
	interned   map[string]int32
}

func (m *machine) reset() {
	m.rowTable = rowTable{m.starts[:0], m.states[:0], m.rules[:0], m.expressions[:0]}
	m.interned = nil
}

// result returns a copy of the rows that outlives the machine's next use.
func (m *machine) result() rowTable {
	return rowTable{slices.Clone(m.starts), slices.Clone(m.states), slices.Clone(m.rules), slices.Clone(m.expressions)}
}

// run adds the rows of an FDE, which must lie above those so far, and returns its CIE's initial state.
func (m *machine) run(c *cie, program []byte, code vaddr.InRange) (state, error) {
	m.now, m.ownsRules, m.remembered = blankState(), false, m.remembered[:0]
	r := reader{data: c.initial}
	for r.more() {
		if in := r.instruction(c); in.op == opAdvance || in.op == opRestore || in.op == opRememberState {
			r.fail(errors.New("CIE holds CFI that belongs in an FDE"))
		} else if r.err == nil {
			m.apply(&r, c, in, nil)
		}
	}
	if r.err != nil {
		return state{}, r.err
	}
	initial := m.snapshot()

	r = reader{data: program}
	addr, end := int64(code.Start), int64(code.End)
	for r.more() && addr < end {
		switch in := r.instruction(c); {
		case r.err != nil, in.op == opNop:
		case in.op != opAdvance:
			m.apply(&r, c, in, &initial)
		case in.value > 0:
			m.addRow(&r, uint32(addr))
			addr += in.value
		}
	}
	if addr < end {
		m.addRow(&r, uint32(addr))
	}
	return initial, r.err
}

// snapshot returns the current state without the parts that have no effect, so that equal states compare equal.
func (m *machine) snapshot() state {
	m.ownsRules = false
	s := m.now
	if s.cfa.expression != cfaByRegister {
		s.cfa = cfaRule{expression: s.cfa.expression}
	}
	return s
}

func (m *machine) addRow(r *reader, addr uint32) {
	if m.now.cfa.expression == cfaUnset {
		r.fail(errors.New("CFI defines no frame address"))
	}
	m.starts = append(m.starts, addr)
	m.states = append(m.states, m.snapshot())
}

func (m *machine) apply(r *reader, c *cie, in instruction, initial *state) {
	switch in.op {
	case opDefCFA, opDefCFARegister:
		if in.reg == c.returnColumn {
			r.fail(errReadsPC)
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
			r.fail(errReadsPC)
		}
		m.set(r, rule{in.value, in.reg, in.op})
	case opRestore:
		rules := m.rulesOf(initial)
		if i, found := findRule(rules, in.reg); found {
			m.set(r, rules[i])
		} else {
			m.unset(in.reg)
		}
	case opArgsSize:
		m.now.argsSize = uint32(in.value)
	case opRememberState:
		m.remembered, m.ownsRules = append(m.remembered, m.now), false
	case opRestoreState:
		last := len(m.remembered) - 1
		if last < 0 {
			r.fail(errors.New("CFI restores a state that it never remembered"))
			return
		}
		// GCC and its unwinder keep the size of pushed arguments out of the remembered state.
		m.now.cfa, m.now.rules = m.remembered[last].cfa, m.remembered[last].rules
		m.remembered, m.ownsRules = m.remembered[:last], false
	case opSetLoc:
		r.fail(errors.New("CFI sets an absolute location"))
	}
}

func (m *machine) intern(r *reader, c *cie, in instruction) int32 {
	expression := r.operand(in)
	if index, found := m.interned[string(expression)]; found {
		return index
	}
	if err := checkExpression(expression, c.returnColumn); err != nil {
		r.fail(err)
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

// edit makes the current rules changeable, and returns the place of reg among the table's rules.
func (m *machine) edit(reg uint32) (int, bool) {
	if !m.ownsRules {
		start := uint32(len(m.rules))
		m.rules = append(m.rules, m.rulesOf(&m.now)...)
		m.now.rules, m.ownsRules = span{start, uint32(len(m.rules))}, true
	}
	i, found := findRule(m.rulesOf(&m.now), reg)
	return int(m.now.rules.start) + i, found
}

func (m *machine) set(r *reader, next rule) {
	switch i, found := m.edit(next.reg); {
	case found:
		m.rules[i] = next
	case len(m.rulesOf(&m.now)) == maxRules:
		r.fail(errors.New("CFI describes too many registers"))
	default:
		m.rules = slices.Insert(m.rules, i, next)
		m.now.rules.end++
	}
}

func (m *machine) unset(reg uint32) {
	if i, found := m.edit(reg); found {
		m.rules = slices.Delete(m.rules, i, i+1)
		m.now.rules.end--
	}
}
