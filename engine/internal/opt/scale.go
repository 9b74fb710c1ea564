package opt

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// scale measures a function against the whole profile, to tell how many bytes its speed is worth.
type scale struct{ allCalls uint64 }

// isOften reports whether a count is at least the given fraction of all calls.
func (s scale) isOften(count, oneIn uint64) bool { return count >= max(s.allCalls/oneIn, minCount) }

// Code that ran less than once in so many calls is worth no padding and no tight fit.
const seldom = 20000

// entryAlignment starts the most called functions on a cache line, so that a call fetches a whole line of their
// code. Others get what compilers give, unless they were seldom called.
func (s scale) entryAlignment(counts *cfg.Counts) uint32 {
	// A function needs 1/mostFunctions of all calls, so at most that many qualify.
	const cacheLine, usual, mostFunctions = 64, 16, 2000
	switch {
	case s.isOften(counts.Entries, mostFunctions):
		return cacheLine
	case s.isOften(counts.Entries, seldom):
		return usual
	}
	return 0
}

// minColdBytes returns the least cold code that is worth a fragment, which needs near jumps and an unwind entry of its own.
func (s scale) minColdBytes(counts *cfg.Counts) uint32 {
	if s.isOften(slices.Max(counts.Blocks), seldom) {
		return 32
	}
	return 96
}
