package opt

import (
	"math/bits"
	"slices"

	"github.com/postlink/postlink/engine/internal/program/cfg"
)

// scale measures a function against the whole profile, to tell how many bytes its speed is worth.
type scale struct{ allCalls uint64 }

// A count is hot or warm if it is at least one in so many of all calls. So at most that many functions are called so often.
const hotOneIn, warmOneIn = 2000, 100000

func (s scale) isHot(count uint64) bool  { return count >= s.allCalls/hotOneIn }
func (s scale) isWarm(count uint64) bool { return count >= s.allCalls/warmOneIn }

// heat is plan.Node.Heat. It starts where a count is warm.
func (s scale) heat(count uint64) uint8 {
	return uint8(bits.Len64(count / max(s.allCalls/warmOneIn, 1)))
}

// entryAlignment starts the most called functions on a cache line, so that a call fetches a whole line of their
// code. Others get what compilers give, unless they were seldom called.
func (s scale) entryAlignment(counts *cfg.Counts) uint32 {
	const cacheLine, usual = 64, 16
	switch {
	case s.isHot(counts.Entries) && counts.Entries >= minCount:
		return cacheLine
	case s.isWarm(counts.Entries):
		return usual
	}
	return 0
}

// minColdBytes returns the least cold code that is worth a fragment, which needs near jumps and an unwind entry of its own.
func (s scale) minColdBytes(counts *cfg.Counts) uint32 {
	switch most := slices.Max(counts.Blocks); {
	case s.isHot(most):
		return 16
	case s.isWarm(most):
		return 64
	}
	return 128
}
