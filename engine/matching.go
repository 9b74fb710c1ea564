package engine

import (
	"fmt"
	"math"

	"github.com/postlink/postlink/engine/internal/profile/match"
)

// Matching gives the shares of a profile's counts that were recovered in each way, from 0 to 1.
type Matching struct {
	// Total is the sum of the others.
	Total float64 `json:"total"`
	// Name is for unchanged functions, and Hash for renamed ones. CallGraph is for those that were
	// found by their calls or by looser hashes, and Blocks for edited ones that kept their names.
	Name      float64 `json:"name"`
	Hash      float64 `json:"hash"`
	CallGraph float64 `json:"callGraph"`
	Blocks    float64 `json:"blocks"`
}

func matchingOf(r *match.Result) Matching {
	share := func(count uint64) float64 { return float64(count) / float64(max(r.Total, 1)) }
	return Matching{
		Total: share(r.Matched), Name: share(r.Steps[match.ByName]), Hash: share(r.Steps[match.ByHash]),
		CallGraph: share(r.Steps[match.ByCalls]), Blocks: share(r.Steps[match.ByBlocks]),
	}
}

func (m Matching) String() string {
	return fmt.Sprintf("%.1f%% of the counts: %.1f%% by name, %.1f%% by hash, %.1f%% by call graph, %.1f%% by block",
		100*m.Total, 100*m.Name, 100*m.Hash, 100*m.CallGraph, 100*m.Blocks)
}

// mostlyStale is the percentage of matched counts below which a profile gets a warning.
const mostlyStale = 50

// judgeMatch refuses a profile that fits too little, and warns of one that is mostly stale.
func (j *operation) judgeMatch(matched *match.Result, o *OptimizeOptions) error {
	percent := 100 * matchingOf(matched).Total
	// Rounding up could show a figure that seems to meet the demand.
	shown := math.Floor(10*percent) / 10
	switch {
	case len(matched.Functions) == 0:
		return fmt.Errorf("%s: matches no function of %s that can move; name that program's profile, or see with --shuffle=1 why its functions stay", o.Profile, o.Binary)
	case percent < o.MinMatch:
		return fmt.Errorf("%s: only %.1f%% of its counts fit %s, and --min-match asks for %v%%; train it again", o.Profile, shown, o.Binary, o.MinMatch)
	case percent < mostlyStale:
		j.Warn("%s: is mostly stale: only %.1f%% of its counts fit %s; train it again", o.Profile, shown, o.Binary)
	}
	return nil
}
