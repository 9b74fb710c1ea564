package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/internal/bench"
)

const allData = "--reorder-data=.rodata,.data,.bss,.data.rel.ro"

func reportData(ctx context.Context, s *suite) {
	t := table{{"program", "same output", "same when shuffled", "accesses to moved objects", "lines (least)", "pages (least)", "CPU time"}}
	s.fill(&t, func(b *subject) ([]string, error) { return b.dataRow(ctx) })
	t.print(fmt.Sprintf("`%s` against the same optimization without it. Lines and pages hold 99%% of the counted accesses. "+
		"CPU time is the median ratio of %d concurrent rounds, with its %s.",
		allData, s.concurrentPairs, intervalOf(s.concurrentPairs)))
	if err := reportFalseSharing(ctx, s); !succeeded(err) {
		s.failures++
	}
}

func (b *subject) dataRow(ctx context.Context) ([]string, error) {
	packed, shuffled := b.artifact(b.name+".data", b.profile), b.artifact(b.name+".data-shuffled", b.profile)
	packed.command = b.optimizeCommand(packed.path, allData, "--verify", "--report", b.path("data.json"))
	shuffled.command = b.optimizeCommand(shuffled.path, allData, "--verify", "--shuffle=1")
	if err := need(ctx, b.optimized, packed, shuffled); err != nil {
		return nil, err
	}
	defer os.Remove(shuffled.path)
	want, err := b.evaluate(ctx, b.original.path)
	if err != nil {
		return nil, err
	}
	var row []string
	for _, binary := range []string{packed.path, shuffled.path} {
		got, err := b.evaluate(ctx, binary)
		row = append(row, b.suite.verdict(succeeded(err) && got == want))
	}
	var report engine.Report
	text, err := os.ReadFile(b.path("data.json"))
	if err == nil {
		err = json.Unmarshal(text, &report)
	}
	if err != nil {
		return nil, err
	}
	row = append(row, fmt.Sprintf("%.0f%%", 100*report.Data.Share))
	for _, f := range []engine.Footprint{report.Data.Lines, report.Data.Pages} {
		row = append(row, fmt.Sprintf("%d → %d (%d)", f.Before, f.After, f.Least))
	}
	seconds, err := b.measure(ctx, bench.Plan{Rounds: max(1, b.suite.concurrentPairs), Concurrent: true}, "eval", b.optimized.path, packed.path)
	if err != nil {
		return nil, err
	}
	return append(row, bench.PairedRatio(seconds[1], seconds[0]).String()), nil
}

// reportDataMisses is a section of its own, since cachegrind takes minutes for each program.
func reportDataMisses(ctx context.Context, s *suite) {
	t := table{{"program", "without", "with"}}
	s.fill(&t, func(b *subject) (row []string, err error) {
		packed := b.artifact(b.name+".data", b.profile)
		packed.command = b.optimizeCommand(packed.path, allData)
		if err := need(ctx, b.optimized, packed); err != nil {
			return nil, err
		}
		for _, binary := range []string{b.optimized.path, packed.path} {
			misses, err := b.dataMisses(ctx, binary)
			if err != nil {
				return nil, err
			}
			row = append(row, fmt.Sprintf("%.2f M", misses/1e6))
		}
		return row, nil
	})
	t.print(fmt.Sprintf("Cachegrind's D1 misses on `eval` (32 KiB, 8 ways), without and with `%s`.", allData))
}

func (b *subject) dataMisses(ctx context.Context, binary string) (float64, error) {
	log := b.path("cachegrind.log")
	runner := []string{"valgrind", "--tool=cachegrind", "--cache-sim=yes", "--D1=32768,8,64", "--cachegrind-out-file=/dev/null", "--log-file=" + log}
	if _, _, err := execute(ctx, b.workloadUnder(runner, binary, "eval")...); err != nil {
		return 0, err
	}
	text, err := os.ReadFile(log)
	if err != nil {
		return 0, err
	}
	found := regexp.MustCompile(`D1 +misses: +([\d,]+)`).FindSubmatch(text)
	if found == nil {
		return 0, fmt.Errorf("%s has no count of D1 misses", log)
	}
	return strconv.ParseFloat(strings.ReplaceAll(string(found[1]), ",", ""), 64)
}

func reportFalseSharing(ctx context.Context, s *suite) error {
	original := s.work + "/sharing"
	profile, plain, packed := original+".profile", original+".postlink", original+".data"
	for _, command := range [][]string{
		{"gcc", "-O2", "-fno-toplevel-reorder", "-pthread", s.source("drivers", "sharing.c"), keepRelocations, "-o", original},
		{s.postlink, "train", original, "-o", profile, "--", bench.Placeholder, "100000"},
		{s.postlink, "optimize", original, "-p", profile, "-o", plain},
		{s.postlink, "optimize", original, "-p", profile, "-o", packed, "--reorder-data", "--verify"},
	} {
		if _, _, err := execute(ctx, command...); err != nil {
			return err
		}
	}
	plan := bench.Plan{Rounds: max(s.pairs, 1), Command: []string{bench.Placeholder, "20000000"}}
	seconds, err := plan.Measure(ctx, plain, packed)
	if err == nil {
		ratio := bench.PairedRatio(seconds[1], seconds[0])
		fmt.Printf("\nTwo threads that count in neighbouring globals (`benchmark/drivers/sharing.c`) take %s of the CPU time with `--reorder-data`, over %d sequential rounds. Faster: %s.\n",
			ratio, plan.Rounds, s.verdict(ratio.High < 1))
	}
	return err
}
