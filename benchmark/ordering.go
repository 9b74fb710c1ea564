package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/postlink/postlink/internal/bench"
)

// reportOrdering shows the cheap thing that a user would try first: giving the profile's calls to the linker.
func reportOrdering(ctx context.Context, s *suite) {
	t := table{{"program", "lld's order / original", "postlink / original", "postlink / lld's order"}}
	for _, b := range s.subjects {
		// Only its libraries have a section for each function, which the linker needs.
		if b.name != "clang" {
			continue
		}
		row, err := b.orderingRow(ctx)
		if err != nil {
			s.fail(&t, b, err)
			continue
		}
		t.add(row...)
	}
	t.print(fmt.Sprintf("lld's `--call-graph-ordering-file`, with the calls of postlink's profile. "+
		"CPU time on `eval`: the median ratio of %d concurrent rounds, with its %s.", s.concurrentPairs, intervalOf(s.concurrentPairs)))
}

func (b *subject) orderingRow(ctx context.Context) ([]string, error) {
	exported := b.exportedCounts()
	if err := need(ctx, b.optimized, exported); err != nil {
		return nil, err
	}
	if err := writeCallGraph(exported.path, b.path("calls.txt")); err != nil {
		return nil, err
	}
	ordered := b.artifact(b.name + ".lld-ordered")
	ordered.command = b.linkCommand(b.object.path, ordered.path, "-Wl,--call-graph-ordering-file="+b.path("calls.txt"), "-Wl,--no-warn-symbol-ordering")
	if err := need(ctx, ordered); err != nil {
		return nil, err
	}
	plan := bench.Plan{Rounds: max(1, b.suite.concurrentPairs), Concurrent: true}
	seconds, err := b.measure(ctx, plan, "eval", b.original.path, ordered.path, b.optimized.path)
	if err != nil {
		return nil, err
	}
	ratio := func(x, y int) string { return bench.PairedRatio(seconds[x], seconds[y]).String() }
	return []string{b.name, ratio(1, 0), ratio(2, 0), ratio(2, 1)}, nil
}

// writeCallGraph turns the calls in an fdata file into lld's lines of "caller callee count".
func writeCallGraph(fdata, path string) error {
	text, err := os.ReadFile(fdata)
	if err != nil {
		return err
	}
	counts := map[string]uint64{}
	for line := range strings.Lines(string(text)) {
		if f := strings.Fields(line); len(f) == 8 && f[0] == "1" && f[3] == "1" && f[1] != f[4] {
			caller, _, _ := strings.Cut(f[1], "/")
			callee, _, _ := strings.Cut(f[4], "/")
			count, err := strconv.ParseUint(f[7], 10, 64)
			if err != nil {
				return err
			}
			counts[caller+" "+callee] += count
		}
	}
	var lines strings.Builder
	for _, pair := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintln(&lines, pair, counts[pair])
	}
	return os.WriteFile(path, []byte(lines.String()), 0o666)
}
