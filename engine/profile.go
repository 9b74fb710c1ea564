package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/fdata"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/profile/ingest"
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
	im, inputs, err := j.openInputs(o.Inputs)
	if err != nil {
		return err
	}
	var sum profile.Sum
	for _, in := range inputs {
		if err := im.addTo(&sum, in.path, cmp.Or(o.Weights[in.operand], 1)); err != nil {
			return err
		}
	}
	im.warnOfMisfits()
	merged := sum.Functions()
	if len(merged) == 0 {
		return fmt.Errorf("%s: there are no counts to write; run the instrumented program first", o.Output)
	}
	var data []byte
	if !o.Fdata {
		data = profile.Encode(merged)
	} else if data, err = im.asFdata(merged); err != nil {
		return fmt.Errorf("%s: %w", o.Output, err)
	}
	return j.Write(o.Output, data)
}

// asFdata returns the counts at the offsets of the binary, if there is one.
func (im *importing) asFdata(functions []profile.Function) ([]byte, error) {
	if im.binary == nil {
		return fdata.Write(functions)
	}
	if im.moves != nil {
		im.Warn("%s is optimized: the fdata is for the binary that it was made from", im.binary.Path)
	}
	matched, err := im.match(functions)
	if err != nil {
		return nil, err
	}
	x, builder, trace := im.binary.Index, &im.binary.Builders(1)[0], recording.NewTrace()
	for i := range matched.Functions {
		if f := &matched.Functions[i]; f.Graph != nil {
			graph, _ := builder.Borrow(f.ID)
			ingest.Replay(builder, graph, &f.Counts, trace)
		}
	}
	if len(matched.Functions) == 0 {
		return nil, fmt.Errorf("no count fits %s; name the binary that they were recorded on", im.binary.Path)
	}
	if percent := matchedPercent(matched); percent < mostlyStale {
		im.Warn("only %d%% of the counts fit %s, and the fdata lacks the rest; train it again", int(percent), im.binary.Path)
	}
	named := ingest.Name(x, trace)
	for i := range named {
		named[i].Entries = 0
	}
	for _, f := range matched.Functions {
		named = append(named, profile.Function{Name: x.Text(x.NameOf(f.ID)), Rank: x.NameOf(f.ID).Rank, Entries: f.Counts.Entries})
	}
	return fdata.Write(profile.Merge([]profile.Weighted{{Functions: append(named, ingest.Accesses(x, functions)...), Weight: 1}}))
}
