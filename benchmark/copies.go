package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/postlink/postlink/internal/bench"
)

// linkCopies makes the subject a program of renamed copies of one template-heavy unit, all of which run.
func (b *subject) linkCopies(copies int, debugFlag string) error {
	s := b.suite
	unit, driver, script := s.source("drivers", "templates.cc"), s.source("drivers", "templates_main.cc"), s.source("link-copies")
	b.object = b.artifact("templates.o")
	b.object.command = []string{"clang++-19", "-std=c++17", "-O2", debugFlag, "-c", unit, "-o", b.object.path}
	b.object.keepWhileSame(unit)
	b.original = b.artifact(b.name, b.object)
	b.original.command = []string{script, driver, b.object.path, strconv.Itoa(copies), b.original.path}
	b.original.keepWhileSame(script, driver, b.object.path)
	b.profile = b.artifact(b.name+".profile", b.original)
	b.profile.command = []string{s.postlink, "train", b.original.path, "-o", b.profile.path, "--", bench.Placeholder}
	return os.MkdirAll(filepath.Join(s.work, b.name), 0o777)
}

func reportScaling(ctx context.Context, s *suite) {
	const copies = 48
	t := table{{"step", "wall s, small", "large", "wall, large / small", "CPU", "peak memory"}}
	if err := measureScaling(ctx, s, copies, &t); !succeeded(err) {
		s.failures++
	}
	t.print(fmt.Sprintf("Programs of %d and %d renamed copies of a template-heavy unit. Medians of %d interleaved runs, with the %s.",
		copies, 10*copies, s.repeats, intervalOf(s.repeats)))
}

func measureScaling(ctx context.Context, s *suite, copies int, t *table) error {
	var steps [2][]*step
	output := filepath.Join(s.work, "discarded")
	for i, n := range []int{copies, 10 * copies} {
		b := &subject{program: program{name: fmt.Sprint("copies", n)}, suite: s}
		if err := b.linkCopies(n, "-g0"); err != nil {
			return err
		}
		if err := need(ctx, b.profile); err != nil {
			return err
		}
		steps[i] = []*step{
			{name: "`instrument`", command: []string{s.postlink, "instrument", b.original.path, "-o", output}},
			{name: "`optimize --verify`", command: b.optimizeCommand(output, "--verify")},
		}
	}
	for range s.repeats {
		for _, step := range append(steps[0], steps[1]...) {
			if err := step.run(ctx); err != nil {
				return err
			}
			os.Remove(output)
		}
	}
	for i, small := range steps[0] {
		large := steps[1][i]
		t.add(small.name, figure(small.wall()), figure(large.wall()),
			figure(large.wall().Over(small.wall())), figure(large.cpu().Over(small.cpu())), figure(large.memory().Over(small.memory())))
	}
	return nil
}
