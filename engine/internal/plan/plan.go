// Package plan says what the new code is to be, before any of it exists.
//
// Deciding and assembling change for different reasons: a better heuristic should not touch an encoder,
// and should be testable without one. So the optimizer and the instrumenter write their decisions down as
// the plain data of this package, and rewrite/asm only reads it. A plan holds no output address, and
// copies none of the input's code. It names blocks of a control-flow graph:
//
//	input:  A B C D      B and D never ran
//	plan:   Fragments: {{A, C}, {B}}, Kept: D
//	code:   A C ... B    with jumps added and removed as that order needs
package plan

import (
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Plan says what to make of all the functions that move.
type Plan struct {
	Functions []Function
	// Shuffle, if not 0, is the seed of a random order of the fragments, for a stress test.
	Shuffle uint64
	// TakenBefore and TakenAfter count the jumps that are taken inside these functions, in the input and under the plan.
	TakenBefore, TakenAfter uint64
}

// Function says what to make of one function.
type Function struct {
	Graph *cfg.Graph
	// Fragments are the contiguous runs of the new code, such as its hot part and its cold part.
	// The first starts with the entry. Every stub, and every block that is not kept, is in exactly one of them.
	Fragments [][]Node
	// Kept says of each block whether it goes on running at its old address. It is nil if none does.
	// A kept block leads to one that moves only by a near jump.
	Kept []bool
	// Align is the least alignment of the entry: a power of two, or 0.
	Align uint32

	// Inlines are sorted by block, and then by address.
	Inlines []Inline
	// Resumed lists the blocks that inlined copies of this function call into. See [CallResume].
	Resumed []cfg.BlockID

	// Probes holds each block's probes, in address order. It may be nil. A function with probes has no Inlines.
	Probes [][]Probe
	// Stubs holds stub n at position n-1.
	Stubs []Stub
	// EdgeStubs holds, for each edge of the graph, the stub that it passes through, or 0. It may be nil.
	EdgeStubs []StubID
	// PadStubs holds the stubs that exceptions enter in place of their landing pads.
	PadStubs map[cfg.BlockID]StubID
	// DirectEntry, if set, is where the new code calls the function, past stubs that only other callers need.
	DirectEntry *Node
	Twin        Twin

	// Work estimates the time spent in the function, and Size the bytes of its first fragment. With Calls, they decide which functions become neighbours.
	Work  uint64
	Size  uint32
	Calls []Call
}

// Keeps reports whether a block goes on running at its old address.
func (f *Function) Keeps(block cfg.BlockID) bool { return f.Kept != nil && f.Kept[block] }

// Node is a block or a stub, at its place in a fragment.
type Node struct {
	// Block matters only if Stub is 0.
	Block cfg.BlockID
	Stub  StubID
	// Twin says that the node is the block's second copy.
	Twin bool
	// Align is a power of two, or 0. The node stays unaligned if that would take more than MaxPadding bytes.
	Align, MaxPadding uint8
	// PadJump asks for padding before the node, so that its first closing jump lies inside one arch.Traits.JumpWindow.
	// So must the CompareSize bytes before the jump, since the processor fuses a comparison with its jump.
	PadJump     bool
	CompareSize uint8
	// Heat grows by one for each doubling of the block's count. It is 0 in code whose place within cache lines does not matter.
	Heat uint8
	// Invert matters if neither target of the block's conditional jump comes next, so that it takes two jumps.
	// It makes the conditional one lead to the former fall-through block.
	Invert bool
}

// Call is a call that the new code still makes, after inlining.
type Call struct {
	Callee index.FuncID
	// Offset estimates where the call is in the new code.
	Offset vaddr.Offset
	Count  uint64
}

// Order lists the fragments of a plan in the order of their addresses. Every function's entry is in Hot.
// It is no part of the Plan, because finding it is serial work that assembling need not wait for.
type Order struct{ Hot, Cold []FragmentID }

// FragmentID is a position in Plan.Functions, and one in that function's Fragments.
type FragmentID struct{ Function, Fragment int32 }

// BlockSize estimates the size of a block's new code, by taking its closing jump to keep its size.
func BlockSize(block *cfg.Block) uint32 { return block.Body - block.Dropped + uint32(block.JumpSize) }
