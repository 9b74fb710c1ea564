package plan

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Probe is added code, such as the increment of a counter, that runs before the instruction at Addr.
type Probe struct {
	Addr vaddr.In
	arch.ProbeCode
	// Word is the position of the probe's first 64-bit word among the function's counters, or among its target sites.
	Word uint32
}

// StubID numbers a function's stubs from 1.
type StubID int32

// Stub is a new block that holds only probes. It splits a critical edge: one whose source has
// other ways out and whose target has other ways in, so that a counter in either would count too much.
type Stub struct {
	// Origin is the input instruction whose unwind rules hold in the stub.
	Origin vaddr.In
	Probes []Probe
	// Next is where the stub leads. If its Block is cfg.Exit, that is the address Exit.
	Next Node
	Exit vaddr.In
	// Branches says that the stub leads to Taken instead if Cond holds after its probes.
	Branches bool
	Cond     arch.Cond
	Taken    Node
}

// Twin describes a second copy of a function's blocks, which has no probes and calls the twins of other functions.
// Only jumps and calls enter it: pointers, labels and exceptions lead to the first copy.
type Twin struct {
	// FirstFragment is the first of the function's fragments that belong to the twin, or 0 if it has none.
	FirstFragment int
	// Entry is where other twins call. It is nil if they use the function's own entry.
	Entry *Node
	// EdgeStubs is as in Function.
	EdgeStubs []StubID
	// Tables says of each of the graph's jump tables whether the twin has its own. If not, it uses that of the first copy.
	Tables []bool
}

// Counters says where one function's probes count.
type Counters struct{ FirstCounter, FirstSite vaddr.Out }
