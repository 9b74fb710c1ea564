package unwind

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
)

// A probe runs in the state of the instruction that it stands before, until it moves the stack
// pointer and borrows a register. From there to its end, each rule that reads one of the two must
// undo that first:
//
//	lea -128(%rsp), %rsp    CFA = %rsp + 8      CFA = %rax + 8
//	push %rax               CFA = %rsp + 136    CFA = %rax + 8
//	lahf                    CFA = %rsp + 144    CFA = *%rsp + 8

// inProbe adds to the table's rules and expressions what makes s true after a step, and returns that state.
func (t *rowTable) inProbe(s *state, step amd64.StackStep, hasPads bool) state {
	next := *s
	switch cfa := &next.cfa; {
	case cfa.expression != cfaByRegister:
		cfa.expression = int32(t.expressionInProbe(int64(cfa.expression-1), step)) + 1
	case cfa.reg == amd64.DwarfRSP && cfa.offset >= 0:
		cfa.offset += int64(step.Depth)
	case changes(step, cfa.reg):
		*cfa = cfaRule{expression: int32(t.addExpression(string(appendValue(nil, cfa.reg, cfa.offset, step)))) + 1}
	}
	// The unwinder adds the size of the pushed arguments to the stack pointer before it enters a landing pad.
	if hasPads {
		next.argsSize += uint32(step.Depth)
	}

	start := len(t.rules)
	for _, r := range t.rulesOf(s) {
		switch {
		case r.op == opExpression || r.op == opValExpression:
			r.value = t.expressionInProbe(r.value, step)
		case r.op == opRegister && changes(step, uint32(r.value)):
			r = t.ruleInProbe(r.reg, uint32(r.value), step)
		case r.op == opSameValue && changes(step, r.reg):
			r = t.ruleInProbe(r.reg, r.reg, step)
		}
		t.rules = append(t.rules, r)
	}
	if saved := uint32(step.Saved); step.Saved != amd64.NothingSaved {
		if i, found := findRule(t.rules[start:], saved); !found {
			t.rules = slices.Insert(t.rules, start+i, t.ruleInProbe(saved, saved, step))
		}
	}
	next.rules = span{uint32(start), uint32(len(t.rules))}
	return next
}

// changes reports whether reg may not hold its own value after the step.
func changes(step amd64.StackStep, reg uint32) bool {
	return reg == amd64.DwarfRSP || int64(reg) == int64(step.Saved)
}

// topOfStack is the expression for the address in the stack pointer.
const topOfStack = string(rune(exprBreg0+amd64.DwarfRSP)) + "\x00"

// ruleInProbe returns the rule that the caller's reg is what holder, which the step changes, held before the probe.
func (t *rowTable) ruleInProbe(reg, holder uint32, step amd64.StackStep) rule {
	if holder == amd64.DwarfRSP {
		return rule{t.addExpression(string(appendValue(nil, holder, 0, step))), reg, opValExpression}
	}
	return rule{t.addExpression(topOfStack), reg, opExpression}
}

// appendValue appends an expression for offset plus what reg, which the step changes, held before the probe.
func appendValue(dst []byte, reg uint32, offset int64, step amd64.StackStep) []byte {
	if reg == amd64.DwarfRSP {
		return appendSLEB(append(dst, exprBreg0+amd64.DwarfRSP), offset+int64(step.Depth))
	}
	dst = append(append(dst, topOfStack...), exprDeref, exprConsts)
	return append(appendSLEB(dst, offset), exprPlus)
}

func (t *rowTable) addExpression(expression string) int64 {
	t.expressions = append(t.expressions, expression)
	return int64(len(t.expressions) - 1)
}

// expressionInProbe returns the index of an expression that means after the step what that at index meant before.
// Operations can change their sizes, since checkExpression lets no branch through.
func (t *rowTable) expressionInProbe(index int64, step amd64.StackStep) int64 {
	var out []byte
	for r := (reader{data: []byte(t.expressions[index])}); r.more(); {
		start := r.pos
		if reg, offset, reads := r.operation(); reads && changes(step, reg) {
			out = appendValue(out, reg, offset, step)
		} else {
			out = append(out, r.data[start:r.pos]...)
		}
	}
	if string(out) == t.expressions[index] {
		return index
	}
	return t.addExpression(string(out))
}
