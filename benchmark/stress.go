package main

import (
	"context"
	"fmt"
	"log"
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
