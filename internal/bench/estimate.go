// Package bench compares the CPU time of builds of one program.
package bench

import (
	"fmt"
	"math"
	"slices"
)

// MinSamples is the fewest samples that give a median a 95% interval.
const MinSamples = 6

// Estimate is a positive quantity with an interval around it.
type Estimate struct{ Value, Low, High float64 }

func (e Estimate) String() string {
	return fmt.Sprintf("%.3f [%.3f, %.3f]", e.Value, e.Low, e.High)
}

// Median returns the median of at least one sample. Its interval is the sign
// test's, which holds the true median 95% of the time or more, whatever the shape
// of the noise. With fewer than MinSamples it is merely their range.
func Median(samples []float64) Estimate {
	sorted, n := slices.Sorted(slices.Values(samples)), len(samples)
	// The number of samples below the true median is binomial: drop from each end
	// as many as leave a tail of at most 2.5%. Logarithms keep 2^-n from vanishing.
	drop, logChance := 0, -float64(n)*math.Ln2
	for tail := math.Exp(logChance); ; drop++ {
		logChance += math.Log(float64(n-drop) / float64(drop+1))
		if tail += math.Exp(logChance); tail > 0.025 {
			break
		}
	}
	return Estimate{(sorted[(n-1)/2] + sorted[n/2]) / 2, sorted[drop], sorted[n-1-drop]}
}

// PairedRatio returns the median of b[i]/a[i].
func PairedRatio(b, a []float64) Estimate {
	ratios := make([]float64, len(a))
	for i := range a {
		ratios[i] = b[i] / a[i]
	}
	return Median(ratios)
}

// Over divides e by an independent estimate.
func (e Estimate) Over(d Estimate) Estimate {
	return product([]Estimate{e, {1 / d.Value, 1 / d.High, 1 / d.Low}}, 1)
}

// GeometricMean averages independent estimates.
func GeometricMean(estimates []Estimate) Estimate {
	return product(estimates, 1/float64(len(estimates)))
}

// product multiplies the factors and raises the result to a power. Independent
// relative errors add in quadrature.
func product(factors []Estimate, power float64) Estimate {
	var center, below, above float64
	for _, f := range factors {
		center += math.Log(f.Value)
		below = math.Hypot(below, math.Log(f.Value/f.Low))
		above = math.Hypot(above, math.Log(f.High/f.Value))
	}
	return Estimate{math.Exp(center * power), math.Exp((center - below) * power), math.Exp((center + above) * power)}
}
