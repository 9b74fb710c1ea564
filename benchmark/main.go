// Command benchmark measures postlink beside LLVM BOLT on five real programs and
// prints Markdown tables. Start it with benchmark/run.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klauspost/cpuid/v2"
	"github.com/spf13/cobra"
)

// section is a part of the report that can be run alone. To add one, write its
// function in a file of its own and list it in sections.
type section struct {
	name, title string
	run         func(ctx context.Context, s *suite)
}

func sections() []section {
	return []section{
		{"correctness", "Correctness", reportCorrectness},
		{"stress", "Shuffled layouts", reportStress},
		{"cost", "Cost of the tools", reportCost},
		{"reuse", "Reuse after an edit", reportReuse},
		{"scaling", "Ten times the input", reportScaling},
		{"growth", "Inputs that invite quadratic work", reportGrowth},
		{"overhead", "Cost of instrumentation", reportOverhead},
		{"counting", "Cost of counting", reportCounting},
		{"parallel", "Counting parallel work", reportParallel},
		{"turns", "Layouts from counts taken in turns", reportTurns},
		{"canary", "A server that counts", reportCanary},
		{"size", "File sizes", reportSize},
		{"speed", "Speed of the programs", reportSpeed},
		{"relocations", "Linking without --emit-relocs", reportRelocations},
		{"samples", "Profiles from clock samples", reportSamples},
		{"import", "Importing perf.data", reportImport},
		{"ordering", "The linker's function order", reportOrdering},
		{"data", "Data layout", reportData},
		{"misses", "Data cache misses", reportDataMisses},
		{"debug", "Debug information", reportDebug},
		{"go", "Go programs", reportGo},
		{"compiler", "Feeding the compiler", reportCompiler},
		{"go-compiler", "Feeding Go's compiler", reportGoCompiler},
		{"go-stress", "Shuffled Go programs", reportGoStress},
		{"decoder", "Decoder", reportDecoder},
		{"arm64", "AArch64 under emulation", reportARM64},
		{"stale", "Stale profiles", reportStale},
		{"symbols", "Many symbols", reportSymbols},
	}
}

// suite holds the settings and the subjects of one benchmark run.
type suite struct {
	checkout, postlink, work                       string
	pairs, concurrentPairs, overheadPairs, repeats int
	boltBudget                                     time.Duration
	pythonTests, sameCounts                        []string

	subjects []*subject
	failures int
}

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var s suite
	var sectionNames, programNames, chosen []string
	for _, section := range sections() {
		sectionNames = append(sectionNames, section.name)
	}
	for _, p := range corpus() {
		programNames = append(programNames, p.name)
	}
	programNames = append(programNames, heldOutGroup)
	cmd := &cobra.Command{
		Use:       "benchmark/run [" + strings.Join(programNames, "|") + "]...",
		Long:      "Measures postlink beside BOLT on the named programs, or on the first five, and prints Markdown.\n" + heldOutGroup + " stands for the six that nothing is tuned on.",
		ValidArgs: programNames,
		Args:      cobra.OnlyValidArgs,
		RunE: func(cmd *cobra.Command, names []string) error {
			for _, name := range chosen {
				if !slices.Contains(sectionNames, name) {
					return fmt.Errorf("no section %q; there are %s", name, strings.Join(sectionNames, ", "))
				}
			}
			for _, name := range s.sameCounts {
				if !slices.Contains(programNames, name) {
					return fmt.Errorf("--same-counts: no program %q; see --help", name)
				}
			}
			if min(s.pairs, s.concurrentPairs) < 0 || min(s.repeats, s.overheadPairs) < 1 {
				return errors.New("--repeats and --overhead-pairs must be at least 1, other pairs at least 0")
			}
			cmd.SilenceUsage = true
			if err := s.prepare(names); err != nil {
				return err
			}
			return s.report(cmd.Context(), chosen)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&chosen, "sections", []string{"correctness", "cost", "overhead", "size", "speed", "decoder"},
		"the `parts` of the report to run, in order, out of "+strings.Join(sectionNames, ", "))
	flags.IntVar(&s.pairs, "pairs", 10, "sequential rounds of the optimized programs, or 0")
	flags.IntVar(&s.concurrentPairs, "concurrent-pairs", 6, "concurrent rounds of the optimized programs, or 0")
	flags.IntVar(&s.overheadPairs, "overhead-pairs", 3, "rounds of the instrumented programs")
	flags.IntVar(&s.repeats, "repeats", 6, "runs of each tool")
	flags.DurationVar(&s.boltBudget, "bolt-budget", 40*time.Second, "stop repeating a step of BOLT's once it has taken this long; 0 for never")
	flags.StringSliceVar(&s.sameCounts, "same-counts", nil, "`programs` that BOLT does not instrument: it gets postlink's counts, which saves 14 GiB on clang")
	flags.StringSliceVar(&s.pythonTests, "python-tests", []string{"quick"}, "CPython's `tests` for the stress section: quick, all, or their names")
	flags.StringVar(&s.work, "work", "", "`folder` for outputs, and for what later runs reuse (default benchmark/.work)")
	flags.StringVar(&s.postlink, "postlink", "postlink", "the `binary` to measure (default: built from the checkout)")
	flags.Lookup("postlink").DefValue = ""
	flags.StringVar(&s.checkout, "checkout", ".", "")
	flags.Lookup("checkout").Hidden = true
	return cmd
}

// prepare makes a folder and a subject for each named program.
func (s *suite) prepare(names []string) (err error) {
	if s.work == "" {
		s.work = s.source(".work")
	}
	if s.work, err = filepath.Abs(s.work); err != nil {
		return err
	}
	for _, p := range corpus() {
		if p.isChosen(names) {
			if err := os.MkdirAll(filepath.Join(s.work, p.name), 0o777); err != nil {
				return err
			}
			b := newSubject(s, p)
			if len(s.sameCounts) > 0 && p.isChosen(s.sameCounts) {
				b.giveBoltOurCounts()
			}
			s.subjects = append(s.subjects, b)
		}
	}
	return nil
}

// source returns the path of a file under benchmark/.
func (s *suite) source(parts ...string) string {
	return filepath.Join(s.checkout, "benchmark", filepath.Join(parts...))
}

func (s *suite) report(ctx context.Context, chosen []string) error {
	fmt.Printf("Measured on %s, %d cores.\n", cmp.Or(strings.TrimSpace(cpuid.CPU.BrandName), runtime.GOARCH), runtime.NumCPU())
	for _, b := range s.subjects {
		if b.boltInstrumented == nil {
			fmt.Printf("BOLT has postlink's counts for %s.\n", b.name)
		}
	}
	all := sections()
	for _, name := range chosen {
		if section := all[slices.IndexFunc(all, func(s section) bool { return s.name == name })]; ctx.Err() == nil {
			fmt.Printf("\n## %s\n", section.title)
			section.run(ctx, s)
		}
	}
	if s.failures > 0 {
		return fmt.Errorf("%d measurements failed; see above", s.failures)
	}
	return ctx.Err()
}
