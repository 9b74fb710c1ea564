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

// shuffled is the subject with every function moved and split in a random order.
func (b *subject) shuffled() *artifact {
	a := b.artifact(b.name+".shuffled", b.original)
	a.command = []string{b.suite.postlink, "optimize", b.original.path, "--shuffle=1", "--verify", "-o", a.path}
	return a
}

func reportStress(ctx context.Context, s *suite) {
	t := table{{"program", "same output", "regression tests", "passed", "same results"}}
	s.fill(&t, func(b *subject) ([]string, error) {
		shuffled := b.shuffled()
		if err := need(ctx, shuffled); err != nil {
			return nil, err
		}
		same, err := b.agrees(ctx, shuffled.path)
		if err != nil || b.name != "python" {
			return []string{s.verdict(same)}, err
		}
		var results [2]string
		for i, binary := range []string{b.original.path, shuffled.path} {
			if results[i], _, err = execute(ctx, append([]string{s.source("regrtest"), binary}, s.pythonTests...)...); err != nil {
				return nil, err
			}
		}
		logDifferences(results[0], results[1])
		ran, passed := strings.Count("\n"+results[1], "\ntest_"), strings.Count(results[1], " passed\n")
		return []string{s.verdict(same), fmt.Sprint(ran), fmt.Sprint(passed), s.verdict(passed > 0 && results[0] == results[1])}, nil
	})
	t.print("Each program is rewritten with `--shuffle=1 --verify` and compared with the original on `eval`. " +
		"Python also runs its own regression tests (" + strings.Join(s.pythonTests, ", ") + "), with only a loopback network.")
	reportTraps(ctx, s)
}

// reportTraps looks for missed references, which the old code would hide.
func reportTraps(ctx context.Context, s *suite) {
	t := table{{"program", "shuffled", "by profile", "shuffled, no relocations", "by profile, no relocations"}}
	s.fill(&t, func(b *subject) (row []string, err error) {
		bare := b.artifact(b.name+".bare", b.object)
		bare.command = b.linkCommand(b.object.path, bare.path)
		if err := need(ctx, bare, b.profile); err != nil {
			return nil, err
		}
		want, err := b.evaluate(ctx, b.original.path)
		if err != nil {
			return nil, err
		}
		trapped := b.path(b.name + ".trapped")
		defer os.Remove(trapped)
		for _, input := range []string{b.original.path, bare.path} {
			for _, layout := range []string{"--shuffle=1", "--profile=" + b.profile.path} {
				log.Printf("%s: traps, %s", filepath.Base(input), layout)
				if _, _, err := execute(ctx, s.postlink, "optimize", input, layout, "-o", trapped); err != nil {
					return nil, err
				}
				summary, _, err := execute(ctx, "go", "-C", s.checkout, "run", "./engine/internal/verify/filltraps",
					fmt.Sprint("-relocations=", input != bare.path), trapped, trapped)
				if err != nil {
					return nil, err
				}
				var filled, moved int
				if _, err := fmt.Sscanf(summary, "filled %d of %d", &filled, &moved); err != nil {
					return nil, fmt.Errorf("no count of old bodies in %q", summary)
				}
				got, err := b.evaluate(ctx, trapped)
				row = append(row, fmt.Sprintf("%s (%d of %d)", s.verdict(succeeded(err) && got == want && filled > 0), filled, moved))
			}
		}
		return row, nil
	})
	t.print("Whether each program prints the same on `eval` with traps in place of its moved functions' old bodies, and how many of those were filled. " +
		"Forwarding jumps are spared, and so are the functions that have no room for one, or, without relocations, an indirect jump that may lead back to their old code.")
}

// logDifferences prints the lines that only one of two lists of results has.
func logDifferences(original, shuffled string) {
	want, got := strings.Split(original, "\n"), strings.Split(shuffled, "\n")
	for _, line := range slices.Concat(want, got) {
		if inOriginal := slices.Contains(want, line); inOriginal != slices.Contains(got, line) {
			log.Printf("only one build has: %s (the original: %v)", line, inOriginal)
		}
	}
}

// agrees reports whether a binary prints what the original does on the eval workload.
func (b *subject) agrees(ctx context.Context, binary string) (bool, error) {
	want, err := b.evaluate(ctx, b.original.path)
	if err != nil {
		return false, err
	}
	got, err := b.evaluate(ctx, binary)
	return succeeded(err) && got == want, nil
}
