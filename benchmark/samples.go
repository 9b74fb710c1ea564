package main

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/postlink/postlink/internal/bench"
)

const sampleRate = "10000"

// sampled returns a recording of the train workload by perf's clock, which needs no hardware counters.
func (b *subject) sampled() *artifact {
	a := b.artifact("perf.data", b.original)
	a.command = slices.Concat(
		[]string{"perf", "record", "--no-bpf-event", "--no-buildid-cache", "-e", "cpu-clock:u", "-F", sampleRate, "-o", a.path},
		b.workload(b.original.path, "train"))
	return a
}

func reportSamples(ctx context.Context, s *suite) {
	plan := bench.Plan{Rounds: max(s.concurrentPairs, 1), Concurrent: true}
	t := table{{"program", "sampled / original", "original / original"}}
	s.fill(&t, func(b *subject) ([]string, error) {
		recording := b.sampled()
		optimized := b.artifact(b.name+".sampled", recording)
		optimized.command = []string{s.postlink, "optimize", b.original.path, "-p", recording.path, "-o", optimized.path}
		twin := copyOf(b.original)
		if err := need(ctx, twin, optimized); err != nil {
			return nil, err
		}
		seconds, err := b.measure(ctx, plan, "eval", twin.path, b.original.path, optimized.path)
		if err != nil {
			return nil, err
		}
		return []string{bench.PairedRatio(seconds[2], seconds[1]).String(), bench.PairedRatio(seconds[0], seconds[1]).String()}, nil
	})
	t.print(fmt.Sprintf("CPU time on `eval` after optimizing with one run of `train` under `perf record -e cpu-clock:u -F %s`: "+
		"the median ratio of %d concurrent rounds, with its %s.", sampleRate, plan.Rounds, intervalOf(plan.Rounds)))
}

func reportImport(ctx context.Context, s *suite) {
	t := table{{"program", "postlink, wall s", "perf2bolt, wall s", "perf2bolt / postlink, wall", "CPU", "memory"}}
	s.fill(&t, func(b *subject) ([]string, error) {
		recording, output := b.sampled(), b.path("discarded")
		if err := need(ctx, recording); err != nil {
			return nil, err
		}
		ours := step{command: []string{s.postlink, "profile", b.original.path, recording.path, "-o", output}}
		theirs := step{command: []string{"perf2bolt-22", b.original.path, "-ba", "-p", recording.path, "-o", output}, budget: s.boltBudget.Seconds()}
		for round := range s.repeats {
			log.Printf("%s: import, round %d of %d", b.name, round+1, s.repeats)
			for _, step := range []*step{&ours, &theirs} {
				if err := step.run(ctx); err != nil {
					return nil, err
				}
			}
		}
		return []string{
			figure(ours.wall()), figure(theirs.wall()),
			figure(theirs.wall().Over(ours.wall())), figure(theirs.cpu().Over(ours.cpu())), figure(theirs.memory().Over(ours.memory())),
		}, nil
	})
	t.print(fmt.Sprintf("`postlink profile` beside `perf2bolt-22 -ba` on that recording: medians of up to %d interleaved runs, with the 95%% "+
		"interval (the range, for fewer than %d). postlink's time includes indexing the binary and estimating the edges.", s.repeats, bench.MinSamples))
}
