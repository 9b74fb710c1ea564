// Package recording is the common form into which other tools' profiles are read.
//
// Those formats differ in syntax, but say one of two things. Some count by function name and offset
// or source line; they become unbound [profile.Function] values. The others count by address; they
// become a [Trace], which needs the binary's [Image]. Package ingest takes both from there.
package recording

import (
	"errors"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
)

// Recording is the content of one imported file.
type Recording struct {
	// Functions are set for a file that goes by name. They are unbound: they have no hashes or graphs yet.
	Functions []profile.Function
	// Names, if the file has a name table, covers the functions and their callees.
	Names nametable.Table
	// Trace is set instead for a file that goes by address.
	Trace *Trace
}

// ErrNeedsBinary is returned for a file that goes by address when there is no Image.
var ErrNeedsBinary = errors.New("it holds addresses, so it needs the binary that it was recorded on: postlink profile BIN FILE -o PROFILE")

// Outside stands for every address that is not in the binary. No code is at 0, whatever the base.
const Outside = 0

// Pair is two addresses in the binary.
type Pair struct{ From, To vaddr.In }

// Trace holds counts by address in one binary, with the load bias taken off.
type Trace struct {
	// Samples are the instructions that a clock or an event counter interrupted.
	Samples map[vaddr.In]uint64
	// Callers come from the samples' stacks. From is inside a call instruction, and To is in the function that it called.
	Callers map[Pair]uint64
	// Branches were taken; either end may be Outside.
	Branches map[Pair]uint64
	// Runs executed all code from From through the instruction at To, with no taken branch.
	Runs map[Pair]uint64
	// Joins left the block that holds From for To, where it is not known whether by a branch or by falling
	// through. They come from an optimized binary, whose blocks are in another order than the original's.
	Joins map[Pair]uint64
	// Accesses pair an instruction with the data that it touched.
	Accesses map[Pair]uint64
}

// NewTrace returns an empty trace.
func NewTrace() *Trace {
	type counts = map[Pair]uint64
	return &Trace{Samples: map[vaddr.In]uint64{}, Callers: counts{}, Branches: counts{}, Runs: counts{}, Joins: counts{}, Accesses: counts{}}
}

// Empty reports whether nothing in the trace ran in the binary.
func (t *Trace) Empty() bool { return len(t.Samples)+len(t.Branches)+len(t.Runs) == 0 }

// Count adds n to counts[key].
func Count[K comparable](counts map[K]uint64, key K, n uint64) {
	if n > 0 {
		counts[key] = profile.Add(counts[key], n)
	}
}
