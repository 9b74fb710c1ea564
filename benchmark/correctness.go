package main

import (
	"context"
	"log"
	"os"
)

func reportCorrectness(ctx context.Context, s *suite) {
	t := table{{"program", "same output", "same after `strip`", "`verify` accepts", "interpreter loop moved"}}
	s.fill(&t, func(b *subject) ([]string, error) {
		if err := need(ctx, b.optimized); err != nil {
			return nil, err
		}
		want, err := b.evaluate(ctx, b.original.path)
		if err != nil {
			return nil, err
		}
		agrees := func(binary string) string {
			got, err := b.evaluate(ctx, binary)
			return s.verdict(succeeded(err) && got == want)
		}
		stripped := b.path(b.name + ".stripped")
		defer os.Remove(stripped)
		if _, _, err := execute(ctx, "strip", "-o", stripped, b.optimized.path); err != nil {
			return nil, err
		}
		_, _, err = execute(ctx, s.postlink, "verify", b.original.path, b.optimized.path)
		row := []string{agrees(b.optimized.path), agrees(stripped), s.verdict(succeeded(err))}
		if b.interpreter != "" {
			row = append(row, "`"+b.interpreter+"`: "+s.verdict(moved(ctx, b.optimized.path, b.interpreter)))
		}
		return row, nil
	})
	t.print("Each program is trained on its `train` workload, optimized, and compared with the original on `eval`.")
}

func succeeded(err error) bool {
	if err != nil {
		log.Print(err)
	}
	return err == nil
}

// moved reports whether the function's old body has been renamed.
func moved(ctx context.Context, binary, function string) bool {
	_, _, err := execute(ctx, "sh", "-c", `nm -j "$0" | grep -xF "$1.orig"`, binary, function)
	return err == nil
}
