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
	pairs, twins, err := p.measurePairs(ctx, a, b)
	if err != nil {
		return Comparison{}, err
	}
	return Comparison{
		A: a, B: b, Plan: p,
		SecondsA: Median(pairs[0]).Value, SecondsB: Median(pairs[1]).Value,
		Ratio: PairedRatio(pairs[1], pairs[0]), Noise: PairedRatio(twins[0], twins[1]),
	}, nil
}

// measurePairs returns the times of a and b, and those of a and a.
func (p Plan) measurePairs(ctx context.Context, a, b string) (pairs, twins [][]float64, err error) {
	if p.Concurrent {
		// Two runs of one file share its pages, and so keep each other's code in
		// the caches. Beside b, that would make a seem faster than it is.
		if pairs, err = p.Measure(ctx, a, b); err == nil {
			twins, err = p.Measure(ctx, a, a)
		}
		return pairs, twins, err
	}
	// The run in the middle is the baseline of both its neighbours.
	seconds, err := p.Measure(ctx, a, a, b)
	if err != nil {
		return nil, nil, err
	}
	return seconds[1:], seconds[:2], nil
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
