package asm

import (
	"cmp"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// jump leads to a slot, or if that is outside, to an address of the input. Its size is 0 where there is no jump.
type jump struct {
	slot int32
	addr vaddr.In
	// via is one more than the position of the trampoline that the jump goes through, or 0.
	via int32
	form
}

// form is a struct of its own because Go keeps one in registers only if it has at most four fields.
type form struct {
	size  uint8
	isFar bool
}

const outside = -1

// The two jumps that may close a slot, in their order.
const (
	conditional = iota
	unconditional
)

// unsized is the size of a jump that chooseJumps has not yet seen.
const unsized = 1

// longSize returns the size that a jump has if it is not short.
func (a *assembler) longSize(j *jump, kind int) uint8 {
	size := a.arch.NearJumpSize
	if kind == conditional {
		size = a.arch.NearCondJumpSize
	}
	if j.isFar {
		size += a.arch.FarJumpSize - a.arch.NearJumpSize
	}
	return size
}

func jumpToSlot(slot int32) jump { return jump{slot: slot, form: form{size: unsized}} }

// leaves reports whether there is a jump, and it leads to none of the slots from first up to end.
func (j *jump) leaves(first, end int) bool {
	return j.size != 0 && (int(j.slot) < first || int(j.slot) >= end)
}

// jumpAlong returns the jump that takes an edge of the graph, in the first copy or in the twin.
func (a *assembler) jumpAlong(edge int, inTwin bool) jump {
	e, stubs, stub := &a.plan.Graph.Edges[edge], a.plan.EdgeStubs, plan.StubID(0)
	if inTwin {
		stubs = a.plan.Twin.EdgeStubs
	}
	if stubs != nil {
		stub = stubs[edge]
	}
	return a.jumpTo(e.To, stub, inTwin, e.Addr)
}

func (a *assembler) jumpToNode(node *plan.Node, exit vaddr.In) jump {
	return a.jumpTo(node.Block, node.Stub, node.Twin, exit)
}

// jumpTo takes the fields of a plan.Node, and the address that is meant if that is cfg.Exit.
func (a *assembler) jumpTo(block cfg.BlockID, stub plan.StubID, inTwin bool, exit vaddr.In) jump {
	switch {
	case stub != 0 || block != cfg.Exit && !a.plan.Keeps(block):
		return jumpToSlot(*a.slotAt(block, stub, inTwin))
	case block != cfg.Exit:
		exit = a.plan.Graph.Blocks[block].Addr
	}
	return jump{slot: outside, addr: exit, form: form{unsized, a.isFar(exit)}}
}

// chooseJumps closes each slot of a fragment with as few jumps as its successors allow. Those that stay inside the fragment start out short.
func (a *assembler) chooseJumps(first, end int) {
	g := a.plan.Graph
	for i := first; i < end; i++ {
		s := &a.slots[i]
		toNext := func(kind int) bool { return int(s.jumps[kind].slot) == i+1 && i+1 < end }
		keepJump := false
		switch {
		case s.beforeCall:
		case s.step != nil:
			s.jumps, s.cond = a.stepJumps(s), s.step.Cond
		case s.Stub != 0:
			stub := &a.plan.Stubs[s.Stub-1]
			s.jumps[unconditional] = a.jumpToNode(&stub.Next, stub.Exit)
			if stub.Branches {
				s.jumps[conditional], s.cond = a.jumpToNode(&stub.Taken, 0), stub.Cond
			}
		default:
			block := &g.Blocks[s.Block]
			edge, _ := g.Out(s.Block)
			switch block.Ending {
			case cfg.FallThrough, cfg.Jump:
				s.jumps[unconditional] = a.jumpAlong(edge, s.Twin)
			case cfg.CondJump:
				s.jumps[conditional], s.jumps[unconditional], s.cond = a.jumpAlong(edge, s.Twin), a.jumpAlong(edge+1, s.Twin), block.Cond
			}
			// A program may compare the addresses of labels, so a labelled block must not become empty.
			keepJump = block.Has(cfg.Label) && s.from == block.Addr && s.body == 0 && s.jumps[conditional].size == 0
		}
		if s.jumps[conditional].size != 0 && !toNext(unconditional) && (toNext(conditional) || s.Invert) {
			s.invert()
		}
		if toNext(unconditional) && !keepJump {
			s.jumps[unconditional].size = 0
		}
		for kind := range s.jumps {
			if j := &s.jumps[kind]; j.leaves(first, end) {
				j.size = a.longSize(j, kind)
			} else if j.size != 0 {
				j.size = a.arch.ShortJumpSize
			}
		}
	}
}

// invert swaps the targets of a slot's two jumps.
func (s *slot) invert() {
	s.jumps[conditional], s.jumps[unconditional], s.cond = s.jumps[unconditional], s.jumps[conditional], s.cond.Invert()
}

// relax lengthens the short jumps that don't reach, and sets the offsets.
//
// Lengthening one jump can push another out of reach, and so on, which could take a pass for each jump. So after
// a few passes comes one that assumes the worst: all jumps near, and all padding at its largest. A jump that
// reaches even then is safe whatever the others become, so the pass after that only sets the offsets.
func (a *assembler) relax(first, end int, trampolines []trampoline) {
	const exactPasses = 8
	slots := a.slots[first:end]
	a.listShortJumps(slots)
	for pass := 0; ; pass++ {
		worst, stillShort := pass == exactPasses, a.shortJumps[:0]
		a.placeTrampolines(trampolines, a.setOffsets(slots, worst))
		for _, short := range a.shortJumps {
			s, kind := &slots[short.slot], int(short.kind)
			at := vaddr.Add(s.Offset, s.body)
			if kind == unconditional {
				at = vaddr.Add(at, a.jumpSize(s, conditional, worst))
			}
			if j := &s.jumps[kind]; a.arch.ShortJumpReaches(int32(a.target(j)-at), kind == conditional, s.cond) {
				stillShort = append(stillShort, short)
			} else {
				a.lengthen(j, kind)
			}
		}
		if len(stillShort) == len(a.shortJumps) && !worst {
			return
		}
		a.shortJumps = stillShort
	}
}

// jumpID is a slot's position in its fragment, and which of its jumps is meant.
type jumpID struct{ slot, kind int32 }

// listShortJumps lists those that have a longer form. A slot's second jump comes first, as its offset counts on the other's size.
func (a *assembler) listShortJumps(slots []slot) {
	a.shortJumps = a.shortJumps[:0]
	for i := range slots {
		for kind := unconditional; kind >= conditional; kind-- {
			if j := &slots[i].jumps[kind]; j.size != 0 && j.size < a.longSize(j, kind) {
				a.shortJumps = append(a.shortJumps, jumpID{int32(i), int32(kind)})
			}
		}
	}
}

// target returns the offset that a short jump leads to.
func (a *assembler) target(j *jump) vaddr.Offset {
	if j.via != 0 {
		return a.trampolines[j.via-1].Offset
	}
	return a.slots[j.slot].Offset
}

func (a *assembler) lengthen(j *jump, kind int) {
	if j.via != 0 {
		a.trampolines[j.via-1].users--
	}
	j.size, j.via = a.longSize(j, kind), 0
}

func (a *assembler) jumpSize(s *slot, kind int, worst bool) uint32 {
	if worst && s.jumps[kind].size != 0 {
		return uint32(a.longSize(&s.jumps[kind], kind))
	}
	return uint32(s.jumps[kind].size)
}

// setOffsets returns the offset after the last slot.
func (a *assembler) setOffsets(slots []slot, worst bool) vaddr.Offset {
	size := uint32(0)
	for i := range slots {
		s := &slots[i]
		// In an exception table, a landing pad at offset 0 means that there is none.
		if s.isPad {
			size = max(size, a.arch.InstAlign)
		}
		if s.Align != 0 {
			size += s.alignPadding(size, worst)
		}
		if s.PadJump {
			size += s.jumpPadding(size, a.arch.JumpWindow, worst)
		}
		s.Offset = vaddr.Offset(size)
		size += s.body + a.jumpSize(s, conditional, worst) + a.jumpSize(s, unconditional, worst)
	}
	return vaddr.Offset(size)
}

// alignPadding returns the padding that aligns a slot with so many bytes before it.
func (s *slot) alignPadding(before uint32, worst bool) uint32 {
	if worst {
		return uint32(s.MaxPadding)
	}
	if padding := -before & uint32(s.Align-1); padding <= uint32(s.MaxPadding) {
		return padding
	}
	return 0
}

// jumpPadding returns the padding that pushes the slot's comparison and first jump into the next window, if they would touch the end of this one.
func (s *slot) jumpPadding(before, window uint32, worst bool) uint32 {
	if worst {
		return window
	}
	size := uint32(cmp.Or(s.jumps[conditional].size, s.jumps[unconditional].size))
	start := (before + s.body - uint32(s.CompareSize)) % window
	if size == 0 || start+uint32(s.CompareSize)+size < window {
		return 0
	}
	return window - start
}
