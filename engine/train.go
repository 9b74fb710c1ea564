package engine

import (
	"context"
	"errors"
	"io"
	"runtime"

	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/instrument/training"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
	"github.com/postlink/postlink/engine/internal/rewrite"
)

// TrainOptions say what to train, and on what.
type TrainOptions struct {
	Settings
	// Binary is trained as a copy, and Output is its profile.
	Binary, Output string
	// InPlace, instead of Binary, lists files that are instrumented where they are while the
	// command runs. Output is then a folder, which gets NAME.profile for each.
	InPlace []string
	// Command is the workload. If there is one binary, each "{}" in it stands for the
	// instrumented one. It finds the counters' folder in $POSTLINK_COUNTERS.
	Command []string
	// OKExits are the command's exit statuses that are a success, with 128+N for signal N. Empty means 0.
	OKExits []int
	// Stdin, Stdout and Stderr are the command's. Stderr also gets warnings.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Train runs a workload on instrumented binaries, and writes their profiles. A
// binary that never ran is an error, but does not keep the others' from being written.
func Train(ctx context.Context, o TrainOptions) error {
	if runtime.GOOS != "linux" {
		return errors.New("training runs the program, which needs Linux; use `postlink instrument` here, run its output there, and give the counters to `postlink profile`")
	}
	if len(o.Command) == 0 || (o.Binary == "") == (len(o.InPlace) == 0) {
		return errors.New("training takes a command, and either a binary or files to train in place")
	}
	return run(ctx, o.Settings, o.Binary+job.Brief(o.InPlace), func(j *operation) error {
		return training.Train(j.Job, training.Options{
			Binary: o.Binary, InPlace: o.InPlace, Output: o.Output,
			Command:    training.Command{Args: o.Command, OK: o.OKExits, Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr},
			Instrument: j.instrumentForTraining, WriteProfile: j.writeTrainedProfile,
		})
	})
}

// instrumentForTraining is a job of its own, so that the binary is no longer mapped when it is swapped or rebuilt.
func (j *operation) instrumentForTraining(binary, output, countersDir string) (counterFile string, err error) {
	// Some programs clear their environment, so the folder is built in.
	folder := rewrite.CounterFolder{Path: countersDir, IgnoreEnvironment: true}
	err = run(j.Context, j.settings, binary, func(inner *operation) (err error) {
		// No profile may replace what turns out to be an input, such as the binary's debug file.
		inner.Ledger = j.Ledger
		counterFile, err = inner.instrument(&InstrumentOptions{Binary: binary, Output: output}, folder)
		return err
	})
	return counterFile, err
}

// writeTrainedProfile is a job of its own, since the workload may have replaced the files in this one's ledger.
func (j *operation) writeTrainedProfile(binary, counterFile, output string) error {
	settings := Settings{Workers: j.settings.Workers, Progress: j.Progress, Protected: []string{binary}}
	_, err := WriteProfile(j.Context, ProfileOptions{Settings: settings, Inputs: []string{counterFile}, Output: output})
	return err
}

// ResetCounters zeroes the counter files in a folder, also those of programs that are running.
func ResetCounters(dir string) error {
	return run(context.Background(), Settings{}, dir, func(*operation) error { return counters.Reset(dir) })
}
