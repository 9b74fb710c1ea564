package overview

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/load"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Show describes a profile and its top functions, and how well they fit the binary if one is among the inputs.
func Show(out io.Writer, inputs *load.Inputs, functions []profile.Function, top int) error {
	heats := heatsOf(functions)
	fmt.Fprintln(out, describe(heats))
	if inputs.Program() == nil {
		printTable(out, heats, top, nil)
		return nil
	}
	state, err := describeFit(out, inputs, functions)
	if err != nil {
		return err
	}
	printTable(out, heats, top, state)
	return nil
}

// Diff compares two profiles, or lists the functions of one that have changed in the binary among the inputs.
func Diff(out io.Writer, inputs *load.Inputs, profiles [][]profile.Function, top int) error {
	switch {
	case len(profiles) == 2:
		printDiff(out, heatsOf(profiles[0]), heatsOf(profiles[1]), top)
		return nil
	case len(profiles) != 1 || inputs.Program() == nil:
		return errors.New("can compare two profiles, or one with a binary, and nothing else")
	}
	state, err := describeFit(out, inputs, profiles[0])
	if err != nil {
		return err
	}
	stale := slices.DeleteFunc(heatsOf(profiles[0]), func(h heat) bool { return state(h.Function) == unchanged })
	printTable(out, stale, top, state)
	return nil
}

// describeFit says how much of a merged profile fits the binary. state tells what became of one of its functions.
func describeFit(out io.Writer, inputs *load.Inputs, functions []profile.Function) (state func(*profile.Function) string, err error) {
	matched, err := inputs.Match(functions)
	if err != nil {
		return nil, err
	}
	percent := func(count uint64) float64 { return 100 * float64(count) / float64(max(matched.Total, 1)) }
	fmt.Fprintf(out, "%.1f%% of the counts fit %s\n", percent(matched.Matched), inputs.Program().Path)
	if steps := matched.Steps; steps[match.ByName] < matched.Matched {
		fmt.Fprintf(out, "%.1f%% in unchanged functions, %.1f%% in edited ones, %.1f%% in renamed ones\n",
			percent(steps[match.ByName]), percent(steps[match.ByBlocks]), percent(steps[match.ByHash])+percent(steps[match.ByCalls]))
	}
	// A profile may hold several builds of one function. It counts as unchanged if any of them is.
	states := make(map[string]string, len(functions))
	for i, outcome := range matched.Outcomes {
		if name := functions[i].Spelled(); states[name] != unchanged {
			states[name] = stateOf(inputs.Program().Index, &functions[i], outcome)
		}
	}
	return func(f *profile.Function) string { return states[f.Spelled()] }, nil
}

const unchanged = "same"

func stateOf(x *index.Index, f *profile.Function, o match.Outcome) string {
	switch {
	case o.Func == index.None && o.Namesake == index.None:
		return "missing"
	case o.Func == index.None && f.Hash == x.Funcs[o.Namesake].Hash:
		return unchanged
	case o.Func == index.None:
		return "changed"
	case o.Step == match.ByHash || o.Step == match.ByCalls:
		return "renamed"
	case o.Matched < o.Total || f.Hash != 0 && f.Hash != x.Funcs[o.Func].Hash:
		return "changed"
	}
	return unchanged
}
