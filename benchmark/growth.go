package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postlink/postlink/internal/bench"
)

const (
	// maxGrowth is the most that ten times the input may cost and count as linear. Quadratic work costs 100 times.
	maxGrowth = 25
	// stepLimit ends a step that is far from linear.
	stepLimit = 30 * time.Second
)

const shapeDriver = `#include <stdio.h>
unsigned subject(unsigned);
int main(void) {
  unsigned sum = 0;
  for (unsigned i = 0; i < 20; i++) sum = 31 * sum + subject(7919 * i);
  printf("%u\n", sum);
}
`

func reportGrowth(ctx context.Context, s *suite) {
	t := table{{"input", "n", "step", "CPU s at n", "at 10 n", "ratio", "linear"}}
	for _, shape := range shapes() {
		log.Printf("growth: %s", shape.name)
		if err := s.measureGrowth(ctx, shape, &t); err != nil {
			s.fail(&t, &subject{program: program{name: shape.name}}, err)
		}
	}
	t.print(fmt.Sprintf("Generated programs that repeat one construct n and 10 n times. Medians of %d interleaved runs, with the %s. "+
		"A ratio under %d counts as linear; quadratic work gives 100.", s.repeats, intervalOf(s.repeats), maxGrowth))
}

func (s *suite) measureGrowth(ctx context.Context, shape shape, t *table) error {
	sh := s.newScript("growth")
	defer os.RemoveAll(sh.dir)
	sizes := []int{shape.size, 10 * shape.size}
	small, large := shape.prepare(ctx, sh, sizes[0]), shape.prepare(ctx, sh, sizes[1])
	if sh.err != nil {
		return sh.err
	}
	for i := range small {
		for range s.repeats {
			if err := errors.Join(runWithin(ctx, small[i]), runWithin(ctx, large[i])); err != nil {
				return err
			}
		}
		growth := large[i].cpu().Over(small[i].cpu())
		t.add(shape.name, strconv.Itoa(shape.size), small[i].name, figure(small[i].cpu()), figure(large[i].cpu()),
			figure(growth), s.verdict(growth.Value < maxGrowth))
	}
	for _, n := range sizes {
		shape.checkOutput(ctx, sh, n)
	}
	return sh.err
}

func runWithin(ctx context.Context, s *step) error {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	err := s.run(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%s: took over %v", strings.Join(s.command, " "), stepLimit)
	}
	return err
}

// prepare links the program of n repeats, and returns the steps to measure. They must run in order.
func (shape shape) prepare(ctx context.Context, sh *script, n int) []*step {
	var a assembly
	shape.write(&a, n)
	a.line(`.section .note.GNU-stack,"",@progbits`)
	sh.write("subject.s", a.String())
	sh.write("main.c", shapeDriver)
	postlink, binary := sh.suite.postlink, sh.path(strconv.Itoa(n))
	link := append([]string{x86Tools + "gcc", "-O1", sh.path("main.c"), sh.path("subject.s"), keepRelocations}, shape.link...)
	sh.run(ctx, append(link, "-o", binary)...)
	sh.run(ctx, append(link, "-g", "-o", binary+".lines")...)
	profile := binary + ".profile"
	steps := []*step{
		{name: "`index`", command: []string{postlink, "index", binary, "-o", binary + ".index"}},
		{name: "`instrument`", command: []string{postlink, "instrument", binary, "-o", binary + ".instrumented"}},
		{name: "`train`", command: append([]string{postlink, "train", binary, "-o", profile, "--"}, runX86(bench.Placeholder)...)},
		{name: "`optimize --verify`", command: slices.Concat([]string{postlink, "optimize", binary, "-p", profile, "-o", binary + ".fast", "--verify"}, shape.optimize)},
	}
	for _, format := range []string{"llvm", "pprof", "symbol-order"} {
		steps = append(steps, &step{name: "`--format=" + format + "`", command: []string{postlink, "profile", binary + ".lines", profile, "--format=" + format, "-o", binary + "." + format}})
	}
	return steps
}

// checkOutput fails the script if the optimized program is wrong, or if it was quick to make only because its function stayed.
func (shape shape) checkOutput(ctx context.Context, sh *script, n int) {
	binary := sh.path(strconv.Itoa(n))
	want, got := sh.run(ctx, runX86(binary)...), sh.run(ctx, runX86(binary+".fast")...)
	moved := strings.Contains(sh.run(ctx, "nm", "--no-sort", binary+".fast"), " subject.orig\n")
	switch {
	case sh.err != nil:
	case got != want:
		sh.err = fmt.Errorf("at %d, the optimized program prints %q, not %q", n, got, want)
	case !moved:
		sh.err = fmt.Errorf("at %d, the function stayed in place", n)
	}
}
