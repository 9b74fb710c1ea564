package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"

	"github.com/postlink/postlink/internal/bench"
)

// counting returns an instrumented build with counters of its own, which start from nothing.
func (b *subject) counting(name string, needs *artifact, flags ...string) *artifact {
	a := b.artifact(b.name+"."+name, needs)
	os.RemoveAll(a.path + ".counters")
	a.command = append([]string{b.suite.postlink, "instrument", b.original.path, "-o", a.path, "--counters", a.path + ".counters"}, flags...)
	return a
}

func reportCounting(ctx context.Context, s *suite) {
	t, rounds := table{{"program", "instrumented / original", "with `-p` / original"}}, max(s.concurrentPairs, 1)
	var columns [2][]bench.Estimate
	s.fill(&t, func(b *subject) (row []string, err error) {
		plain, canary := b.counting("counting", b.original), b.counting("canary", b.profile, "-p", b.profile.path)
		if err := need(ctx, plain, canary); err != nil {
			return nil, err
		}
		// A program's first run makes the counter file.
		if _, err := b.measure(ctx, bench.Plan{Rounds: 1}, "short", plain.path, canary.path); err != nil {
			return nil, err
		}
		seconds, err := b.measure(ctx, bench.Plan{Rounds: rounds, Concurrent: true}, "eval", b.original.path, plain.path, canary.path)
		if err != nil {
			return nil, err
		}
		for i := range columns {
			ratio := bench.PairedRatio(seconds[i+1], seconds[0])
			columns[i], row = append(columns[i], ratio), append(row, figure(ratio))
		}
		return row, nil
	})
	if n := len(columns[0]); n > 1 && n == len(s.subjects) {
		t.add("geometric mean", figure(bench.GeometricMean(columns[0])), figure(bench.GeometricMean(columns[1])))
	}
	t.print(fmt.Sprintf("CPU time on `eval`: the median ratio of %d rounds, with its %s. A round runs all three at once on one core. `-p` has the profile of `train`.",
		rounds, intervalOf(rounds)))
}

// atOnce returns a command that starts another one several times at once, and prints nothing.
func atOnce(times int, command ...string) []string {
	const start = `for _ in $(seq "$0"); do "$@" >/dev/null & started="$started $!"; done; for process in $started; do wait "$process" || exit; done`
	return append([]string{"sh", "-c", start, strconv.Itoa(times)}, command...)
}

func reportParallel(ctx context.Context, s *suite) {
	const steps, many = 200_000_000, 16
	cores, sh := runtime.NumCPU(), s.newScript("parallel")
	original, counting := sh.path("original"), sh.path("counting")
	sh.run(ctx, "gcc", "-O2", "-pthread", s.source("drivers", "parallel.c"), keepRelocations, "-o", original)
	sh.run(ctx, s.postlink, "instrument", original, "-o", counting)
	t := table{{"loop", "1 thread", fmt.Sprint(cores, " threads"), fmt.Sprint(many*cores, " threads"), fmt.Sprint(cores, " forks"), fmt.Sprint(cores, " programs")}}
	for _, loop := range []string{"tight", "branches", "calls"} {
		run := func(kind string, count, steps int) []string {
			return []string{bench.Placeholder, kind, strconv.Itoa(count), loop, strconv.Itoa(steps)}
		}
		row := []string{loop}
		for _, command := range [][]string{
			run("threads", 1, steps), run("threads", cores, steps), run("threads", many*cores, steps), run("forks", cores, steps),
			atOnce(cores, run("threads", 1, steps/cores)...),
		} {
			row = append(row, sh.costOf(ctx, command, original, counting))
		}
		t.add(row...)
	}
	if !succeeded(sh.err) {
		s.failures++
	}
	method := fmt.Sprintf("CPU time, instrumented / original: the median ratio of %d sequential rounds, with its %s.", s.overheadPairs, intervalOf(s.overheadPairs))
	t.print(method + " The loops are those of `benchmark/drivers/parallel.c`.")

	t = table{{"program", "instrumented / original", "with `-p` / original"}}
	s.fill(&t, func(b *subject) ([]string, error) {
		plain, canary := b.counting("counting", b.original), b.counting("canary", b.profile, "-p", b.profile.path)
		sh := &script{suite: s, err: need(ctx, plain, canary)}
		command := b.inParallel(bench.Placeholder, "eval")
		return []string{sh.costOf(ctx, command, b.original.path, plain.path), sh.costOf(ctx, command, b.original.path, canary.path)}, sh.err
	})
	t.print(method + " Each program runs `eval` once for each core, all at once and with one counter file, unless it has a thread for each.")
}

// inParallel returns a command that keeps all cores busy with a workload.
func (b *subject) inParallel(binary, mode string) []string {
	if b.hasThreads {
		return b.workload(binary, mode)
	}
	return atOnce(runtime.NumCPU(), b.workload(binary, mode)...)
}

// costOf returns the ratio of two binaries' CPU times.
func (sh *script) costOf(ctx context.Context, command []string, original, counting string) string {
	var seconds [][]float64
	if sh.err == nil {
		seconds, sh.err = bench.Plan{Command: command, Rounds: sh.suite.overheadPairs, AlreadyWarm: true}.Measure(ctx, original, counting)
	}
	if sh.err != nil {
		return "**failed**"
	}
	return figure(bench.PairedRatio(seconds[1], seconds[0]))
}

func reportTurns(ctx context.Context, s *suite) {
	t, rounds := table{{"program", "counted", "taken branches", "CPU time"}}, max(s.concurrentPairs, 1)
	s.fill(&t, func(b *subject) ([]string, error) {
		sh := s.newScript(b.name)
		sh.err = need(ctx, b.original)
		var builds []string
		var counted, taken []float64
		// On one core no two threads run at once, so all is counted.
		for i, pin := range [][]string{{"taskset", "-c", "0"}, nil} {
			name := fmt.Sprint("turns", i)
			profile, build := sh.path(name+".profile"), sh.path(name)
			sh.run(ctx, slices.Concat([]string{s.postlink, "train", b.original.path, "-o", profile, "--"}, pin, b.inParallel(bench.Placeholder, "train"))...)
			sh.run(ctx, s.postlink, "optimize", b.original.path, "-p", profile, "-o", build)
			sh.run(ctx, s.postlink, "profile", b.original.path, profile, "--format=fdata", "-o", sh.path(name+".fdata"))
			sum, _ := strconv.ParseFloat(sh.run(ctx, "awk", `{ sum += $NF } END { printf "%.0f", sum }`, sh.path(name+".fdata")), 64)
			jumps, _ := countTaken(ctx, sh, change{workload: b.underRunner}, build, name+".callgrind")
			builds, counted, taken = append(builds, build), append(counted, sum), append(taken, jumps)
		}
		if sh.err != nil {
			return nil, sh.err
		}
		seconds, err := b.measure(ctx, bench.Plan{Rounds: rounds, Concurrent: true}, "eval", builds...)
		if err != nil {
			return nil, err
		}
		return []string{fmt.Sprintf("%.0f%%", 100*counted[1]/counted[0]), fmt.Sprintf("%.3f", taken[1]/taken[0]), bench.PairedRatio(seconds[1], seconds[0]).String()}, nil
	})
	t.print(fmt.Sprintf("The program optimized by counts that were taken in turns, against that by exact counts. Both are of `train` run as for the table of parallel work, "+
		"the exact ones on one core. Callgrind counts the taken jumps and calls on `short`. CPU time is of `eval`: the median ratio of %d concurrent rounds, with its %s.",
		rounds, intervalOf(rounds)))
}

// underRunner is the workload of a change. Runners are slow, so it is always the short one.
func (b *subject) underRunner(build, _ string, runner ...string) []string {
	return b.workloadUnder(runner, build, "short")
}
