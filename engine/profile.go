package engine

import (
	"context"
	"fmt"
	"os"

	"github.com/postlink/postlink/engine/internal/counters"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/instrument"
	"github.com/postlink/postlink/engine/internal/profile"
)

// ProfileOptions say what to make a profile from.
type ProfileOptions struct {
	Settings
	// Inputs are counter files and folders of them.
	Inputs []string
	Output string
}

// WriteProfile merges counters into a profile.
func WriteProfile(ctx context.Context, o ProfileOptions) error {
	return run(ctx, o.Settings, o.Output, func(j *job) error {
		var paths []string
		for _, input := range o.Inputs {
			found := []string{input}
			if info, err := os.Stat(input); err == nil && info.IsDir() {
				if found, err = counters.List(input); err != nil {
					return err
				}
			}
			paths = append(paths, found...)
		}
		return j.mergeCounters(paths, o.Output)
	})
}

// mergeCounters writes the sum of counter files as a profile.
func (j *job) mergeCounters(paths []string, output string) error {
	if err := j.stage("profile"); err != nil {
		return err
	}
	var inputs []profile.Weighted
	for _, path := range paths {
		m, err := j.mapFile(path)
		if err != nil {
			return err
		}
		if elffile.Is(m.Data) {
			continue
		}
		file, err := counters.Parse(m.Data)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		functions, err := instrument.Counts(file, j.workers)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		inputs = append(inputs, profile.Weighted{Functions: functions, Weight: 1})
	}
	merged := profile.Merge(inputs)
	if len(merged) == 0 {
		return fmt.Errorf("%s: there are no counts to write; run the instrumented program first", output)
	}
	return j.writeData(output, profile.Encode(merged))
}
