package main

import (
	"context"
	"fmt"
	"os"
)

func reportSize(ctx context.Context, s *suite) {
	t := table{{"program", "original", "postlink", "BOLT", "original, stripped", "postlink, stripped", "postlink's profile", "BOLT's profile"}}
	s.fill(&t, func(b *subject) (row []string, err error) {
		stripped := func(a *artifact) *artifact {
			path := a.path + ".stripped"
			return &artifact{path: path, needs: []*artifact{a}, command: []string{"strip", "-o", path, a.path}}
		}
		for _, a := range []*artifact{b.original, b.optimized, b.boltBuild, stripped(b.original), stripped(b.optimized), b.profile, b.boltProfile} {
			if err := need(ctx, a); err != nil {
				return nil, err
			}
			info, err := os.Stat(a.path)
			if err != nil {
				return nil, err
			}
			row = append(row, fmt.Sprintf("%.2f", float64(info.Size())/1e6))
		}
		return row, nil
	})
	t.print("In MB. The original is linked with `--emit-relocs`.")
}
