package engine

import (
	"context"
	"fmt"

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
	Output  string
	// Fdata writes BOLT's format in place of postlink's.
	Fdata bool
}

// WriteProfile imports and merges profiles. It returns what the user should know about the result.
func WriteProfile(ctx context.Context, o ProfileOptions) (warnings []string, err error) {
	err = run(ctx, o.Settings, o.Output, func(j *operation) error {
		err := j.writeProfile(&o)
		warnings = j.Warnings
		return err
	})
	return warnings, err
}

func (j *operation) writeProfile(o *ProfileOptions) error {
	if err := j.Ledger.Write(o.Output); err != nil {
		return err
	}
	inputs, err := j.openInputs(o.Inputs)
	if err != nil {
		return err
	}
	merged, err := inputs.Sum(o.Weights)
	if err != nil {
		return err
	}
	if len(merged) == 0 {
		return fmt.Errorf("%s: there are no counts to write; run the instrumented program first", o.Output)
	}
	var data []byte
	if !o.Fdata {
		data = profile.Encode(merged)
	} else if data, err = inputs.Fdata(merged); err != nil {
		return fmt.Errorf("%s: %w", o.Output, err)
	}
	return j.Write(o.Output, data)
}

func (j *operation) openInputs(operands []string) (*load.Inputs, error) {
	return load.Open(j.Job, operands, j.settings.InputDebugFile, program.Options{IndexPath: j.settings.Index, SkipFuncs: j.settings.SkipFuncs})
}
