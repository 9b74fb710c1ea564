package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/report/overview"
)

// ShowOptions say what profiles to describe.
type ShowOptions struct {
	Settings
	// Inputs are as for WriteProfile.
	Inputs []string
	// Top is the number of functions to list.
	Top int
}

// ShowProfile describes the sum of profiles, and how well it fits the binary if one is among the inputs.
func ShowProfile(ctx context.Context, o ShowOptions) (string, error) {
	return describe(ctx, o, false, func(im *importing, profiles []*profile.Sum, out *strings.Builder) error {
		functions := profiles[0].Functions()
		heats := overview.Heats(functions)
		fmt.Fprintln(out, overview.Describe(heats))
		if im.binary == nil {
			overview.Table(out, heats, o.Top, nil)
			return nil
		}
		state, err := im.describeFit(out, functions)
		if err == nil {
			overview.Table(out, heats, o.Top, state)
		}
		return err
	})
}

// DiffProfiles compares two profiles, or one profile with a binary.
func DiffProfiles(ctx context.Context, o ShowOptions) (string, error) {
	return describe(ctx, o, true, func(im *importing, profiles []*profile.Sum, out *strings.Builder) error {
		first := profiles[0].Functions()
		switch {
		case len(profiles) == 2:
			overview.Diff(out, overview.Heats(first), overview.Heats(profiles[1].Functions()), o.Top)
			return nil
		case len(profiles) > 2 || im.binary == nil:
			return errors.New("can compare two profiles, or one with a binary, and nothing else")
		}
		state, err := im.describeFit(out, first)
		if err != nil {
			return err
		}
		stale := slices.DeleteFunc(overview.Heats(first), func(h overview.Heat) bool { return state(h.Function) == unchanged })
		overview.Table(out, stale, o.Top, state)
		return nil
	})
}

// describe sums the inputs, all together or apart for each operand, and returns what write makes of the sums.
func describe(ctx context.Context, o ShowOptions, apart bool, write func(*importing, []*profile.Sum, *strings.Builder) error) (string, error) {
	var out strings.Builder
	err := run(ctx, o.Settings, job.Brief(o.Inputs), func(j *operation) error {
		im, inputs, err := j.openInputs(o.Inputs)
		if err != nil {
			return err
		}
		if len(inputs) == 0 {
			return errors.New("no profile was given")
		}
		var profiles []*profile.Sum
		for i, in := range inputs {
			if i == 0 || apart && in.position != inputs[i-1].position {
				profiles = append(profiles, new(profile.Sum))
			}
			if err := im.addTo(profiles[len(profiles)-1], in.path, 1); err != nil {
				return err
			}
		}
		im.warnOfMisfits()
		for _, warning := range j.Warnings {
			fmt.Fprintln(&out, warning)
		}
		return write(im, profiles, &out)
	})
	return out.String(), err
}

// describeFit says how much of a merged profile fits the binary. state tells what became of one of its functions.
func (im *importing) describeFit(out *strings.Builder, functions []profile.Function) (state func(*profile.Function) string, err error) {
	matched, err := im.match(functions)
	if err != nil {
		return nil, err
	}
	percent := func(count uint64) float64 { return 100 * float64(count) / float64(max(matched.Total, 1)) }
	fmt.Fprintf(out, "%.1f%% of the counts fit %s\n", percent(matched.Matched), im.image.Path)
	if steps := matched.Steps; steps[match.ByName] < matched.Matched {
		fmt.Fprintf(out, "%.1f%% in unchanged functions, %.1f%% in edited ones, %.1f%% in renamed ones\n",
			percent(steps[match.ByName]), percent(steps[match.ByBlocks]), percent(steps[match.ByHash])+percent(steps[match.ByCalls]))
	}
	// Merging sorts functions as the file does. Of several builds of one, an unchanged one speaks for all.
	states := make(map[string]string, len(functions))
	for i, outcome := range matched.Outcomes {
		if name := functions[i].Spelled(); states[name] != unchanged {
			states[name] = im.state(&functions[i], outcome)
		}
	}
	return func(f *profile.Function) string { return states[f.Spelled()] }, nil
}

const unchanged = "same"

func (im *importing) state(f *profile.Function, o match.Outcome) string {
	switch {
	case o.Func == index.None:
		return "missing"
	case o.Step == match.ByHash || o.Step == match.ByCalls:
		return "renamed"
	case o.Matched < o.Total || f.Hash != 0 && f.Hash != im.binary.Index.Funcs[o.Func].Hash:
		return "changed"
	}
	return unchanged
}
