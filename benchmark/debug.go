package main

import (
	"context"
	"debug/elf"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// debugCopies is how many copies of one unit make more than 100 MB of DWARF.
const debugCopies = 96

func reportDebug(ctx context.Context, s *suite) {
	b := &subject{program: program{name: "templates"}, suite: s}
	t := table{{"step", "runs", "wall s", "CPU s", "peak MiB", "MB of DWARF in", "out"}}
	if err := measureDebug(ctx, b, &t); err != nil {
		s.fail(&t, b, err)
	}
	t.print(fmt.Sprintf("%d renamed copies of a template-heavy unit, compiled by clang 19 with `-O2 -g`; each holds code that moves. "+
		"Both tools read the same counts. Medians of interleaved runs; BOLT's is not repeated once it has taken %v.", debugCopies, s.boltBudget))
}

func measureDebug(ctx context.Context, b *subject, t *table) error {
	s := b.suite
	if err := b.linkCopies(debugCopies, "-g"); err != nil {
		return err
	}
	b.giveBoltOurCounts()
	if err := need(ctx, b.boltProfile); err != nil {
		return err
	}

	outputs := []string{b.path(b.name + ".postlink"), b.path(b.name + ".bolt")}
	steps := []*step{
		{name: "`optimize`", command: b.optimizeCommand(outputs[0])},
		{name: "BOLT `-update-debug-sections`", command: append(b.boltOptimizeCommand(outputs[1]), "-update-debug-sections"), budget: s.boltBudget.Seconds()},
	}
	for range s.repeats {
		os.Remove(outputs[0])
		for _, step := range steps {
			if err := step.run(ctx); err != nil {
				return err
			}
		}
	}
	want, _, err := execute(ctx, b.original.path)
	if err != nil {
		return err
	}
	for i, step := range steps {
		if got, _, err := execute(ctx, outputs[i]); err != nil || got != want {
			return fmt.Errorf("%s does not print what the original does", outputs[i])
		}
		t.add(step.name, strconv.Itoa(len(step.costs)), figure(step.wall()), figure(step.cpu()), figure(step.memory()), debugSize(b.original.path), debugSize(outputs[i]))
	}
	own, peer := steps[0], steps[1]
	t.add("BOLT / postlink", "", figure(peer.wall().Over(own.wall())), figure(peer.cpu().Over(own.cpu())), figure(peer.memory().Over(own.memory())))
	return nil
}

// debugSize returns the size of a file's DWARF in MB.
func debugSize(path string) string {
	file, err := elf.Open(path)
	if err != nil {
		return err.Error()
	}
	defer file.Close()
	var size uint64
	for _, section := range file.Sections {
		if strings.HasPrefix(section.Name, ".debug_") {
			size += section.Size
		}
	}
	return fmt.Sprintf("%.0f", float64(size)/1e6)
}
