// Package job holds what the stages of one operation share, so that none of them has to clean up.
//
// Stages map files and pass slices of them on, so a file must stay mapped until the whole operation
// ends. It may be written to meanwhile, by a linker that is still running. And a stage may come upon
// an input that another stage is about to overwrite. A [Job] keeps track of all these files. It also
// tells the user which stage runs, collects warnings, and turns a panic into an error.
package job

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/parallel"
)

// Options say how a job runs.
type Options struct {
	Workers parallel.Workers
	// Progress, if set, is told of each stage as it starts.
	Progress func(stage string)
	// Protected are files that no output may replace, beside those that the job reads.
	Protected []string
}

// Job is one running operation. Only its Ledger may be used by several goroutines at once.
type Job struct {
	Options
	Context context.Context
	// Ledger lists the inputs and outputs. Each output is entered in it before it is written.
	Ledger *files.Ledger
	// Warnings are for the operation to return.
	Warnings []string

	mappings []*files.Mapping
}

// errInterrupted marks an error that already says so, as one job may run inside another.
var errInterrupted = errors.New("interrupted, and nothing was written")

// Run calls work with a new job, and unmaps the job's inputs afterwards. Subject is the file
// to name in an error that has no file of its own: a panic, or an interruption.
func Run(ctx context.Context, options Options, subject string, work func(*Job) error) (err error) {
	j := &Job{Options: options, Context: ctx, Ledger: files.NewLedger()}
	// Reading a mapped file that has shrunk is a fault, which would otherwise end the process.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s: internal error; please report it, with all of the text below\n%w", subject, parallel.Recovered(cause))
		}
		if err != nil {
			err = j.explain(subject, err)
		}
		for _, m := range j.mappings {
			m.Close()
		}
	}()
	if err := j.Ledger.Read(options.Protected...); err != nil {
		return err
	}
	return work(j)
}

// explain returns the likeliest cause of a failure.
func (j *Job) explain(subject string, err error) error {
	// An input that changed while it was read can make any stage fail, in any way.
	if changed := j.CheckInputs(); changed != nil {
		return changed
	}
	if cancelled := j.Context.Err(); cancelled != nil && errors.Is(err, cancelled) && !errors.Is(err, errInterrupted) {
		return fmt.Errorf("%s: %w: %w", subject, errInterrupted, err)
	}
	return err
}

// Stage announces the next stage. It fails if the job was cancelled.
func (j *Job) Stage(name string) error {
	if j.Progress != nil {
		j.Progress(name)
	}
	// Each stage reads other parts of the inputs.
	j.ReleaseInputs()
	return j.Context.Err()
}

// ReleaseInputs takes the mapped files' pages out of the process's memory. What is read afterwards comes back from the page cache.
func (j *Job) ReleaseInputs() {
	for _, m := range j.mappings {
		m.Release(0, uint64(len(m.Data)))
	}
}

// Warn adds a warning, which should say what the user can do about it.
func (j *Job) Warn(format string, args ...any) {
	j.Warnings = append(j.Warnings, fmt.Sprintf(format, args...))
}

// MaxNamed is how many files one message names, and how many warnings of one kind are shown.
const MaxNamed = 5

// Brief lists names for a message, which stays short however many they are.
func Brief(names []string) string {
	if len(names) <= MaxNamed {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:MaxNamed], ", "), len(names)-MaxNamed)
}
