package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/load"
	"github.com/postlink/postlink/engine/internal/program"
)

// ProfileOptions say what to make a profile from.
type ProfileOptions struct {
	Settings
	// Inputs are profiles of any known kind, counter files and folders of them, and
	// at most one binary: the build that they were recorded on. "-" is standard input.
	Inputs []string
	// Weights multiplies the counts of the inputs that it lists.
	Weights map[string]uint64
	// Shared are inputs that were recorded on other programs and libraries, such as the binary's tests.
	// Only their counts of code that the binary has too are taken.
	Shared []string
	// DWP is the package of the binary's split DWARF, by default its path + ".dwp".
	DWP    string
	Output string
	// Format is that of the output. The zero value means FormatPostlink.
	Format ProfileFormat
	// Fdata is a short way to ask for FormatFdata.
	Fdata bool
}

// ErrNoCounts is the failure of WriteProfile when the profile would be empty.
var ErrNoCounts = errors.New("there are no counts to write")

// WriteProfile imports and merges profiles, and writes their sum for postlink or for another tool. It returns what the user should know about the result.
func WriteProfile(ctx context.Context, o ProfileOptions) (warnings []string, err error) {
	err = run(ctx, o.Settings, o.Output, func(j *operation) error {
		err := j.writeProfile(&o)
		warnings = j.Warnings
		return err
	})
	return warnings, err
}

func (j *operation) writeProfile(o *ProfileOptions) error {
	format, err := o.format()
	if err != nil {
		return err
	}
	if err := j.Ledger.Write(o.Output); err != nil {
		return err
	}
	inputs, err := j.openInputs(o.Inputs, o.DWP)
	if err != nil {
		return err
	}
	merged, err := sumInputs(inputs, o)
	if err != nil {
		return err
	}
	if len(merged) == 0 {
		return fmt.Errorf("%s: %w; run the instrumented program first", o.Output, ErrNoCounts)
	}
	data, err := j.encodeProfile(format, inputs, merged)
	if err != nil {
		return fmt.Errorf("%s: %w", o.Output, err)
	}
	return j.Write(o.Output, data)
}

func sumInputs(inputs *load.Inputs, o *ProfileOptions) ([]profile.Function, error) {
	if len(o.Shared) == 0 {
		if err := inputs.NeedCounts(); err != nil {
			return nil, err
		}
		return inputs.Sum(o.Weights)
	}
	if inputs.Program() == nil {
		return nil, errors.New("--shared needs the binary that the profile is for; name it too")
	}
	own, err := inputs.Sum(o.Weights)
	if err != nil {
		return nil, err
	}
	shared, err := inputs.Shared(o.Shared)
	if err != nil {
		return nil, err
	}
	if len(own)+len(shared) == 0 {
		return nil, fmt.Errorf("%s: %w, as none of its code ran in %s; train on a program that uses it", inputs.Program().Path, ErrNoCounts, job.Brief(o.Shared))
	}
	return profile.Merge([]profile.Weighted{{Functions: own, Weight: 1}, {Functions: shared, Weight: 1}}), nil
}

func (j *operation) openInputs(operands []string, dwp string) (*load.Inputs, error) {
	return load.Open(j.Job, operands, j.settings.InputDebugFile, program.Options{IndexPath: j.settings.Index, SkipFuncs: j.settings.SkipFuncs, Package: dwp})
}
