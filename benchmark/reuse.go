package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postlink/postlink/internal/bench"
)

// addedFunction is the edit. Linked first, it moves all other code, and by another distance in each round.
const addedFunction = `int added(int n) { __asm__(".fill %d, 1, 0x90"); return n + 1; }`

func reportReuse(ctx context.Context, s *suite) {
	t := table{{"program", "nothing cached, s", "after an edit, s", "ratio", "ratio in the wrapper", "same bytes", "all libraries, s", "slowest library, s"}}
	s.fill(&t, func(b *subject) ([]string, error) {
		if err := need(ctx, b.profile); err != nil {
			return nil, err
		}
		r := &rebuild{subject: b, script: s.newScript(filepath.Join(b.name, "reuse")), isSame: true}
		defer os.RemoveAll(r.dir)
		libraries := r.precompute(ctx)
		r.round(ctx, 0) // fills the wrapper's cache
		r.cpu = rebuildCosts{}
		for round := range s.repeats {
			r.round(ctx, round+1)
		}
		if r.err != nil {
			return nil, r.err
		}
		all := 0.0
		for _, seconds := range libraries {
			all += seconds
		}
		return []string{
			figure(bench.Median(r.cpu.cold)), figure(bench.Median(r.cpu.warm)), figure(bench.PairedRatio(r.cpu.warm, r.cpu.cold)),
			figure(bench.PairedRatio(r.cpu.wrapperWarm, r.cpu.wrapperCold)), s.verdict(r.isSame),
			fmt.Sprintf("%.2f", all), fmt.Sprintf("%.2f", slices.Max(libraries)),
		}, nil
	})
	t.print(fmt.Sprintf("CPU time, as medians of %d interleaved rounds with the %s. Each round adds a function and links again. "+
		"With nothing cached is `optimize --verify`. After an edit is what Bazel runs after the link: `index` and `optimize --verify`, with memos from before the edit. "+
		"The wrapper's ratio is that of a link with its cache to one without, each less the link itself. "+
		"The last two columns are `precompute`, which runs beside the link: for every library in the first build, and then for one that changes.",
		s.repeats, intervalOf(s.repeats)))
}

// rebuild measures one subject's builds after an edit.
type rebuild struct {
	*subject
	*script
	// memoFlags name the memos of the libraries.
	memoFlags []string
	cpu       rebuildCosts
	isSame    bool
}

// rebuildCosts holds seconds by round.
type rebuildCosts struct{ cold, warm, wrapperCold, wrapperWarm []float64 }

func (r *rebuild) seconds(ctx context.Context, command ...string) float64 {
	var c cost
	if r.err == nil {
		_, c, r.err = execute(ctx, command...)
	}
	return c.CPU
}

// precompute makes a memo of the profile and of each file that the link reads. It returns the seconds for each of the latter.
func (r *rebuild) precompute(ctx context.Context) (seconds []float64) {
	postlink, file := r.subject.suite.postlink, r.script.path
	r.run(ctx, postlink, "precompute", r.profile.path, "-o", file("orders.memo"))
	seen := map[string]bool{}
	for line := range strings.Lines(r.run(ctx, r.linkCommand(r.object.path, file("linked"), "-Wl,--trace")...)) {
		// A member is listed as library(member).
		input, _, _ := strings.Cut(strings.TrimSpace(line), "(")
		if extension := filepath.Ext(input); !seen[input] && (extension == ".a" || extension == ".o") {
			memo := file(fmt.Sprintf("%d.memo", len(seen)))
			seen[input], r.memoFlags = true, append(r.memoFlags, "--memo", memo)
			seconds = append(seconds, r.seconds(ctx, postlink, "precompute", input, "-o", memo))
		}
	}
	return seconds
}

func (r *rebuild) round(ctx context.Context, round int) {
	postlink, file := r.subject.suite.postlink, r.script.path
	// No step should pay for deleting an earlier output.
	for _, name := range []string{"linked", "index", "cold", "warm", "wrapped.cold", "wrapped.warm"} {
		os.Remove(file(name))
	}
	r.write("added.c", fmt.Sprintf(addedFunction, 64*round))
	r.run(ctx, "clang-19", "-O2", "-c", file("added.c"), "-o", file("added.o"))
	link := func(output string) []string {
		return r.linkCommand(file("added.o"), file(output), r.object.path, keepRelocations)
	}
	wrap := func(output, cacheMiB string) []string {
		return append([]string{
			"env", "POSTLINK_PROFILE=" + r.profile.path, "POSTLINK_CACHE_DIR=" + file("cache"), "POSTLINK_CACHE_SIZE=" + cacheMiB, postlink + "-cc",
		}, link(output)...)
	}
	optimize := []string{postlink, "optimize", file("linked"), "-p", r.profile.path, "--verify", "-o"}

	linking, cpu := r.seconds(ctx, link("linked")...), &r.cpu
	cpu.cold = append(cpu.cold, r.seconds(ctx, append(optimize, file("cold"))...))
	cpu.warm = append(cpu.warm, r.seconds(ctx, append([]string{postlink, "index", file("linked"), "-o", file("index")}, r.memoFlags...)...)+
		r.seconds(ctx, append(optimize, file("warm"), "--index", file("index"), "--memo", file("orders.memo"))...))
	cpu.wrapperCold = append(cpu.wrapperCold, r.seconds(ctx, wrap("wrapped.cold", "0")...)-linking)
	cpu.wrapperWarm = append(cpu.wrapperWarm, r.seconds(ctx, wrap("wrapped.warm", "1024")...)-linking)
	for _, pair := range [][2]string{{"cold", "warm"}, {"wrapped.cold", "wrapped.warm"}} {
		_, _, err := execute(ctx, "cmp", file(pair[0]), file(pair[1]))
		r.isSame = r.isSame && err == nil
	}
}
