package bench

import (
	"context"
	"fmt"
	"io"
	"math"
)

// Comparison is the outcome of measuring a binary B against a binary A.
type Comparison struct {
	A, B               string
	SecondsA, SecondsB float64  // medians
	Ratio              Estimate // of B's CPU time to A's
	Noise              Estimate // of A's to its own
	Plan               Plan
}

// Compare measures b against a, and a against itself.
func (p Plan) Compare(ctx context.Context, a, b string) (Comparison, error) {
	if p.Concurrent {
		return p.compareConcurrently(ctx, a, b)
	}
	// The run in the middle is the baseline of both its neighbours.
	seconds, err := p.Measure(ctx, a, a, b)
	if err != nil {
		return Comparison{}, err
	}
	return Comparison{
		A: a, B: b, Plan: p,
		SecondsA: Median(seconds[1]).Value, SecondsB: Median(seconds[2]).Value,
		Ratio: PairedRatio(seconds[2], seconds[1]), Noise: PairedRatio(seconds[0], seconds[1]),
	}, nil
}

// compareConcurrently measures the noise in rounds of its own. Two runs of one file share its pages,
// and so keep each other's code in the caches. Beside b, that would make a seem faster than it is.
func (p Plan) compareConcurrently(ctx context.Context, a, b string) (Comparison, error) {
	both, err := p.Measure(ctx, a, b)
	if err != nil {
		return Comparison{}, err
	}
	same, err := p.Measure(ctx, a, a)
	if err != nil {
		return Comparison{}, err
	}
	return Comparison{
		A: a, B: b, Plan: p,
		SecondsA: Median(both[0]).Value, SecondsB: Median(both[1]).Value,
		Ratio: PairedRatio(both[1], both[0]), Noise: PairedRatio(same[1], same[0]),
	}, nil
}

// Verdict says in a sentence what may be concluded.
func (c Comparison) Verdict() string {
	change := c.Ratio.Value - 1
	switch {
	case c.Ratio.Low <= 1 && 1 <= c.Ratio.High || math.Abs(change) <= math.Abs(c.Noise.Value-1):
		advice := "more --pairs or --concurrent"
		if c.Plan.Concurrent {
			advice = "more --pairs"
		}
		return "Can't tell which is faster: the difference is within the noise. Try " + advice + "."
	case change < 0:
		return fmt.Sprintf("B takes %.1f%% less CPU time than A.", -100*change)
	}
	return fmt.Sprintf("B takes %.1f%% more CPU time than A.", 100*change)
}

// Print writes the figures and the verdict.
func (c Comparison) Print(w io.Writer) error {
	mode, outputs := "sequential", "outputs identical"
	if c.Plan.Concurrent {
		mode = "concurrent"
	}
	if c.Plan.IgnoreOutput {
		outputs = "outputs not compared"
	}
	_, err := fmt.Fprintf(w, `A    %.3f s CPU  %s
B    %.3f s CPU  %s
B/A  %v  median and 95%% interval of %d %s pairs, %s
A/A  %v  the noise
%s
`, c.SecondsA, c.A, c.SecondsB, c.B, c.Ratio, c.Plan.Rounds, mode, outputs, c.Noise, c.Verdict())
	return err
}
