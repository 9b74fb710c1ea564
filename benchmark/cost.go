package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"

	"github.com/postlink/postlink/internal/bench"
)

// step is a command whose cost is measured repeatedly.
type step struct {
	name    string
	command []string
	budget  float64 // seconds after which it is not repeated; 0 for no limit
	costs   []cost
}

func (s *step) median(of func(cost) float64) bench.Estimate {
	samples := make([]float64, len(s.costs))
	for i, c := range s.costs {
		samples[i] = of(c)
	}
	return bench.Median(samples)
}

func (s *step) wall() bench.Estimate   { return s.median(func(c cost) float64 { return c.Wall }) }
func (s *step) cpu() bench.Estimate    { return s.median(func(c cost) float64 { return c.CPU }) }
func (s *step) memory() bench.Estimate { return s.median(func(c cost) float64 { return c.MiB }) }

// toolSteps are the steps measured on one subject.
type toolSteps struct {
	link, instrument, boltInstrument                     step
	optimize, verified, indexed, oneThread, boltOptimize step
}

func (t *toolSteps) all() []*step {
	steps := []*step{&t.link, &t.instrument, &t.boltInstrument, &t.optimize, &t.verified, &t.indexed, &t.oneThread, &t.boltOptimize}
	return slices.DeleteFunc(steps, func(s *step) bool { return s.command == nil })
}

func reportCost(ctx context.Context, s *suite) {
	costs := table{{"program", "step", "runs", "wall s", "CPU s", "peak MiB"}}
	peer := table{{"program", "`instrument` wall", "`instrument` memory", "`optimize` wall", "`optimize` CPU", "`optimize` memory"}}
	own := table{{"program", "`--verify` / plain", "`--index` / plain", "`-j 1` / plain", "plain / lld link", "`--verify` / lld link"}}
	for _, b := range s.subjects {
		t, err := measureTools(ctx, b)
		if err != nil {
			s.fail(&costs, b, err)
			continue
		}
		for _, step := range t.all() {
			costs.add(b.name, step.name, strconv.Itoa(len(step.costs)), figure(step.wall()), figure(step.cpu()), figure(step.memory()))
		}
		ratio := func(of func(*step) bench.Estimate, x, y *step) string {
			if x.command == nil {
				return ""
			}
			return figure(of(x).Over(of(y)))
		}
		wall, cpu, memory := (*step).wall, (*step).cpu, (*step).memory
		peer.add(b.name, ratio(wall, &t.boltInstrument, &t.instrument), ratio(memory, &t.boltInstrument, &t.instrument),
			ratio(wall, &t.boltOptimize, &t.optimize), ratio(cpu, &t.boltOptimize, &t.optimize), ratio(memory, &t.boltOptimize, &t.optimize))
		own.add(b.name, ratio(wall, &t.verified, &t.optimize), ratio(wall, &t.indexed, &t.optimize),
			ratio(wall, &t.oneThread, &t.optimize), ratio(wall, &t.optimize, &t.link), ratio(wall, &t.verified, &t.link))
	}
	costs.print(fmt.Sprintf("Medians of interleaved runs, with the 95%% interval (the range, for fewer than %d runs). "+
		"A step of BOLT's is not repeated once it has taken %v. "+
		"BOLT is `%s %s`.", bench.MinSamples, s.boltBudget, bolt, boltFlags))
	peer.print("BOLT's cost divided by postlink's, which is given no index. A step that ran once adds nothing to the interval.")
	own.print("Ratios of the wall time of `optimize`.")
}

func measureTools(ctx context.Context, b *subject) (*toolSteps, error) {
	s, output, budget := b.suite, b.path("discarded"), b.suite.boltBudget.Seconds()
	index := b.artifact(b.name+".index", b.original)
	index.command = []string{s.postlink, "index", b.original.path, "-o", index.path}
	if err := need(ctx, b.optimized, index, b.boltBuild); err != nil {
		return nil, err
	}
	t := &toolSteps{
		link:         step{name: "lld link", command: b.linkCommand(b.object.path, output, keepRelocations)},
		instrument:   step{name: "`instrument`", command: []string{s.postlink, "instrument", b.original.path, "-o", output}},
		optimize:     step{name: "`optimize`", command: b.optimizeCommand(output)},
		verified:     step{name: "`optimize --verify`", command: b.optimizeCommand(output, "--verify")},
		indexed:      step{name: "`optimize --index`", command: b.optimizeCommand(output, "--index", index.path)},
		oneThread:    step{name: "`optimize -j 1`", command: b.optimizeCommand(output, "-j", "1")},
		boltOptimize: step{name: "BOLT optimize", command: b.boltOptimizeCommand(output), budget: budget},
	}
	made := map[*step]*artifact{&t.boltOptimize: b.boltBuild}
	if b.boltInstrumented != nil {
		t.boltInstrument = step{name: "BOLT instrument", command: b.boltInstrumentCommand(output), budget: budget}
		made[&t.boltInstrument] = b.boltInstrumented
	}
	// A step that alone exceeded the budget when this run made its file is not run again.
	for step, a := range made {
		if budget > 0 && a.cost.Wall > budget {
			step.costs = []cost{a.cost}
		}
	}
	return t, b.repeat(ctx, output, t.all()...)
}

// repeat runs steps that write to the same output, in interleaved rounds.
func (b *subject) repeat(ctx context.Context, output string, steps ...*step) error {
	for round := range b.suite.repeats {
		log.Printf("%s: tools, round %d of %d", b.name, round+1, b.suite.repeats)
		for _, step := range steps {
			if err := step.run(ctx); err != nil {
				return err
			}
			// No step should pay for deleting the previous one's output.
			os.Remove(output)
		}
	}
	return nil
}

func (s *step) run(ctx context.Context) error {
	spent := 0.0
	for _, c := range s.costs {
		spent += c.Wall
	}
	if s.budget > 0 && spent > s.budget {
		return nil
	}
	_, c, err := execute(ctx, s.command...)
	s.costs = append(s.costs, c)
	return err
}
