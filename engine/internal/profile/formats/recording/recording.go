// Package recording is what the readers of other tools' profiles have in common.
package recording

import (
	"errors"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
)

// Recording is the content of one imported file.
type Recording struct {
	// Functions are unbound: they go by name.
	Functions []profile.Function
	// Names, if the file has a name table, covers the functions and their callees.
	Names nametable.Table
	// Trace is set instead for a file that goes by address.
	Trace *Trace
}

// ErrNeedsBinary is returned for a file that goes by address when there is no Image.
var ErrNeedsBinary = errors.New("it holds addresses, so it needs the binary that it was recorded on: postlink profile BIN FILE -o PROFILE")

// Outside stands for every address that is not in the binary.
const Outside = 0

// Pair is two link-time addresses.
type Pair struct{ From, To vaddr.In }

// Trace holds counts at the link-time addresses of one binary.
type Trace struct {
	// Samples are the instructions that a clock or an event counter interrupted.
	Samples map[vaddr.In]uint64
	// Callers pairs an address in a call instruction with an address in the function that it was calling when a sample fell.
	Callers map[Pair]uint64
	// Branches were taken; either end may be Outside.
	Branches map[Pair]uint64
	// Runs went straight from From through the instruction at To.
	Runs map[Pair]uint64
	// Joins went from the block that holds From to To, by a branch or not.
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
