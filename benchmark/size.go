package main

import (
	"context"
	"fmt"
	"os"

	"github.com/postlink/postlink/internal/bench"
)

func reportSize(ctx context.Context, s *suite) {
	t := table{{"program", "original", "postlink", "BOLT", "original, stripped", "postlink, stripped", "stripped, postlink / original", "postlink's profile", "BOLT's profile"}}
	var growths []bench.Estimate
	s.fill(&t, func(b *subject) (row []string, err error) {
		stripped := func(a *artifact) *artifact {
			path := a.path + ".stripped"
			return &artifact{path: path, needs: []*artifact{a}, command: []string{"strip", "-o", path, a.path}}
		}
		before, after, sizes := stripped(b.original), stripped(b.optimized), map[*artifact]float64{}
		for _, a := range []*artifact{b.original, b.optimized, b.boltBuild, before, after, b.profile, b.boltProfile} {
			if err := need(ctx, a); err != nil {
				return nil, err
			}
			info, err := os.Stat(a.path)
			if err != nil {
				return nil, err
			}
			sizes[a] = float64(info.Size())
			row = append(row, fmt.Sprintf("%.2f", sizes[a]/1e6))
			if a == after {
				growth := sizes[after] / sizes[before]
				growths, row = append(growths, bench.Estimate{Value: growth}), append(row, fmt.Sprintf("%.3f", growth))
			}
		}
		return row, nil
	})
	if n := len(growths); n > 1 && n == len(s.subjects) {
		t.add("geometric mean", "", "", "", "", "", fmt.Sprintf("%.3f", bench.GeometricMean(growths).Value), "", "")
	}
	t.print("In MB. The original is linked with `--emit-relocs`.")
}
