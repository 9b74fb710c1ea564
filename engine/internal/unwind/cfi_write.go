package unwind

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// programSpan is a part of some CFI.
type programSpan struct{ start, end uint32 }

// programWriter encodes rows as CFI, for a CIE whose code alignment is 1.
type programWriter struct {
	*rowTable
	out       []byte
	dataAlign int64
	// now is the state that the CFI so far gives, from offset on.
	now    state
	offset vaddr.Offset
	// steps are those of the fragment's probes that are still to be written.
	steps          []arch.StackStep
	stackPointer   uint32
	hasLandingPads bool
	// firstRules is the part of out that says where the registers are saved at offset 0.
	// It is empty if one of them is later restored, which rules out a CIE that has those rules.
	firstRules programSpan
}

// appendProgram appends the CFI that gives each piece the states of its origin.
// The rows must be expressible from the writer's first state.
//
// An added piece takes the state at its Old address. If one part of the function ends there and another
// starts, that is the state of the second. This is right if control falls through from the first part
// to the second, and otherwise the piece never runs.
func (w *programWriter) appendProgram(pieces []addrmap.LocalPiece) []byte {
	t, row := w.rowTable, 0
	for i := range pieces {
		p := &pieces[i]
		if p.Size == 0 {
			continue
		}
		row = t.find(p.Old, row)
		offset := p.Offset
		w.change(offset, &t.states[row])
		if p.Kind == addrmap.Added {
			w.followProbes(&t.states[row], vaddr.Add(offset, p.Size))
		}
		for p.Kind == addrmap.Copy && row+1 < len(t.starts) && t.starts[row+1] < vaddr.Add(p.Old, p.Size) {
			row++
			w.change(offset+vaddr.OffsetFrom(p.Old, t.starts[row]), &t.states[row])
		}
	}
	return w.out
}

// followProbes writes the steps of the probes up to end, which start in the state s.
func (w *programWriter) followProbes(s *state, end vaddr.Offset) {
	for ; len(w.steps) > 0 && w.steps[0].Offset <= end; w.steps = w.steps[1:] {
		if step := w.steps[0]; !step.IsLast() {
			next := w.inProbe(s, probeStep{step, w.stackPointer}, w.hasLandingPads)
			w.change(step.Offset, &next)
		} else if step.Offset < end {
			w.change(step.Offset, s)
		}
	}
}

// change makes next the state from offset on.
func (w *programWriter) change(offset vaddr.Offset, next *state) {
	if w.now == *next {
		return
	}
	before := w.now
	now := &before
	w.now = *next
	sameRules := now.rules == next.rules || slices.Equal(w.rulesOf(now), w.rulesOf(next))
	if sameRules && now.cfa == next.cfa && now.argsSize == next.argsSize && now.isSigned == next.isSigned {
		return
	}
	w.advance(vaddr.Distance(w.offset, offset))
	w.offset = offset
	if now.isSigned != next.isSigned {
		w.out = append(w.out, opNegateRAState)
	}
	if now.cfa != next.cfa {
		w.changeCFA(now.cfa, next.cfa)
	}
	if !sameRules {
		start := len(w.out)
		if restores := w.changeRules(w.rulesOf(now), w.rulesOf(next)); restores {
			w.firstRules = programSpan{}
		} else if offset == 0 {
			w.firstRules = programSpan{uint32(start), uint32(len(w.out))}
		}
	}
	if now.argsSize != next.argsSize {
		w.emit(opArgsSize, next.argsSize)
	}
}

func (w *programWriter) emit(op byte, operand uint32) {
	w.out = wire.AppendULEB(append(w.out, op), uint64(operand))
}

func (w *programWriter) expression(index int64) {
	w.out = wire.AppendULEB(w.out, uint64(len(w.expressions[index])))
	w.out = append(w.out, w.expressions[index]...)
}

func (w *programWriter) advance(delta uint32) {
	switch {
	case delta == 0:
	case delta <= inlineMask:
		w.out = append(w.out, opAdvance|byte(delta))
	case delta <= math.MaxUint8:
		w.out = append(w.out, opAdvance1, byte(delta))
	case delta <= math.MaxUint16:
		w.out = binary.LittleEndian.AppendUint16(append(w.out, opAdvance2), uint16(delta))
	default:
		w.out = binary.LittleEndian.AppendUint32(append(w.out, opAdvance4), delta)
	}
}

func (w *programWriter) changeCFA(now, next cfaRule) {
	// The short forms change only the register or only the offset. After an expression we
	// avoid them, as unwinders disagree on what the other half then is.
	mayShorten := now.expression == cfaByRegister
	switch {
	case next.expression != cfaByRegister:
		w.out = append(w.out, opDefCFAExpression)
		w.expression(int64(next.expression - 1))
	case mayShorten && now.offset == next.offset:
		w.emit(opDefCFARegister, next.reg)
	case next.offset < 0:
		w.emit(opDefCFASigned, next.reg)
		w.out = wire.AppendSLEB(w.out, next.offset/w.dataAlign)
	case mayShorten && now.reg == next.reg:
		w.out = wire.AppendULEB(append(w.out, opDefCFAOffset), uint64(next.offset))
	default:
		w.emit(opDefCFA, next.reg)
		w.out = wire.AppendULEB(w.out, uint64(next.offset))
	}
}

// changeRules uses DW_CFA_restore only for registers that the CIE has no rule
// for, since libgcc takes it to mean "not saved" whatever the CIE says. It reports whether it has used that.
func (w *programWriter) changeRules(now, next []rule) (restores bool) {
	for len(now) > 0 || len(next) > 0 {
		switch {
		case len(next) == 0 || len(now) > 0 && now[0].reg < next[0].reg:
			if reg := now[0].reg; reg <= inlineMask {
				w.out = append(w.out, opRestore|byte(reg))
			} else {
				w.emit(opRestoreExtended, reg)
			}
			now, restores = now[1:], true
		case len(now) == 0 || next[0].reg < now[0].reg:
			w.setRule(next[0])
			next = next[1:]
		default:
			if now[0] != next[0] {
				w.setRule(next[0])
			}
			now, next = now[1:], next[1:]
		}
	}
	return restores
}

func (w *programWriter) setRule(r rule) {
	switch r.op {
	case opOffset:
		if factored := r.value / w.dataAlign; factored >= 0 && r.reg <= inlineMask {
			w.out = wire.AppendULEB(append(w.out, opOffset|byte(r.reg)), uint64(factored))
		} else {
			w.emit(opOffsetSigned, r.reg)
			w.out = wire.AppendSLEB(w.out, factored)
		}
	case opValOffset:
		w.emit(opValOffsetSigned, r.reg)
		w.out = wire.AppendSLEB(w.out, r.value/w.dataAlign)
	case opRegister:
		w.emit(r.op, r.reg)
		w.out = wire.AppendULEB(w.out, uint64(r.value))
	case opExpression, opValExpression:
		w.emit(r.op, r.reg)
		w.expression(r.value)
	default:
		w.emit(r.op, r.reg)
	}
}
