package verify_test

import (
	"os"
	"testing"
)

// BenchmarkCheck measures the sample, or the pair that VERIFY_BIN and VERIFY_OUT name.
func BenchmarkCheck(b *testing.B) {
	var p *pair
	if in := os.Getenv("VERIFY_BIN"); in != "" {
		p = load(b, in, os.Getenv("VERIFY_OUT"))
	} else {
		p = shuffled(b, "g++")
	}
	for b.Loop() {
		if err := p.check(); err != nil {
			b.Fatal(err)
		}
	}
}
