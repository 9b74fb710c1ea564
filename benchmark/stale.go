package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/postlink/postlink/internal/bench"
)

const boltStaleFlags = "-infer-stale-profile -match-profile-with-function-hash -match-with-call-graph"

// change is two builds of one program or library.
type change struct {
	old, new, boltFlags string
	// workload returns the command that runs a build under a runner, in the mode train or eval.
	workload func(build, mode string, runner ...string) []string
}

func reportStale(ctx context.Context, s *suite) {
	t := table{{"profile from, used on", "counts matched", "taken, millions", "with a fresh profile", "kept", "kept, exact matches only", "BOLT, fresh", "BOLT, kept"}}
	for i, c := range []struct {
		name    string
		prepare func(context.Context, *script) change
	}{
		{"SQLite 3.46.1, 3.47.0", sqliteReleases("3.46.1=hadc24fc_0", "3.47.0=hadc24fc_1")},
		{"SQLite 3.45.3 by GCC 12, 3.46.1 by GCC 13", sqliteReleases("3.45.3=h2797004_0", "3.46.1=hadc24fc_0")},
		{"C++, a third renamed and a third edited", renamedAndEdited},
	} {
		log.Printf("stale profile: %s", c.name)
		sh := s.newScript(fmt.Sprint("stale", i))
		row := measureChange(ctx, sh, c.prepare(ctx, sh))
		if sh.err != nil {
			s.fail(&t, &subject{program: program{name: c.name}}, sh.err)
			continue
		}
		t.add(append([]string{c.name}, row...)...)
	}
	t.print("Taken jumps and calls of the whole process, counted by callgrind on another input than the training's. " +
		"\"Kept\" is the share of a fresh profile's saving that the old build's profile gives, each tool against its own. " +
		"For exact matches only, every function whose name or mnemonics changed is skipped. " +
		"BOLT gets the same counts, the stale ones as YAML with `" + boltStaleFlags + "`. " +
		"The SQLite libraries have no relocations, so BOLT rewrites their functions in place.")
}

func measureChange(ctx context.Context, sh *script, c change) []string {
	if sh.err != nil {
		return nil
	}
	postlink := sh.suite.postlink
	for name, build := range map[string]string{"old": c.old, "new": c.new} {
		sh.run(ctx, slices.Concat([]string{postlink, "train", build, "-o", sh.path(name + ".profile"), "--"}, c.workload(bench.Placeholder, "train"))...)
		sh.run(ctx, postlink, "profile", build, sh.path(name+".profile"), "--format=fdata", "-o", sh.path(name+".fdata"))
	}
	sh.run(ctx, bolt, c.old, "-o", sh.path("optimized"), "-data="+sh.path("old.fdata"), "-w", sh.path("old.yaml"))
	sh.write("changed", changedFunctions(ctx, sh, c.old, c.new))

	builds := []string{c.new}
	optimize := func(command ...string) {
		builds = append(builds, sh.path(fmt.Sprint("optimized", len(builds))))
		sh.run(ctx, append(command, "-o", builds[len(builds)-1])...)
	}
	byBolt := func(flags ...string) {
		optimize(slices.Concat([]string{bolt, c.new}, strings.Fields(c.boltFlags), flags)...)
	}
	optimize(postlink, "optimize", c.new, "-p", sh.path("new.profile"))
	optimize(postlink, "optimize", c.new, "-p", sh.path("old.profile"), "--report", sh.path("report.json"))
	optimize(postlink, "optimize", c.new, "-p", sh.path("old.profile"), "--skip-funcs-file", sh.path("changed"))
	byBolt("-data=" + sh.path("new.fdata"))
	byBolt(append(strings.Fields(boltStaleFlags), "-data="+sh.path("old.yaml"))...)
	taken := countAll(ctx, sh, c, builds)
	before, fresh, stale, exact, boltFresh, boltStale := taken[0], taken[1], taken[2], taken[3], taken[4], taken[5]

	var report struct{ Matching struct{ Total float64 } }
	if text := sh.read("report.json"); sh.err == nil {
		sh.err = json.Unmarshal([]byte(text), &report)
	}
	percent := func(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
	millions := func(count float64) string { return fmt.Sprintf("%.2f", count/1e6) }
	kept := func(stale, fresh float64) string { return percent((before - stale) / (before - fresh)) }
	return []string{
		percent(report.Matching.Total), millions(before), millions(fresh), kept(stale, fresh), kept(exact, fresh),
		millions(boltFresh), kept(boltStale, boltFresh),
	}
}

// countAll counts the taken branches of builds that must all print the same. Counts do not depend on the load, so they run at once.
func countAll(ctx context.Context, sh *script, c change, builds []string) []float64 {
	taken, outputs := make([]float64, len(builds)), make([]string, len(builds))
	var group errgroup.Group
	for i, build := range builds {
		own := *sh
		group.Go(func() error {
			taken[i], outputs[i] = countTaken(ctx, &own, c, build, fmt.Sprint("callgrind", i))
			return own.err
		})
	}
	if sh.err = group.Wait(); sh.err == nil && len(slices.Compact(outputs)) > 1 {
		sh.err = errors.New("an optimized build prints something else")
	}
	return taken
}

// countTaken returns the jumps and calls that a build takes, and its output. Callgrind sees a jump to another symbol as a call.
func countTaken(ctx context.Context, sh *script, c change, build, record string) (taken float64, output string) {
	output = sh.run(ctx, c.workload(build, "eval", "valgrind", "-q", "--tool=callgrind", "--collect-jumps=yes", "--dump-instr=yes",
		"--skip-plt=no", "--callgrind-out-file="+sh.path(record))...)
	for line := range strings.Lines(sh.read(record)) {
		if kind, rest, _ := strings.Cut(line, "="); kind == "jump" || kind == "jcnd" || kind == "calls" {
			var count uint64
			if _, err := fmt.Sscanf(rest, "%d", &count); err != nil {
				sh.err = fmt.Errorf("callgrind wrote %q: %w", line, err)
			}
			taken += float64(count)
		}
	}
	return taken, output
}

// sqliteReleases takes two builds of the shared library from conda-forge, which keeps their symbols.
func sqliteReleases(old, new string) func(context.Context, *script) change {
	return func(ctx context.Context, sh *script) change {
		library := func(version string) string {
			prefix := filepath.Join(sh.suite.work, "libsqlite-"+strings.ReplaceAll(version, "=", "-"))
			path := filepath.Join(prefix, "lib", "libsqlite3.so.0")
			if _, err := os.Stat(path); err != nil {
				sh.run(ctx, "micromamba", "create", "-qy", "--no-deps", "--override-channels", "-c", "conda-forge", "-p", prefix, "libsqlite="+version)
			}
			return path
		}
		sh.run(ctx, "clang-19", "-O2", sh.suite.source("drivers", "sqlite.c"), "-o", sh.path("sqlite"), "-lsqlite3")
		for mode, settings := range map[string][2]string{"train": {"seed=17", "orders=500"}, "eval": {"seed=4242", "orders=600"}} {
			sh.write(mode+".sql", sh.run(ctx, "awk", "-v", settings[0], "-v", settings[1],
				"-f", sh.suite.source("workloads", "orders.awk"), sh.suite.source("workloads", "shop.sql")))
		}
		const withoutRelocations = "-reorder-blocks=ext-tsp -split-functions -split-all-cold"
		return change{old: library(old), new: library(new), boltFlags: withoutRelocations, workload: func(build, mode string, runner ...string) []string {
			const run = `tmp=$(mktemp -d) && trap 'rm -r "$tmp"' EXIT && ln -s "$1" "$tmp/libsqlite3.so.0" && input=$2 && shift 2 &&
				LD_LIBRARY_PATH=$tmp "$@" "$0/sqlite" "$tmp/shop.db" <"$0/$input"`
			return append([]string{"sh", "-c", run, sh.dir, build, mode + ".sql"}, runner...)
		}}
	}
}
