package asm

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// slot is a run of bytes of a known size, with up to two jumps after it. It is a block, a stub or a step of an inlined call.
// A block with inlined calls takes several:
//
//	| block, up to the call | step | step | block, after the call |
type slot struct {
	plan.Node
	Position
	// body is the size without padding and jumps.
	body uint32
	// jumps is indexed by conditional and unconditional. cond belongs to the first.
	jumps [2]jump
	cond  arch.Cond
	// isPad says that exceptions land here.
	isPad bool
	// beforeCall says that the slot ends at an inlined call, so it has no jumps.
	beforeCall bool
	// from and to are where a block's slot starts and ends in the input, without its jump.
	from, to vaddr.In
	// step is set for a step of the inlined call at that position in assembler.calls.
	call int32
	step *plan.Step
}

func (a *assembler) fillSlots() {
	g := a.plan.Graph
	nodes := 2*int(g.Hubs()) + len(a.plan.Stubs)
	a.slots, a.slotOf = a.slots[:0], slices.Grow(a.slotOf[:0], nodes)[:nodes]
	a.starts, a.calls, a.trampolines = append(a.starts[:0], 0), a.calls[:0], a.trampolines[:0]
	for fragment, nodes := range a.plan.Fragments {
		for i := range nodes {
			a.addNode(&nodes[i], int32(fragment))
		}
		a.addOutOfLineSteps(int32(fragment))
		a.starts = append(a.starts, len(a.slots))
	}
	for id := range g.Hubs() {
		if g.Blocks[id].Has(cfg.LandingPad) && !a.plan.Keeps(id) {
			a.padSlot(id).isPad = true
		}
	}
}

func (a *assembler) addNode(node *plan.Node, fragment int32) {
	*a.slotOfNode(node) = int32(len(a.slots))
	s, probes := flat.Extend(&a.slots), a.probesOf(node)
	s.Node, s.Fragment = *node, fragment
	for i := range probes {
		s.body += uint32(len(probes[i].Code))
	}
	if node.Stub != 0 {
		return
	}
	block := &a.plan.Graph.Blocks[node.Block]
	s.from, s.to = block.Addr, vaddr.Add(block.Addr, block.Body)
	s.body += a.copiedSize(s.from, s.to) - block.Dropped
	if inlines := a.plan.InlinesIn(node.Block); len(inlines) > 0 {
		a.splitAtInlines(inlines)
	}
}

// copiedSize returns the size of some of the input's code once it is rewritten.
func (a *assembler) copiedSize(from, to vaddr.In) uint32 {
	size := vaddr.Distance(from, to)
	for _, r := range a.rewrites.In(from, to) {
		size += r.Growth()
	}
	return size
}

func (a *assembler) probesOf(node *plan.Node) []plan.Probe {
	switch {
	case node.Stub != 0:
		return a.plan.Stubs[node.Stub-1].Probes
	case a.plan.Probes != nil && !node.Twin:
		return a.plan.Probes[node.Block]
	}
	return nil
}

// slotOfNode returns the node's element of slotOf.
func (a *assembler) slotOfNode(node *plan.Node) *int32 {
	return a.slotAt(node.Block, node.Stub, node.Twin)
}

func (a *assembler) slotAt(block cfg.BlockID, stub plan.StubID, inTwin bool) *int32 {
	switch blocks := int(a.plan.Graph.Hubs()); {
	case stub != 0:
		return &a.slotOf[2*blocks+int(stub)-1]
	case inTwin:
		return &a.slotOf[blocks+int(block)]
	}
	return &a.slotOf[block]
}

// padSlot returns the slot where exceptions land on their way to the block.
func (a *assembler) padSlot(block cfg.BlockID) *slot {
	return &a.slots[*a.slotAt(block, a.plan.PadStubs[block], false)]
}
