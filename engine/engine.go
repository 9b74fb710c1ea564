// Package engine is postlink as a library: it indexes, instruments, trains,
// optimizes and verifies linked x86-64 ELF files.
//
// Every output appears whole or not at all, and errors name the file at fault. No output
// replaces an input, except that Optimize can rewrite a binary in place.
package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/parallel"
)

// Settings are what all operations take. The zero value is the best choice.
type Settings struct {
	// Workers is the number of threads; 0 means one for each core. The output does not depend on it.
	Workers int
	// Index is the path of the binary's index, if it has been made already.
	Index string
	// SkipFuncs are regular expressions. A function stays as it is if one matches the whole of its name.
	SkipFuncs []string
	// Protected are files that the caller has read for this operation, such as a list of SkipFuncs. No output may replace one.
	Protected []string
	// Progress, if set, is told of each stage as it starts.
	Progress func(stage string)
}

// job is one operation, with the files that it has mapped.
type job struct {
	Settings
	ctx      context.Context
	workers  parallel.Workers
	ledger   *files.Ledger
	mappings []*files.Mapping
	warnings []string
}

// errInterrupted is added once, by the innermost of the jobs that were running.
var errInterrupted = errors.New("interrupted, and nothing was written")

// run does the work of an operation on subject. It unmaps the inputs afterwards, and turns a panic into an error that holds its stack.
func run(ctx context.Context, settings Settings, subject string, work func(*job) error) (err error) {
	j := &job{Settings: settings, ctx: ctx, workers: parallel.Workers(settings.Workers), ledger: files.NewLedger()}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s: internal error; please report it, with all of the text below\n%w", subject, parallel.Recovered(cause))
		}
		// A file that changed under us explains any failure.
		if changed := j.unchanged(); err != nil && changed != nil {
			err = changed
		}
		if err != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, errInterrupted) {
			err = fmt.Errorf("%s: %w: %w", subject, errInterrupted, err)
		}
		for _, m := range j.mappings {
			m.Close()
		}
	}()
	if err := j.ledger.Read(append([]string{j.Index}, j.Protected...)...); err != nil {
		return err
	}
	return work(j)
}

// stage announces the next step, unless the job was cancelled.
func (j *job) stage(name string) error {
	if j.Progress != nil {
		j.Progress(name)
	}
	return j.ctx.Err()
}

// warn keeps something that calls for action, for the operation to return.
func (j *job) warn(format string, args ...any) {
	j.warnings = append(j.warnings, fmt.Sprintf(format, args...))
}

// mapFile maps an input for the rest of the job.
func (j *job) mapFile(path string) (*files.Mapping, error) {
	m, err := files.Map(path)
	if err != nil {
		return nil, err
	}
	j.mappings = append(j.mappings, m)
	return m, j.ledger.ReadFile(m.Info)
}

// unchanged fails if any input was written to during the job.
func (j *job) unchanged() error {
	for _, m := range j.mappings {
		if err := m.Unchanged(); err != nil {
			return err
		}
	}
	return nil
}

// writeData stores a data file that was made from the job's inputs. The output must be in the ledger.
func (j *job) writeData(output string, parts ...[]byte) error {
	if err := errors.Join(j.stage("write"), j.unchanged()); err != nil {
		return err
	}
	return files.Write(output, parts...)
}

// readsFrom enters the file behind a stream, such as a redirected standard input, in the ledger.
func (j *job) readsFrom(stream io.Reader) error {
	if file, ok := stream.(*os.File); ok {
		if info, err := file.Stat(); err == nil {
			return j.ledger.ReadFile(info)
		}
	}
	return nil
}

// maxNamed is the number of files that a message names, and of like warnings that are shown.
const maxNamed = 5

// brief lists names for a message, which stays short however many they are.
func brief(names []string) string {
	if len(names) <= maxNamed {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
}
