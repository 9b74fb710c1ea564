package amd64

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// tracer follows one address forwards from the instruction that loads it, along direct jumps. Unlike the prover
// it proves nothing: it looks for signs that data is a table of offsets, in functions that need not move.
type tracer struct {
	*Listing
	seen    []holders
	touched []int
	work    []int
}

func (l *Listing) newTracer() *tracer {
	t := &l.tracer
	t.Listing = l
	if len(t.seen) < len(l.Insts) {
		t.seen, t.touched = make([]holders, cap(l.Insts)), t.touched[:0]
	}
	return t
}

// holders says which registers may hold the address, and which a 32-bit entry that was loaded through it.
type holders struct {
	bases, entries RegSet
	// spilled has a bit for each stack slot, by number, that may hold the address.
	spilled uint16
}

// maxSteps bounds a walk, so that the cost of all walks in a function grows only with their number.
const maxSteps = 1 << 12

// walk calls step on each instruction that a value from start reaches, until nothing changes. It reports whether it got that far.
func (t *tracer) walk(start int, out holders, step func(i int, in holders) holders) bool {
	for _, i := range t.touched {
		t.seen[i] = holders{}
	}
	t.touched, t.work = t.touched[:0], t.work[:0]
	i := start
	for range maxSteps {
		if flow := t.Insts[i].Flow; flow == Jump || flow == CondJump {
			if target, _ := t.Find(t.BranchTarget(i)); target >= 0 {
				t.propagate(target, out)
			}
		}
		if t.follows(i + 1) {
			t.propagate(i+1, out)
		}
		if len(t.work) == 0 {
			return true
		}
		i, t.work = t.work[len(t.work)-1], t.work[:len(t.work)-1]
		out = step(i, t.seen[i])
	}
	return false
}

func (t *tracer) propagate(i int, v holders) {
	old := t.seen[i]
	joined := holders{old.bases | v.bases, old.entries | v.entries, old.spilled | v.spilled}
	if joined == old {
		return
	}
	if old == (holders{}) {
		t.touched = append(t.touched, i)
	}
	t.seen[i], t.work = joined, append(t.work, i)
}

// carry drops the values that instruction i overwrites, and follows a move.
// A call overwrites none: GCC keeps values in any register that it knows the callee to leave alone.
func (t *tracer) carry(i int, in holders) holders {
	kept := ^t.Insts[i].Writes(t.Code(i))
	out := holders{in.bases & kept, in.entries & kept, in.spilled}
	if to, from, ok := t.Insts[i].move(); ok {
		out.bases |= (in.bases >> from & 1) << to
		out.entries |= (in.entries >> from & 1) << to
	}
	return out
}

// AddsEntryTo reports whether the code may compute `table + table[i]`, with 32-bit entries, from the address in the field at site.
func (l *Listing) AddsEntryTo(site vaddr.In) bool {
	start := l.holding(site)
	if start < 0 {
		return false
	}
	table, ok := l.leaTarget(start)
	if !ok {
		return false
	}
	trace := tableTrace{tracer: l.newTracer(), table: table}
	return !trace.walk(start, holders{bases: only(l.Insts[start].reg())}, trace.step) || trace.summed
}

// tableTrace is the walk from one lea of a table.
type tableTrace struct {
	*tracer
	table  vaddr.In
	slots  []Memory
	summed bool
}

func (t *tableTrace) step(i int, in holders) holders {
	inst, code := &t.Insts[i], t.Code(i)
	out := t.carry(i, in)
	m, _ := inst.Memory(code)
	var added RegSet
	if _, a, b, ok := inst.sum(code); ok {
		added = only(a) | only(b)
	} else if m.Scale == 1 {
		added = only(m.Base) | only(m.Index)
	}
	t.summed = t.summed || added&in.bases != 0 && added&in.entries != 0
	if to, from, ok := inst.signExtension(); ok && in.entries.Has(from) {
		out.entries |= only(to)
	} else if target, ok := t.leaTarget(i); ok && target == t.table && in.entries != 0 {
		// Unoptimized code loads the address a second time for the addition.
		out.bases |= only(inst.reg())
	}
	switch {
	case inst.isLoad32() && m.Disp == 0 && m.Index != NoReg && m.Base != NoReg:
		if in.bases.Has(m.Base) || m.Scale == 1 && in.bases.Has(m.Index) {
			out.entries |= only(inst.reg())
		}
	case inst.isStore64() && in.bases.Has(inst.reg()):
		out.spilled |= t.slot(m, true)
	case inst.isStore64():
		out.spilled &^= t.slot(m, false)
	case inst.isLoad64() && in.spilled&t.slot(m, false) != 0:
		out.bases |= only(inst.reg())
	}
	return out
}

// slot returns the bit in holders.spilled for the stack slot m. A slot that has none gets one if add is set. Otherwise, and for other memory, it returns 0.
func (t *tableTrace) slot(m Memory, add bool) uint16 {
	i := slices.Index(t.slots, m)
	if i < 0 {
		if !add || m.Base != RSP && m.Base != RBP || m.Index != NoReg {
			return 0
		}
		i, t.slots = len(t.slots), append(t.slots, m)
	}
	return 1 << i
}
