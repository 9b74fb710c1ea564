package engine

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/postlink/postlink/engine/internal/counters"
	"github.com/postlink/postlink/engine/internal/training"
	"github.com/postlink/postlink/engine/internal/x86"
)

// TrainOptions say what to train, and on what.
type TrainOptions struct {
	Settings
	Binary, Output string
	// Command is the workload. Each "{}" in it stands for the instrumented copy.
	Command        []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Train runs a workload on an instrumented copy of a binary, and writes the profile.
func Train(ctx context.Context, o TrainOptions) error {
	return run(ctx, o.Settings, o.Binary, func(j *job) error {
		dir, err := os.MkdirTemp("", "postlink-train-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		instrumented := filepath.Join(dir, filepath.Base(o.Binary))
		if err := j.instrument(o.Binary, instrumented, x86.RuntimeConfig{Dir: dir, IgnoreEnvironment: true}); err != nil {
			return err
		}
		if err := j.stage("train"); err != nil {
			return err
		}
		command := training.Command{Args: o.Command, Binary: instrumented, Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr}
		if err := command.Run(ctx); err != nil {
			return err
		}
		paths, err := counters.List(dir)
		if err != nil {
			return err
		}
		if len(paths) == 0 {
			return fmt.Errorf("%s: the command never ran the instrumented copy; put {} where it names the program", o.Binary)
		}
		return j.mergeCounters(paths, o.Output)
	})
}
