package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/postlink/postlink/internal/bench"
)

// measure times binaries on a workload, as postlink bench does.
func (b *subject) measure(ctx context.Context, plan bench.Plan, mode string, binaries ...string) ([][]float64, error) {
	plan.Command = b.workload(bench.Placeholder, mode)
	plan.AlreadyWarm = true // the binaries have just been written or hashed
	plan.Progress = func(round int) { log.Printf("%s: %s, round %d of %d", b.name, mode, round, plan.Rounds) }
	return plan.Measure(ctx, binaries...)
}

// copyOf returns a binary's twin for measuring the noise. Two runs of one file would keep each other's code in the caches, and so seem faster.
func copyOf(binary *artifact) *artifact {
	path := binary.path + ".copy"
	return &artifact{path: path, needs: []*artifact{binary}, command: copyCommand(binary.path, path)}
}

func copyCommand(from, to string) []string { return []string{"cp", "--reflink=never", from, to} }

func reportSpeed(ctx context.Context, s *suite) {
	if s.concurrentPairs > 0 {
		reportSpeedRounds(ctx, s, bench.Plan{Rounds: s.concurrentPairs, Concurrent: true},
			"at once on one core, which cancels drift but adds cache pressure")
	}
	if s.pairs > 0 {
		reportSpeedRounds(ctx, s, bench.Plan{Rounds: s.pairs}, "one after another, forwards and backwards in turn")
	}
}

func reportSpeedRounds(ctx context.Context, s *suite, plan bench.Plan, how string) {
	t := table{{"program", "postlink / original", "BOLT / original", "postlink / BOLT", "original / original", "original, CPU s"}}
	var columns [4][]bench.Estimate
	s.fill(&t, func(b *subject) (row []string, err error) {
		twin := copyOf(b.original)
		if err := need(ctx, twin, b.optimized, b.boltBuild); err != nil {
			return nil, err
		}
		seconds, err := b.measure(ctx, plan, "eval", twin.path, b.original.path, b.optimized.path, b.boltBuild.path)
		if err != nil {
			return nil, err
		}
		again, original, ours, theirs := seconds[0], seconds[1], seconds[2], seconds[3]
		for i, pair := range [][2][]float64{{ours, original}, {theirs, original}, {ours, theirs}, {again, original}} {
			ratio := bench.PairedRatio(pair[0], pair[1])
			columns[i], row = append(columns[i], ratio), append(row, ratio.String())
		}
		return append(row, fmt.Sprintf("%.2f", bench.Median(original).Value)), nil
	})
	if n := len(columns[0]); n > 1 && n == len(s.subjects) {
		row := []string{"geometric mean"}
		for _, column := range columns {
			row = append(row, bench.GeometricMean(column).String())
		}
		t.add(row...)
	}
	t.print(fmt.Sprintf("CPU time on `eval`: the median ratio of %d rounds, with its %s. "+
		"A round runs the original, a copy of it and each optimized build, %s.", plan.Rounds, intervalOf(plan.Rounds), how))
}

func reportOverhead(ctx context.Context, s *suite) {
	t := table{{"program", "postlink / original", "BOLT / original"}}
	s.fill(&t, func(b *subject) ([]string, error) {
		counters := b.path("counters")
		if err := os.MkdirAll(counters, 0o777); err != nil {
			return nil, err
		}
		defer os.RemoveAll(counters)
		ours := b.artifact(b.name+".instrumented", b.original)
		ours.command = []string{s.postlink, "instrument", b.original.path, "-o", ours.path, "--counters", counters}
		builds := []*artifact{ours, b.original}
		if b.boltInstrumented != nil {
			builds = append(builds, b.boltInstrumented)
		}
		if err := need(ctx, builds...); err != nil {
			return nil, err
		}
		var paths []string
		for _, build := range builds {
			paths = append(paths, build.path)
		}
		seconds, err := b.measure(ctx, bench.Plan{Rounds: s.overheadPairs}, "train", paths...)
		if err != nil {
			return nil, err
		}
		row := []string{figure(bench.PairedRatio(seconds[0], seconds[1]))}
		if b.boltInstrumented != nil {
			row = append(row, figure(bench.PairedRatio(seconds[2], seconds[1])))
		}
		return row, nil
	})
	t.print(fmt.Sprintf("CPU time of the instrumented programs on `train`: the median ratio of %d sequential rounds, with its %s.",
		s.overheadPairs, intervalOf(s.overheadPairs)))
}
