package main

import (
	"context"
	"fmt"
	"regexp"

	"github.com/postlink/postlink/internal/bench"
)

// reportRelocations shows what is lost by linking without --emit-relocs.
func reportRelocations(ctx context.Context, s *suite) {
	t := table{{"program", "code moved, with", "without", "same output", "without / original", "without / with"}}
	share := regexp.MustCompile(`[\d.]+% of the (executed code|code with counts)`)
	s.fill(&t, func(b *subject) (row []string, err error) {
		bare := b.artifact(b.name+".bare", b.object)
		bare.command = b.linkCommand(b.object.path, bare.path)
		if err := need(ctx, bare, b.profile); err != nil {
			return nil, err
		}
		with, without := b.path(b.name+".with"), b.path(b.name+".without")
		for _, pair := range [][2]string{{b.original.path, with}, {bare.path, without}} {
			summary, _, err := execute(ctx, s.postlink, "optimize", pair[0], "-p", b.profile.path, "--verify", "-o", pair[1])
			if err != nil {
				return nil, err
			}
			var percent float64
			if _, err := fmt.Sscanf(share.FindString(summary), "%f", &percent); err != nil {
				return nil, fmt.Errorf("no share of the executed code in %q", summary)
			}
			row = append(row, fmt.Sprintf("%.1f%%", percent))
		}
		same, err := b.agrees(ctx, without)
		if row = append(row, s.verdict(same)); err != nil || s.concurrentPairs == 0 {
			return row, err
		}
		seconds, err := b.measure(ctx, bench.Plan{Rounds: s.concurrentPairs, Concurrent: true}, "eval", without, b.original.path, with)
		if err != nil {
			return nil, err
		}
		return append(row, bench.PairedRatio(seconds[0], seconds[1]).String(), bench.PairedRatio(seconds[0], seconds[2]).String()), nil
	})
	t.print(fmt.Sprintf("Each program is linked with and without `--emit-relocs`, and both are optimized by one profile. "+
		"CPU time on `eval`: the median ratio of %d concurrent rounds, with its %s.", s.concurrentPairs, intervalOf(s.concurrentPairs)))
}
