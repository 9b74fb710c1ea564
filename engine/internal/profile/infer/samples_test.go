package infer

import (
	"math"
	"testing"
)

// guessedDiamond is an if-else whose first arm is expected to be the rare one, and then a loop.
func guessedDiamond() []GuessedEdge {
	return []GuessedEdge{{0, 1, 0.2}, {0, 2, 0.8}, {1, 3, 1}, {2, 3, 1}, {3, 3, 0.5}, {3, 4, 0.5}, {4, Outside, 1}, {Outside, 0, 1}}
}

func flowOf(samples ...float64) []float64 {
	blocks := make([]SampledBlock, len(samples))
	for i := range blocks {
		blocks[i] = SampledBlock{Cost: 10, Samples: samples[i]}
	}
	return FromSamples(blocks, guessedDiamond())
}

func TestManySamplesOverruleTheGuess(t *testing.T) {
	got := flowOf(1000, 900, 100, 50000, 1000)
	for i, want := range []float64{90, 10, 90, 10, 4900, 100, 100, 100} {
		if math.Abs(got[i]-want) > 0.1*want {
			t.Errorf("edge %d: %.1f, want %.0f", i, got[i], want)
		}
	}
}

func TestFewSamplesLeaveItStanding(t *testing.T) {
	if got := flowOf(1, 0, 0, 1, 0); got[0] <= 0 || got[1] < 2*got[0] {
		t.Errorf("flow %v", got)
	}
}

func TestUnsampledBlockOnTheWayIsHot(t *testing.T) {
	blocks := []SampledBlock{{10, 1000}, {0, 0}, {10, 10}, {10, 1000}, {10, 1000}}
	if got := FromSamples(blocks, guessedDiamond()); got[0] < 80 {
		t.Errorf("flow %v", got)
	}
}

func TestOddGraphsGiveNumbers(t *testing.T) {
	// An endless loop, and a block that nothing leads to.
	edges := []GuessedEdge{{Outside, 0, 1}, {0, 0, 1}, {1, Outside, 1}}
	for _, samples := range []float64{0, 1e-6, 1e19} {
		for _, flow := range FromSamples([]SampledBlock{{1, samples}, {1, samples}}, edges) {
			if !(flow >= 0) || math.IsInf(flow, 0) {
				t.Errorf("%g samples: flow %g", samples, flow)
			}
		}
	}
}
