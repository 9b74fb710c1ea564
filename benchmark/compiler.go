package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/postlink/postlink/internal/bench"
)

// feedingHeader names the cells that compareFeeding adds. theirs is the compiler's usual kind of profile.
func feedingHeader(theirs string) []string {
	return []string{"program", theirs + " / plain", "exported / plain", "share of the gain", "exported and postlink / " + theirs, "the same, trained once", "plain / plain"}
}

// reportCompiler compares an exported profile with clang's own instrumentation. The script benchmark/build-source has the programs.
func reportCompiler(ctx context.Context, s *suite) {
	t := table{feedingHeader("PGO")}
	for _, name := range []string{"demangle", "gas", "ocamlrun"} {
		sh := s.newScript(filepath.Join("compiler", name))
		workload := func(binary, mode string) []string { return []string{s.source("workload"), name, binary, mode} }
		build := func(file string, flags ...string) string {
			sh.run(ctx, append([]string{s.source("build-source"), name, sh.path(file)}, flags...)...)
			return sh.path(file)
		}
		counting := build("counting", "-fprofile-generate")
		sh.run(ctx, "rm", "-rf", sh.path("raw"))
		sh.run(ctx, append([]string{"env", "LLVM_PROFILE_FILE=" + sh.path("raw/%m.profraw")}, workload(counting, "train")...)...)
		sh.run(ctx, "llvm-profdata-19", "merge", "-o", sh.path("pgo.profdata"), sh.path("raw"))
		theirs := build("pgo", "-fprofile-use="+sh.path("pgo.profdata"))

		lines := []string{"-gline-tables-only", "-fdebug-info-for-profiling"}
		sh.compareFeeding(ctx, &t, name, workload, build("plain", lines...), theirs, "llvm", func(profile string) string {
			return build("exported", append(lines, "-fprofile-sample-use="+profile, "-fsample-profile-use-profi")...)
		})
	}
	t.print("All builds are by clang with `-O2 -flto=thin`. PGO is `-fprofile-generate` and `-fprofile-use`. " + s.feedingMethod())
}

// reportGoCompiler compares an exported profile with a CPU profile.
func reportGoCompiler(ctx context.Context, s *suite) {
	t := table{feedingHeader("CPU profile")}
	p := goPrograms[slices.IndexFunc(goPrograms, func(p goProgram) bool { return p.name == "gofmt" })]
	p.start(ctx, s)
	plain := p.compile(ctx, "plain", "off")
	p.recordProfile(ctx, plain)
	p.compareFeeding(ctx, &t, p.name, p.workload, plain, p.compile(ctx, "pgo", plain+".pprof"), "pprof", func(profile string) string {
		return p.compile(ctx, "exported", profile)
	})
	t.print(fmt.Sprintf("The CPU profile is of %d seconds of `train`. %s", profiledSeconds, s.feedingMethod()))
}

func (s *suite) feedingRounds() int { return max(1, s.concurrentPairs) }

func (s *suite) feedingMethod() string {
	return fmt.Sprintf("postlink optimizes by a second run of `train`, or, trained once, by the first. "+
		"CPU time on `eval`: the median ratio of %d concurrent rounds, with its %s.", s.feedingRounds(), intervalOf(s.feedingRounds()))
}

// train leaves a binary's profile beside it.
func (sh *script) train(ctx context.Context, binary string, workload []string) {
	sh.run(ctx, append([]string{sh.suite.postlink, "train", binary, "-o", binary + ".profile", "--"}, workload...)...)
}

// compareFeeding trains plain, has compile make a build from the export, and adds a row that compares this with theirs.
func (sh *script) compareFeeding(ctx context.Context, t *table, name string, workload func(binary, mode string) []string,
	plain, theirs, format string, compile func(profile string) string,
) {
	postlink, exported := sh.suite.postlink, sh.path("exported."+format)
	sh.train(ctx, plain, workload(bench.Placeholder, "train"))
	sh.run(ctx, postlink, "profile", plain, plain+".profile", "--format="+format, "-o", exported)
	ours := compile(exported)
	sh.train(ctx, ours, workload(bench.Placeholder, "train"))
	sh.run(ctx, postlink, "optimize", ours, "-p", ours+".profile", "--verify", "-o", ours+".twice")
	sh.run(ctx, postlink, "optimize", ours, "-p", plain+".profile", "--verify", "-o", ours+".once")
	sh.run(ctx, copyCommand(plain, plain+".copy")...)
	// This makes the inputs, which is no part of what is timed.
	sh.run(ctx, workload(plain, "eval")...)

	var seconds [][]float64
	if sh.err == nil {
		plan := bench.Plan{Command: workload(bench.Placeholder, "eval"), Rounds: sh.suite.feedingRounds(), Concurrent: true, AlreadyWarm: true}
		seconds, sh.err = plan.Measure(ctx, plain, theirs, ours, ours+".twice", ours+".once", plain+".copy")
	}
	if !succeeded(sh.err) {
		sh.suite.failures++
		t.add(name, "**failed**")
		return
	}
	ratio := func(x, y int) bench.Estimate { return bench.PairedRatio(seconds[x], seconds[y]) }
	share := "no gain to share"
	if gain := ratio(1, 0); gain.High < 1 {
		share = fmt.Sprintf("%.0f%%", 100*(1-ratio(2, 0).Value)/(1-gain.Value))
	}
	t.add(name, ratio(1, 0).String(), ratio(2, 0).String(), share, ratio(3, 1).String(), ratio(4, 1).String(), ratio(5, 0).String())
}
