package engine

import (
	"fmt"
	"math"

	"github.com/postlink/postlink/engine/internal/profile/match"
)

// matchedPercent is the share of a profile's counts that fit the binary.
func matchedPercent(r *match.Result) float64 {
	return 100 * (float64(r.Matched) / float64(max(r.Total, 1)))
}

// mostlyStale is the percentage of matched counts below which a profile gets a warning.
const mostlyStale = 50

// judgeMatch refuses a profile that fits too little, and warns of one that is mostly stale.
func (j *operation) judgeMatch(matched *match.Result, o *OptimizeOptions) error {
	percent := matchedPercent(matched)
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
