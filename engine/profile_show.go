package engine

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/profile/load"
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
	return describe(ctx, o, func(j *operation, inputs *load.Inputs, out io.Writer) error {
		functions, err := inputs.Sum(nil)
		if err != nil {
			return err
		}
		j.printWarnings(out)
		return overview.Show(out, inputs, functions, o.Top)
	})
}

// DiffProfiles compares two profiles, or one profile with a binary.
func DiffProfiles(ctx context.Context, o ShowOptions) (string, error) {
	return describe(ctx, o, func(j *operation, inputs *load.Inputs, out io.Writer) error {
		profiles, err := inputs.SumEach()
		if err != nil {
			return err
		}
		j.printWarnings(out)
		return overview.Diff(out, inputs, profiles, o.Top)
	})
}

// describe opens the inputs, and returns the text that write makes of them.
func describe(ctx context.Context, o ShowOptions, write func(*operation, *load.Inputs, io.Writer) error) (string, error) {
	var out strings.Builder
	err := run(ctx, o.Settings, job.Brief(o.Inputs), func(j *operation) error {
		inputs, err := j.openInputs(o.Inputs, "")
		if err != nil {
			return err
		}
		if err := inputs.NeedCounts(); err != nil {
			return err
		}
		return write(j, inputs, &out)
	})
	return out.String(), err
}

func (j *operation) printWarnings(out io.Writer) {
	for _, warning := range j.Warnings {
		fmt.Fprintln(out, warning)
	}
}
