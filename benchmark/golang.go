package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/pprof/profile"

	"github.com/postlink/postlink/internal/bench"
)

// goProgram is one of the Go programs. Its workloads are in the script benchmark/goworkload.
type goProgram struct {
	*script
	name, source string
}

// profiledSeconds is the least CPU time that a profile covers, in runs of the train workload.
const profiledSeconds = 20

func reportGo(ctx context.Context, s *suite) {
	t := table{{"program", "Go's PGO", "rounds", "trained / original", "from pprof / original", "original / original", "original, CPU s"}}
	for _, p := range []goProgram{{name: "compile", source: "cmd/compile"}, {name: "gofmt", source: "cmd/gofmt"}, {name: "postlink", source: "./benchmark/drivers/postlink"}} {
		p.script = s.newScript(filepath.Join("go", p.name))
		plain := p.build(ctx, "plain", "off")
		// The compiler comes with a profile of its own.
		pgo := p.path("plain.pprof")
		if p.name == "compile" {
			pgo = "auto"
		}
		p.addRows(ctx, &t, plain, "no")
		p.addRows(ctx, &t, p.build(ctx, "pgo", pgo), "yes")
		if !succeeded(p.err) {
			s.failures++
			t.add(p.name, "**failed**")
		}
	}
	t.print(fmt.Sprintf("CPU time on `eval`: the median ratio of %d concurrent or %d sequential rounds, with its 95%% interval. All builds print the same. "+
		"The CPU profile is of %d seconds of `train`.", s.concurrentPairs, s.pairs, profiledSeconds))
}

func (p *goProgram) workload(binary, mode string) []string {
	return []string{p.suite.source("goworkload"), p.dir, p.name, binary, mode}
}

// build returns a build of the program. Beside it lie its CPU profile and its rewrites by that and by training.
func (p *goProgram) build(ctx context.Context, name, pgo string) string {
	binary, postlink := p.path(name), p.suite.postlink
	p.run(ctx, "go", "-C", p.suite.checkout, "build", "-pgo="+pgo, "-o", binary, p.source)
	p.run(ctx, append([]string{postlink, "train", binary, "-o", binary + ".profile", "--"}, p.workload(bench.Placeholder, "train")...)...)
	p.recordProfile(ctx, binary)
	p.run(ctx, postlink, "optimize", binary, "-p", binary+".profile", "--verify", "-o", binary+".trained")
	p.run(ctx, postlink, "optimize", binary, "-p", binary+".pprof", "--verify", "-o", binary+".sampled")
	// This lists the inputs, which is no part of what is timed.
	p.run(ctx, p.workload(binary, "eval")...)
	return binary
}

func (p *goProgram) recordProfile(ctx context.Context, binary string) {
	folder := binary + ".profiles"
	p.run(ctx, "mkdir", "-p", folder)
	defer os.RemoveAll(folder)
	for seconds := 0.0; seconds < profiledSeconds && p.err == nil; {
		var c cost
		_, c, p.err = execute(ctx, append([]string{"env", "PROFILES=" + folder}, p.workload(binary, "train")...)...)
		seconds += c.CPU
	}
	if p.err == nil {
		p.err = mergeProfiles(folder, binary+".pprof")
	}
}

func mergeProfiles(folder, output string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	profiles := make([]*profile.Profile, len(entries))
	for i, entry := range entries {
		data, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		if err == nil {
			profiles[i], err = profile.ParseData(data)
		}
		if err != nil {
			return err
		}
	}
	merged, err := profile.Merge(profiles)
	if err != nil {
		return err
	}
	file, err := os.Create(output)
	if err != nil {
		return err
	}
	return errors.Join(merged.Write(file), file.Close())
}

func (p *goProgram) addRows(ctx context.Context, t *table, binary, pgo string) {
	// As in copyOf, the noise is measured with a file of its own.
	twin := binary + ".copy"
	if p.err == nil {
		_, _, p.err = execute(ctx, copyCommand(binary, twin)...)
	}
	for _, plan := range []bench.Plan{{Rounds: p.suite.concurrentPairs, Concurrent: true}, {Rounds: p.suite.pairs}} {
		if plan.Rounds == 0 || p.err != nil {
			continue
		}
		plan.Command, plan.AlreadyWarm = p.workload(bench.Placeholder, "eval"), true
		var seconds [][]float64
		if seconds, p.err = plan.Measure(ctx, twin, binary, binary+".trained", binary+".sampled"); p.err != nil {
			return
		}
		original, rounds := seconds[1], "sequential"
		if plan.Concurrent {
			rounds = "concurrent"
		}
		t.add(p.name, pgo, rounds, bench.PairedRatio(seconds[2], original).String(), bench.PairedRatio(seconds[3], original).String(),
			bench.PairedRatio(seconds[0], original).String(), fmt.Sprintf("%.2f", bench.Median(original).Value))
	}
}
