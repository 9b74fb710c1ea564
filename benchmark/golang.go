package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/postlink/postlink/internal/bench"
)

// goProgram is one of the Go programs. Its workloads are in the script benchmark/goworkload.
type goProgram struct {
	*script
	// source is a package of this module or of Go's, or one of another module with its version.
	name, source string
	// client is the package that puts a load on a server.
	client string
}

var goPrograms = []goProgram{
	{name: "nats-server", source: "github.com/nats-io/nats-server/v2@v2.15.2", client: "./benchmark/drivers/natsload"},
	{name: "compile", source: "cmd/compile"},
	{name: "gofmt", source: "cmd/gofmt"},
	{name: "postlink", source: "./benchmark/drivers/postlink"},
}

// profiledSeconds is the least CPU time that a profile covers, in runs of the train workload.
const profiledSeconds = 20

func reportGo(ctx context.Context, s *suite) {
	t := table{{"program", "Go's PGO", "rounds", "trained / original", "from pprof / original", "original / original", "original, CPU s"}}
	// means holds the ratios with Go's PGO, by the kind of rounds.
	means := map[string][]bench.Estimate{}
	for _, p := range goPrograms {
		p.start(ctx, s)
		plain := p.build(ctx, "plain", "off")
		// The compiler comes with a profile of its own.
		pgo := p.path("plain.pprof")
		if p.name == "compile" {
			pgo = "auto"
		}
		p.addRows(ctx, &t, plain, "no")
		for rounds, ratio := range p.addRows(ctx, &t, p.build(ctx, "pgo", pgo), "yes") {
			if p.name != "postlink" {
				means[rounds] = append(means[rounds], ratio)
			}
		}
		if !succeeded(p.err) {
			s.failures++
			t.add(p.name, "**failed**")
		}
	}
	for _, rounds := range slices.Sorted(maps.Keys(means)) {
		if len(means[rounds]) == len(goPrograms)-1 {
			t.add("geometric mean, without postlink", "yes", rounds, bench.GeometricMean(means[rounds]).String())
		}
	}
	t.print(fmt.Sprintf("CPU time on `eval`: the median ratio of %d concurrent or %d sequential rounds, with its 95%% interval. All builds print the same. "+
		"Of the server, only its own time counts. The CPU profile is of %d seconds of `train`.", s.concurrentPairs, s.pairs, profiledSeconds))
}

func (p *goProgram) workload(binary, mode string) []string {
	return []string{p.suite.source("goworkload"), p.dir, p.name, binary, mode}
}

// start makes the program's folder, and its client.
func (p *goProgram) start(ctx context.Context, s *suite) {
	p.script = s.newScript(filepath.Join("go", p.name))
	if p.client != "" {
		p.run(ctx, "go", "-C", s.checkout, "build", "-o", p.dir, p.client)
	}
}

// compile returns a build of the program, given a value for go's -pgo.
func (p *goProgram) compile(ctx context.Context, name, pgo string) string {
	binary := p.path(name)
	if strings.Contains(p.source, "@") {
		// Only this command builds another module without making it a dependency of ours.
		p.run(ctx, "env", "GOBIN="+p.dir, "go", "install", "-pgo="+pgo, p.source)
		p.run(ctx, "mv", p.path(p.name), binary)
	} else {
		p.run(ctx, "go", "-C", p.suite.checkout, "build", "-pgo="+pgo, "-o", binary, p.source)
	}
	return binary
}

// build returns a build of the program. Beside it lie its CPU profile and its rewrites by that and by training.
func (p *goProgram) build(ctx context.Context, name, pgo string) string {
	binary, postlink := p.compile(ctx, name, pgo), p.suite.postlink
	p.train(ctx, binary, p.workload(bench.Placeholder, "train"))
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

// addRows times a build, and returns the trained rewrite's ratio for each kind of rounds.
func (p *goProgram) addRows(ctx context.Context, t *table, binary, pgo string) map[string]bench.Estimate {
	trained := map[string]bench.Estimate{}
	// As in copyOf, the noise is measured with a file of its own.
	twin := binary + ".copy"
	p.run(ctx, copyCommand(binary, twin)...)
	for _, plan := range []bench.Plan{{Rounds: p.suite.concurrentPairs, Concurrent: true}, {Rounds: p.suite.pairs}} {
		if plan.Rounds == 0 || p.err != nil {
			continue
		}
		plan.Command, plan.AlreadyWarm = p.workload(bench.Placeholder, "eval"), true
		var seconds [][]float64
		if seconds, p.err = plan.Measure(ctx, twin, binary, binary+".trained", binary+".sampled"); p.err != nil {
			break
		}
		original, rounds := seconds[1], "sequential"
		if plan.Concurrent {
			rounds = "concurrent"
		}
		trained[rounds] = bench.PairedRatio(seconds[2], original)
		t.add(p.name, pgo, rounds, trained[rounds].String(), bench.PairedRatio(seconds[3], original).String(),
			bench.PairedRatio(seconds[0], original).String(), fmt.Sprintf("%.2f", bench.Median(original).Value))
	}
	return trained
}
