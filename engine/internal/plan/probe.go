package plan

import (
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Probe is added code, such as the increment of a counter, that runs before the instruction at Addr.
type Probe struct {
	Addr vaddr.In
	Code []byte
	// Links are the fields in Code that need an address.
	Links []amd64.Link
	// Word is the position of the probe's first 64-bit word among the function's counters, or among its target sites.
	Word uint32
	// IsSite says that the probe records the target of an indirect call in a target site, and has no plain counter.
	IsSite bool
}

// StubID numbers a function's stubs from 1.
type StubID int32

// Stub is a new block that holds only probes. It splits a critical edge: one whose source has
// other ways out and whose target has other ways in, so that a counter in either would count too much.
type Stub struct {
	// Origin is the input instruction whose unwind rules hold in the stub.
	Origin vaddr.In
	// Exit is where the stub leads if its edge leaves the function.
	Exit   vaddr.In
	Probes []Probe
}

// Counters says where one function's probes count.
type Counters struct{ FirstCounter, FirstSite vaddr.Out }
