package asm

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// inlinedCall says which slots the steps of one inlined call have.
type inlinedCall struct {
	*plan.Inline
	fragment int32
	// These are the first slots of the body's three groups of steps.
	first, firstOutOfLine, firstCold int
}

func (c *inlinedCall) jumpTo(step int) jump {
	slot := c.first + step
	switch body := c.Body; {
	case step == plan.Return:
		slot = c.first + body.OutOfLine
	case step >= body.Cold:
		slot = c.firstCold + step - body.Cold
	case step >= body.OutOfLine:
		slot = c.firstOutOfLine + step - body.OutOfLine
	}
	return jumpToSlot(int32(slot))
}

// splitAtInlines cuts the last slot, which is a whole block, around the steps of its inlined calls.
func (a *assembler) splitAtInlines(inlines []plan.Inline) {
	whole := a.slots[len(a.slots)-1]
	for i := range inlines {
		in, before := &inlines[i], &a.slots[len(a.slots)-1]
		before.to, before.body, before.beforeCall = in.Addr, a.copiedSize(before.from, in.Addr), true
		a.calls = append(a.calls, inlinedCall{Inline: in, fragment: whole.Fragment, first: len(a.slots)})
		a.addSteps(len(a.calls)-1, 0, in.Body.OutOfLine, whole.Fragment)
		for step := a.calls[len(a.calls)-1].first; step < len(a.slots); step++ {
			a.slots[step].Heat = whole.Heat
		}
		// Nothing follows a tail call, which lies after the block's body.
		if from := vaddr.Add(in.Addr, in.Size); from <= whole.to {
			rest := plan.Node{Block: whole.Block, Heat: whole.Heat, Invert: whole.Invert}
			a.slots = append(a.slots, slot{Node: rest, Position: whole.Position, from: from, to: whole.to, body: a.copiedSize(from, whole.to)})
		}
	}
}

// addOutOfLineSteps ends a fragment with the less likely steps of its own calls, and the last one also with the cold steps of all calls.
// Where a conditional jump can't reach that far, they are no larger than the way to them would be, and stay with their calls.
func (a *assembler) addOutOfLineSteps(fragment int32) {
	for i := range a.calls {
		if c := &a.calls[i]; c.fragment == fragment {
			c.firstOutOfLine = len(a.slots)
			a.addSteps(i, c.Body.OutOfLine, c.Body.Cold, fragment)
		}
	}
	for i := range a.calls {
		c, home := &a.calls[i], int32(len(a.plan.Fragments)-1)
		if !a.arch.HasNearCondJump {
			home = c.fragment
		}
		if home == fragment {
			c.firstCold = len(a.slots)
			a.addSteps(i, c.Body.Cold, len(c.Body.Steps), fragment)
		}
	}
}

func (a *assembler) addSteps(call, first, end int, fragment int32) {
	steps := a.calls[call].Body.Steps
	for i := first; i < end; i++ {
		s := slot{Position: Position{Fragment: fragment}, body: steps[i].NewSize(&a.arch.Traits), step: &steps[i], call: int32(call)}
		if i == 0 && needsEntryByte(steps) {
			s.body = a.arch.InstAlign
		}
		a.slots = append(a.slots, s)
	}
}

// needsEntryByte reports whether a copy must start with a NOP. An empty one does, so that the address map has a piece for the call.
// So does one whose first instruction is in a loop that the callee's entry was not in, or a breakpoint would stop in each round.
func needsEntryByte(steps []plan.Step) bool {
	first := slices.IndexFunc(steps, func(s plan.Step) bool { return s.Kind != plan.Copy || s.Size > 0 })
	loops := func(to int) bool { return to > 0 && to <= first }
	return first < 0 || slices.ContainsFunc(steps[first:], func(s plan.Step) bool {
		return loops(s.Next) || s.Kind == plan.CopyAndBranch && loops(s.Taken)
	})
}

// stepJumps returns the jumps that close a step.
func (a *assembler) stepJumps(s *slot) (jumps [2]jump) {
	if s.step.Kind == plan.CopyAndBranch {
		jumps[conditional] = a.calls[s.call].jumpTo(s.step.Taken)
	}
	if s.step.Kind != plan.JumpIndirect {
		jumps[unconditional] = a.calls[s.call].jumpTo(s.step.Next)
	}
	return jumps
}

// encodeStep writes the step in slot i.
func (a *assembler) encodeStep(i int) {
	s := &a.slots[i]
	step, call := s.step, &a.calls[s.call]
	code := a.index.File.At(step.Addr)[:step.Size]
	a.addFixups(step.Refs, step.Addr)
	switch step.Kind {
	case plan.CallDirect:
		a.out.Bytes = a.arch.AppendCall(a.out.Bytes)
		a.branchToInput(a.here(), step.Addr, index.Call)
	case plan.CallResume:
		a.out.Bytes = a.arch.AppendCall(a.out.Bytes)
		a.out.Fixups.addResume(arch.BranchSite(a.here()), a.index.Owner(a.index.RangeAt(step.Addr)), step.Addr)
	case plan.CallIndirect:
		a.out.Bytes = a.arch.AppendJumpAsCall(a.out.Bytes, code)
	default:
		a.out.Bytes = a.arch.AppendNops(append(a.out.Bytes, code...), int(s.body-step.Size))
	}
	a.jump(s, conditional)
	a.jump(s, unconditional)

	// Adjacent steps of one call share a piece, which the last of them ends.
	if i+1 < len(a.slots) {
		if next := &a.slots[i+1]; next.step != nil && next.call == s.call && next.Fragment == s.Fragment {
			return
		}
	}
	if i < call.first+call.Body.OutOfLine {
		a.endPiece(addrmap.Inlined, call.Addr, call.Size)
	} else {
		a.endPiece(addrmap.InlinedCold, call.Addr, 0)
	}
}

// describeInlines says which of the callee's instructions each byte of an inlined function stands for.
func (a *assembler) describeInlines() (inlines []Inline) {
	var pieces []InlinePiece
	for i := range a.calls {
		c := &a.calls[i]
		if c.Body.Callee == index.None {
			continue
		}
		first := len(pieces)
		var returns []Position
		for step := range c.Body.Steps {
			s := &a.slots[c.jumpTo(step).slot]
			if pieces = appendStepPieces(pieces, s); s.step.Kind == plan.CallResume {
				returns = append(returns, Position{Fragment: s.Fragment, Offset: vaddr.Add(s.Offset, s.body)})
			}
		}
		var rets []Ret
		for _, ret := range c.Body.Rets {
			s := &a.slots[c.jumpTo(ret.Step).slot]
			rets = append(rets, Ret{ret.Addr, s.Position, a.lastInstruction(s)})
		}
		inlines = append(inlines, Inline{c.Body.Callee, vaddr.Between(c.Addr, vaddr.Add(c.Addr, c.Size)), slices.Clip(pieces[first:]), returns, rets})
	}
	return inlines
}

// lastInstruction returns where a step's first jump is, or else the last instruction that it has copied.
func (a *assembler) lastInstruction(s *slot) Position {
	var size uint32
	if s.jumps[conditional].size > 0 || s.jumps[unconditional].size > 0 {
		size = s.body
	} else if step := s.step; step.Size > 0 {
		size = vaddr.Distance(step.Addr, a.arch.InstructionAround(a.index.File.At(step.Addr), step.Addr, vaddr.Add(step.Addr, step.Size-1)))
	}
	return Position{Fragment: s.Fragment, Offset: vaddr.Add(s.Offset, size)}
}

func appendStepPieces(pieces []InlinePiece, s *slot) []InlinePiece {
	step, at := s.step, s.Offset
	add := func(kind addrmap.Kind, old vaddr.In, oldSize, size uint32) {
		if size > 0 {
			pieces = append(pieces, InlinePiece{s.Fragment, addrmap.LocalPiece{Kind: kind, Old: old, OldSize: oldSize, Offset: at, Size: size}})
			at = vaddr.Add(at, size)
		}
	}
	switch step.Kind {
	case plan.CallResume:
		return pieces
	case plan.CallDirect, plan.CallIndirect:
		add(addrmap.TailCall, step.Exit.Start, step.Exit.Size(), s.body)
	default:
		add(addrmap.Copy, step.Addr, step.Size, step.Size)
		add(addrmap.Added, step.Exit.Start, 0, s.body-step.Size)
	}
	add(addrmap.Branch, step.Exit.Start, step.Exit.Size(), uint32(s.jumps[conditional].size))
	add(addrmap.Added, step.Exit.Start, 0, uint32(s.jumps[unconditional].size))
	return pieces
}
