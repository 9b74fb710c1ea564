package asm

import (
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// Some processors' conditional jumps can't reach another fragment. One that skips an unconditional jump can, but
// then the usual path takes a branch. So such a jump leads to a trampoline at the end of its own fragment instead:
//
//	hot:   cbz x0, 1f
//	       ...
//	       ret
//	1:     b cold

// trampoline is an unconditional jump at the end of a fragment. It is left out if no jump can reach it.
type trampoline struct {
	Position
	jump
	// origin is the input instruction whose unwind rules hold there.
	origin vaddr.In
	users  int
}

// addTrampolines leads the conditional jumps out of a fragment through trampolines where that is needed, and returns those.
func (a *assembler) addTrampolines(first, end int) []trampoline {
	if a.arch.HasNearCondJump {
		return nil
	}
	start, known := len(a.trampolines), map[trampoline]int32{}
	for i := first; i < end; i++ {
		s := &a.slots[i]
		j := &s.jumps[conditional]
		if !j.leaves(first, end) {
			continue
		}
		if other := &s.jumps[unconditional]; other.size != 0 && !other.leaves(first, end) {
			s.invert()
			j.size, other.size = a.arch.ShortJumpSize, a.longSize(other, unconditional)
			continue
		}
		t := trampoline{Position: Position{Fragment: s.Fragment}, jump: *j, origin: a.originOf(j, s)}
		t.size = a.longSize(j, unconditional)
		if known[t] == 0 {
			a.trampolines = append(a.trampolines, t)
			known[t] = int32(len(a.trampolines))
		}
		j.via, j.size = known[t], a.arch.ShortJumpSize
		a.trampolines[j.via-1].users++
	}
	return a.trampolines[start:]
}

// originOf returns the instruction that a slot's jump leads to, or the jump itself if that lies in another function.
func (a *assembler) originOf(j *jump, from *slot) vaddr.In {
	switch g := a.plan.Graph; {
	case j.slot != outside && a.slots[j.slot].Stub != 0:
		return a.plan.Stubs[a.slots[j.slot].Stub-1].Origin
	case j.slot != outside:
		return a.slots[j.slot].from
	case g.BlockAt(j.addr) != cfg.Exit:
		return j.addr
	case from.Stub != 0:
		return a.plan.Stubs[from.Stub-1].Origin
	}
	return from.to
}

func (a *assembler) placeTrampolines(trampolines []trampoline, at vaddr.Offset) {
	for i := range trampolines {
		if t := &trampolines[i]; t.users > 0 {
			t.Offset, at = at, at+vaddr.Offset(t.size)
		}
	}
}

func (a *assembler) encodeTrampolines(fragment int32) {
	for i := range a.trampolines {
		if t := &a.trampolines[i]; t.Fragment == fragment && t.users > 0 {
			a.plainJump(t.jump, fragment)
			a.endPiece(addrmap.Added, t.origin, 0)
		}
	}
}
