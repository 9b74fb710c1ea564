// Package emit makes the moved code, for instrumenting and optimizing alike.
// A function is assembled before any address is known, and linked afterwards.
package emit

import (
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// Plan says what to make of one function.
type Plan struct {
	Graph *cfg.Graph
	// Fragments lists the nodes of each run of output code in order. The first starts with the entry.
	Fragments [][]Node
	// Detours runs parallel to the graph's edges: for each, the Node.Stub that it passes through, or 0. It may be nil.
	Detours []int32
	// PadStubs holds the Node.Stub that exceptions enter in place of a landing pad.
	PadStubs map[cfg.BlockID]int32
	// Entered lists the blocks that inlined copies of the function call.
	Entered []cfg.BlockID
}

// Node is a block, or a stub that leads to one.
type Node struct {
	Block cfg.BlockID
	// Stub is 0 for the block itself. Stubs are numbered from 1, and have only their probes.
	Stub int32
	// Exit is where a stub leads whose Block is cfg.Exit.
	Exit uint32
	// Origin is the address whose machine state a stub runs in.
	Origin uint32
	// Probes are in address order.
	Probes []Probe
	// Inlines are in address order. A node with probes has none.
	Inlines []Inline
	// Align is a power of two, or 0. Padding to it is left out if it would exceed MaxPadding.
	Align, MaxPadding uint8
	// PadsJump adds the padding that keeps the node's first jump, with the TestSize bytes before it, inside one amd64.JumpWindow.
	PadsJump bool
	TestSize uint8
	// Invert swaps the edges of a conditional jump that neither of its targets follows.
	Invert bool
}

// Probe is made-up code that runs before the instruction at Addr.
type Probe struct {
	Addr  uint32
	Code  []byte
	Links []amd64.Link
	// Word is the position of its counter or target site among those of the function.
	Word uint32
	// IsSite tells a target site from a plain counter.
	IsSite bool
}
