package main

import (
	"context"
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// trace is how a program's own code ran under QEMU, as drivers/trace.c counts it.
type trace struct {
	output string
	// Instructions are counted each time that they run. moved counts those in postlink's sections.
	instructions, moved, taken uint64
	lines                      map[uint64]uint64 // the instructions that ran in each cache line
}

// trace runs a build of an emulated subject on the short workload.
func (b *subject) trace(ctx context.Context, plugin, binary string) (*trace, error) {
	t, logged := &trace{lines: map[uint64]uint64{}}, binary+".trace"
	defer os.Remove(logged)
	runner := slices.Concat(b.emulator, []string{"-plugin", plugin, "-d", "plugin", "-D", logged})
	var err error
	if t.output, _, err = execute(ctx, b.workloadUnder(runner, binary, "short")...); err != nil {
		return nil, err
	}
	file, err := elf.Open(binary)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	code := file.Progs[slices.IndexFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 })].Vaddr
	text, err := os.ReadFile(logged)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		var offset, instructions, runs, taken uint64
		if _, err := fmt.Sscan(line, &offset, &instructions, &runs, &taken); err != nil {
			return nil, fmt.Errorf("%s: %q: %w", logged, line, err)
		}
		start := code + offset
		t.instructions += instructions * runs
		t.taken += taken
		if slices.ContainsFunc(file.Sections, func(s *elf.Section) bool {
			return strings.HasPrefix(s.Name, ".text.postlink") && start-s.Addr < s.Size
		}) {
			t.moved += instructions * runs
		}
		for i := range instructions {
			t.lines[(start+4*i)/64] += runs
		}
	}
	if t.instructions == 0 {
		return nil, fmt.Errorf("%s: no code ran", logged)
	}
	return t, nil
}

// hotLines is the least number of cache lines that hold a share of the instructions that ran.
func (t *trace) hotLines(share float64) (lines int) {
	var sum uint64
	for _, runs := range slices.Backward(slices.Sorted(maps.Values(t.lines))) {
		if float64(sum) >= share*float64(t.instructions) {
			break
		}
		sum += runs
		lines++
	}
	return lines
}
