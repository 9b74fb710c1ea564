package unwind

import (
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

// ruleSpan is a part of rowTable.rules, sorted by register. States with the same rules often share one.
type ruleSpan struct{ start, end uint32 }

// state is the content of a row: all that an unwinder knows at one address.
type state struct {
	cfa      cfaRule
	rules    ruleSpan
	argsSize uint32 // of the arguments pushed for a call (DW_CFA_GNU_args_size)
	// isSigned says that the return address carries a signature, as with AArch64's pointer authentication.
	isSigned bool
}

func blankState() state { return state{cfa: cfaRule{expression: cfaUnset}} }

// rowTable holds the states of one function. Each lasts until the next starts.
type rowTable struct {
	starts      []vaddr.In
	states      []state
	rules       []rule
	expressions []string
}

// emptied returns a table with no rows, in the same memory.
func (t *rowTable) emptied() rowTable {
	return rowTable{t.starts[:0], t.states[:0], t.rules[:0], t.expressions[:0]}
}

// appendAll copies another table into this one, which must be empty.
func (t *rowTable) appendAll(from *rowTable) {
	t.starts, t.states = append(t.starts, from.starts...), append(t.states, from.states...)
	t.rules, t.expressions = append(t.rules, from.rules...), append(t.expressions, from.expressions...)
}

func (t *rowTable) rulesOf(s *state) []rule { return t.rules[s.rules.start:s.rules.end] }

// find returns the row in force at addr. It tries hint and its successor first.
func (t *rowTable) find(addr vaddr.In, hint int) int {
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

// expressible reports whether an FDE can encode every row on top of a CIE's initial state.
// It can't if a row lacks a rule for a register that the CIE has one for, or has an offset
// that is no multiple of the CIE's data alignment.
func (t *rowTable) expressible(initial *state, dataAlign int64) bool {
	if dataAlign == 0 {
		return false
	}
	var checked ruleSpan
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
