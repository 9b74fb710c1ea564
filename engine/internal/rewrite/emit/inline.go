package emit

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Inline puts a callee's code in place of the direct call, or of a block's closing jump, at Addr.
type Inline struct {
	Addr, Size uint32
	Body       *Body
}

// Body is what a callee does before it needs a stack frame.
type Body struct {
	// Steps start with the entry. Those before Aside take the place of the call. The others
	// go to the end of its fragment, and from Cold on to the end of the function's last.
	Steps       []Step
	Aside, Cold int
}

// Step is a run of the callee's instructions, and the way on from there.
type Step struct {
	Addr, Size uint32
	Refs       []index.Ref
	Kind       StepKind
	// Next is a position in Steps, or Back. So is Taken, where a Test leads if Cond holds.
	Next, Taken int
	Cond        amd64.Cond
}

// Back stands for the instruction after the call.
const Back = -1

// StepKind says what is made of a step.
type StepKind uint8

const (
	// Run is copied.
	Run StepKind = iota
	// Test is copied, and followed by a conditional jump.
	Test
	// Leave is copied, and ends in an indirect jump.
	Leave
	// CallThrough is one indirect jump, which becomes a call.
	CallThrough
	// CallOut calls Addr, in place of a jump out of the callee.
	CallOut
	// CallRest calls the callee's block at Addr, which its own plan must list as Entered. The stack is then as if it had been called at its entry.
	CallRest
)

// Bytes returns the size of the step's new code without its jumps.
func (s *Step) Bytes() uint32 {
	if s.Kind == CallOut || s.Kind == CallRest {
		return amd64.CallSize
	}
	return s.Size
}

// site is an Inline on its way to offsets.
type site struct {
	*Inline
	fragment int32
	// These are the slots of the first step of each part of the body.
	first, firstAside, firstCold int
}

func (s *site) jumpTo(step int) jump {
	slot := s.first + step
	switch body := s.Body; {
	case step == Back:
		slot = s.first + body.Aside
	case step >= body.Cold:
		slot = s.firstCold + step - body.Cold
	case step >= body.Aside:
		slot = s.firstAside + step - body.Aside
	}
	return jump{slot: int32(slot), size: amd64.ShortJumpSize}
}

// stepNode is the node of all steps, which have no padding and no probes.
var stepNode Node

// splitAtInlines cuts the last slot, which is a whole block, around the steps of its inlined calls.
func (a *Assembler) splitAtInlines() {
	whole := a.slots[len(a.slots)-1]
	end, rest := whole.from+whole.body, &Node{Block: whole.Block, Invert: whole.Invert}
	for i := range whole.Inlines {
		in, before := &whole.Inlines[i], &a.slots[len(a.slots)-1]
		before.body, before.runsOn = in.Addr-before.from, true
		a.sites = append(a.sites, site{Inline: in, fragment: whole.fragment, first: len(a.slots)})
		a.addSteps(len(a.sites)-1, 0, in.Body.Aside, whole.fragment)
		if from := in.Addr + in.Size; from <= end {
			a.slots = append(a.slots, slot{Node: rest, spot: whole.spot, from: from, body: end - from})
		}
	}
}

// addAsides ends a fragment with the steps that belong there.
func (a *Assembler) addAsides(fragment int32) {
	for i := range a.sites {
		if s := &a.sites[i]; s.fragment == fragment {
			s.firstAside = len(a.slots)
			a.addSteps(i, s.Body.Aside, s.Body.Cold, fragment)
		}
	}
	for i := 0; i < len(a.sites) && int(fragment)+1 == len(a.plan.Fragments); i++ {
		s := &a.sites[i]
		s.firstCold = len(a.slots)
		a.addSteps(i, s.Body.Cold, len(s.Body.Steps), fragment)
	}
}

func (a *Assembler) addSteps(site, first, end int, fragment int32) {
	for i := first; i < end; i++ {
		body := a.sites[site].Body
		step := &body.Steps[i]
		s := slot{Node: &stepNode, spot: spot{fragment: fragment}, body: step.Bytes(), step: step, site: int32(site)}
		// Even an empty function leaves a byte, so that the call has a place.
		if i == 0 && !slices.ContainsFunc(body.Steps, func(s Step) bool { return s.Kind != Run || s.Size > 0 }) {
			s.body = 1
		}
		a.slots = append(a.slots, s)
	}
}

// stepJumps returns the conditional and the plain jump that close a step.
func (a *Assembler) stepJumps(s *slot) (jumps [2]jump) {
	if s.step.Kind == Test {
		jumps[0] = a.sites[s.site].jumpTo(s.step.Taken)
	}
	if s.step.Kind != Leave {
		jumps[1] = a.sites[s.site].jumpTo(s.step.Next)
	}
	return jumps
}

// encodeStep writes the step in slot i.
func (a *Assembler) encodeStep(i int) {
	s := &a.slots[i]
	step, site, start := s.step, &a.sites[s.site], uint32(len(a.bytes))
	code := a.Index.File.At(step.Addr)[:step.Size]
	switch field := start + amd64.CallSize - 4; step.Kind {
	case CallOut:
		a.bytes = amd64.AppendCall(a.bytes)
		a.fixups = append(a.fixups, fixup{index.Ref{Site: field, Target: step.Addr, Func: a.Index.EntryAt(step.Addr)}, toInput})
	case CallRest:
		a.bytes = amd64.AppendCall(a.bytes)
		a.fixups = append(a.fixups, fixup{index.Ref{Site: field, Target: step.Addr, Func: a.Index.Owner(a.Index.RangeAt(step.Addr))}, toEntered})
	case CallThrough:
		a.bytes = amd64.AppendJumpAsCall(a.bytes, code)
	default:
		a.bytes = amd64.AppendNops(append(a.bytes, code...), int(s.body-step.Size))
	}
	a.addRefs(step.Refs, start-step.Addr)
	a.jump(s.jumps[0], &s.cond)
	a.jump(s.jumps[1], nil)

	// One piece holds all of a call's steps that stand together.
	if next := i + 1; next < len(a.slots) && a.slots[next].step != nil && a.slots[next].site == s.site && a.slots[next].fragment == s.fragment {
		return
	}
	if i < site.first+site.Body.Aside {
		a.mark(addrmap.Inlined, site.Addr, site.Size)
	} else {
		a.mark(addrmap.InlinedCold, site.Addr, 0)
	}
}
