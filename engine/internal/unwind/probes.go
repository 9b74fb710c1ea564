package unwind

import (
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// A probe is the code that instrumenting inserts to count something. A signal can arrive in the
// middle of one, so it needs unwind rules too. It starts with those of the instruction that follows it.
// Then it moves the stack pointer and borrows registers, and each rule that reads one of those must
// allow for that. Here are the rules at each instruction of an x86-64 probe, for two different frames:
//
//	lea -128(%rsp), %rsp    CFA = %rsp + 8      CFA = %rax + 8
//	push %rax               CFA = %rsp + 136    CFA = %rax + 8
//	lahf                    CFA = %rsp + 144    CFA = *%rsp + 8

// probeStep is a step of a probe, with DWARF's number for the stack pointer.
type probeStep struct {
	arch.StackStep
	stackPointer uint32
}

// changes reports whether a register may hold another value than before the probe.
func (s probeStep) changes(reg uint32) bool {
	return reg == s.stackPointer || reg < 1<<8 && strings.IndexByte(s.Saved, byte(reg)) >= 0
}

// appendSlot appends an expression for the address at which a register is saved.
func (s probeStep) appendSlot(dst []byte, reg uint32) []byte {
	return wire.AppendSLEB(append(dst, byte(exprBreg0+s.stackPointer)), arch.PointerSize*int64(strings.IndexByte(s.Saved, byte(reg))))
}

// inProbe returns the state after a step of a probe that started in the state s.
// It adds the rules and expressions that this needs to the table.
func (t *rowTable) inProbe(s *state, step probeStep, hasLandingPads bool) state {
	next := *s
	switch cfa := &next.cfa; {
	case cfa.expression != cfaByRegister:
		cfa.expression = int32(t.expressionInProbe(int64(cfa.expression-1), step)) + 1
	case cfa.reg == step.stackPointer && cfa.offset >= 0:
		cfa.offset += int64(step.Depth)
	case step.changes(cfa.reg):
		*cfa = cfaRule{expression: int32(t.addExpression(string(appendValue(nil, cfa.reg, cfa.offset, step)))) + 1}
	}
	// The unwinder adds the size of the pushed arguments to the stack pointer before it enters a landing pad.
	if hasLandingPads {
		next.argsSize += uint32(step.Depth)
	}

	start := len(t.rules)
	for _, r := range t.rulesOf(s) {
		switch {
		case r.op == opExpression || r.op == opValExpression:
			r.value = t.expressionInProbe(r.value, step)
		case r.op == opRegister && step.changes(uint32(r.value)):
			r = t.ruleInProbe(r.reg, uint32(r.value), step)
		case r.op == opSameValue && step.changes(r.reg):
			r = t.ruleInProbe(r.reg, r.reg, step)
		}
		t.rules = append(t.rules, r)
	}
	for _, number := range []byte(step.Saved) {
		saved := uint32(number)
		if i, found := findRule(t.rules[start:], saved); !found {
			t.rules = slices.Insert(t.rules, start+i, t.ruleInProbe(saved, saved, step))
		}
	}
	next.rules = ruleSpan{uint32(start), uint32(len(t.rules))}
	return next
}

// ruleInProbe returns a rule for the caller's reg, whose value was in the register holder until the step changed that.
func (t *rowTable) ruleInProbe(reg, holder uint32, step probeStep) rule {
	if holder == step.stackPointer {
		return rule{t.addExpression(string(appendValue(nil, holder, 0, step))), reg, opValExpression}
	}
	return rule{t.addExpression(string(step.appendSlot(nil, holder))), reg, opExpression}
}

// appendValue appends an expression for offset plus the value that reg had before the probe. The step must be one that changes reg.
func appendValue(dst []byte, reg uint32, offset int64, step probeStep) []byte {
	if reg == step.stackPointer {
		return wire.AppendSLEB(append(dst, byte(exprBreg0+reg)), offset+int64(step.Depth))
	}
	dst = append(step.appendSlot(dst, reg), exprDeref, exprConsts)
	return append(wire.AppendSLEB(dst, offset), exprPlus)
}

func (t *rowTable) addExpression(expression string) int64 {
	t.expressions = append(t.expressions, expression)
	return int64(len(t.expressions) - 1)
}

// expressionInProbe rewrites the expression at index so that it gives the same value after the step, and returns
// the new one's index. Operations may grow, because checkExpression has refused expressions with branches.
func (t *rowTable) expressionInProbe(index int64, step probeStep) int64 {
	var out []byte
	for r := readerOf([]byte(t.expressions[index])); r.More(); {
		start := r.Pos
		if reg, offset, reads := r.operation(); reads && step.changes(reg) {
			out = appendValue(out, reg, offset, step)
		} else {
			out = append(out, r.Data[start:r.Pos]...)
		}
	}
	if string(out) == t.expressions[index] {
		return index
	}
	return t.addExpression(string(out))
}
