package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// reportARM64 runs AArch64 builds under QEMU, so it reports counts and no run times.
// On an Arm machine, the other sections measure those.
func reportARM64(ctx context.Context, s *suite) {
	sh := s.newScript("arm64")
	root, plugin := sh.path("root"), sh.path("trace.so")
	sh.run(ctx, s.source("arm64-root"), root)
	sh.run(ctx, "clang-19", "-O2", "-shared", "-fPIC", s.source("drivers", "trace.c"), "-o", plugin)

	checks := table{{"program", "optimized", "shuffled", "decoder", "executed code that moved"}}
	layouts := table{{"program", "build", "instructions", "taken branches", "lines for 99%", "lines for 99.9%", "all lines"}}
	costs := table{{"program", "`optimize` s", "BOLT s", "BOLT / `optimize`", "CPU time", "memory"}}
	measure := func(b *subject) error {
		if sh.err != nil {
			return sh.err
		}
		if err := os.MkdirAll(b.path(""), 0o777); err != nil {
			return err
		}
		traces, err := compareLayouts(ctx, b, plugin, &layouts)
		if err != nil {
			return err
		}
		if err := checkEmulated(ctx, b, traces[1], &checks); err != nil {
			return err
		}
		return compareCosts(ctx, b, &costs)
	}
	for _, native := range s.subjects {
		if !native.hasARM64 {
			continue
		}
		b := newSubject(s, native.forARM64(root))
		b.giveBoltOurCounts() // Debian has the runtime of BOLT's instrumentation only for the host
		if err := measure(b); err != nil {
			s.fail(&checks, b, err)
		}
	}
	checks.print("Debian's arm64 libraries, linked with lld and run under QEMU. Each program is trained on `train`. " +
		"Its optimized and its shuffled build must verify and, after `strip`, print on `eval` what the original does. " +
		"The decoder is compared with objdump on all of the program. The last column counts the instructions that run on `short`.")
	layouts.print("What runs of the program's own code on `short`, counted by QEMU, as a share of the original's. " +
		"Taken branches include calls and returns. The cache lines have 64 bytes, and are the fewest that hold that share of the instructions run. " +
		fmt.Sprintf("BOLT is `%s %s`, with postlink's counts as fdata.", bolt, boltFlags))
	costs.print(fmt.Sprintf("Wall time on this machine, and BOLT's cost divided by postlink's: medians of %d interleaved runs, with their %s.",
		s.repeats, intervalOf(s.repeats)))
}

// forARM64 returns the program as it is built from the files in root, and run with them.
func (p program) forARM64(root string) program {
	const triple = "aarch64-linux-gnu"
	compile := []string{"--target=" + triple, "-idirafter", root + "/usr/include"}
	for _, flag := range p.compile {
		compile = append(compile, strings.Replace(flag, "-I", "-I"+root, 1))
	}
	p.compile = append(compile, "-idirafter", filepath.Join(root, "usr/include", triple))
	p.link = append([]string{"--target=" + triple, "-L" + filepath.Join(root, "usr/lib", triple), "-Wl,--fix-cortex-a53-843419"}, p.link...)
	p.folder, p.emulator = "arm64", []string{"qemu-aarch64", "-L", root}
	return p
}

// compareLayouts returns the traces of the original, of postlink's build and of BOLT's.
func compareLayouts(ctx context.Context, b *subject, plugin string, t *table) (traces []*trace, err error) {
	builds := []*artifact{b.original, b.optimized, b.boltBuild}
	if err := need(ctx, builds...); err != nil {
		return nil, err
	}
	for i, name := range []string{"original", "postlink", "BOLT"} {
		log.Printf("%s: tracing %s", b.name, name)
		got, err := b.trace(ctx, plugin, builds[i].path)
		if err != nil {
			return nil, err
		}
		traces = append(traces, got)
		want := traces[0]
		if got.output != want.output {
			return nil, fmt.Errorf("%s prints something else than the original", builds[i].path)
		}
		if i > 0 {
			row := []string{b.name, name, share(got.instructions, want.instructions), share(got.taken, want.taken)}
			for _, part := range []float64{0.99, 0.999, 1} {
				row = append(row, share(got.hotLines(part), want.hotLines(part)))
			}
			t.add(row...)
		}
	}
	return traces, nil
}

func share[T int | uint64](part, whole T) string {
	return fmt.Sprintf("%.3f", float64(part)/float64(whole))
}

func checkEmulated(ctx context.Context, b *subject, optimized *trace, t *table) error {
	want, err := b.evaluate(ctx, b.original.path)
	if err != nil {
		return err
	}
	// The shuffled build is verified as it is made.
	_, _, refused := execute(ctx, b.suite.postlink, "verify", b.original.path, b.optimized.path)
	row := []string{b.name}
	for _, build := range []*artifact{b.optimized, b.shuffled()} {
		stripped := b.artifact(b.name+".stripped", build)
		stripped.command = []string{"aarch64-linux-gnu-strip", "-o", stripped.path, build.path}
		if err := need(ctx, stripped); err != nil {
			return err
		}
		got, err := b.evaluate(ctx, stripped.path)
		row = append(row, b.suite.verdict((build != b.optimized || succeeded(refused)) && succeeded(err) && got == want))
	}
	decoded, err := b.decoderAgrees(ctx, "arm64")
	t.add(slices.Concat(row, []string{decoded, fmt.Sprintf("%.2f%%", 100*float64(optimized.moved)/float64(optimized.instructions))})...)
	return err
}

func compareCosts(ctx context.Context, b *subject, t *table) error {
	output := b.path("discarded")
	ours := &step{command: b.optimizeCommand(output)}
	theirs := &step{command: b.boltOptimizeCommand(output), budget: b.suite.boltBudget.Seconds()}
	if err := b.repeat(ctx, output, ours, theirs); err != nil {
		return err
	}
	t.add(b.name, figure(ours.wall()), figure(theirs.wall()),
		figure(theirs.wall().Over(ours.wall())), figure(theirs.cpu().Over(ours.cpu())), figure(theirs.memory().Over(ours.memory())))
	return nil
}
