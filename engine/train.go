package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/instrument/counters"
	"github.com/postlink/postlink/engine/internal/instrument/training"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/internal/paths"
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

// trainee is a binary under training.
type trainee struct {
	path, profile string
	info          fs.FileInfo
	// instrumented is the copy, and counters the file that it counts in.
	instrumented, counters string
	// isUnmovable says that the copy is a plain one, since no function can be given counters.
	isUnmovable bool
}

// trainer is one training, with its temporary folder.
type trainer struct {
	*operation
	options  TrainOptions
	dir      string
	trainees []trainee
}

// Train runs a workload on instrumented binaries, and writes their profiles. A
// binary that never ran is an error, but does not keep the others' from being written.
func Train(ctx context.Context, o TrainOptions) error {
	if len(o.Command) == 0 || (o.Binary == "") == (len(o.InPlace) == 0) {
		return errors.New("training takes a command, and either a binary or files to train in place")
	}
	return run(ctx, o.Settings, o.Binary+job.Brief(o.InPlace), func(j *operation) (err error) {
		t := &trainer{operation: j, options: o}
		if err := t.listTrainees(); err != nil {
			return err
		}
		// The program may run in any folder, and $TMPDIR may be relative.
		temp, err := paths.Abs(os.TempDir())
		if err != nil {
			return err
		}
		if t.dir, err = os.MkdirTemp(temp, "postlink-train-"); err != nil {
			return fmt.Errorf("%w; set $TMPDIR to a folder that can be written", files.Error(temp, err))
		}
		defer os.RemoveAll(t.dir)
		train := t.trainCopy
		if o.Binary == "" {
			train = t.trainInPlace
		}
		if err := train(); err != nil {
			return err
		}
		for _, b := range t.trainees {
			err = errors.Join(err, t.writeProfile(b))
		}
		return err
	})
}

// ResetCounters zeroes the counter files in a folder, also those of programs that are running.
func ResetCounters(dir string) error {
	return run(context.Background(), Settings{}, dir, func(*operation) error { return counters.Reset(dir) })
}

func (t *trainer) listTrainees() (err error) {
	o := t.options
	if o.Binary != "" {
		t.trainees = []trainee{{path: o.Binary, profile: o.Output}}
	}
	for _, path := range o.InPlace {
		t.trainees = append(t.trainees, trainee{path: path, profile: paths.Join(o.Output, paths.Suffixed(filepath.Base(path), ".profile"))})
	}
	for i := range t.trainees {
		b := &t.trainees[i]
		if b.info, err = os.Stat(b.path); err != nil {
			return files.Error(b.path, err)
		}
	}
	return t.checkOutputs()
}

func (t *trainer) countersDir() string { return paths.Join(t.dir, "counters") }

// instrumentCopy is a job of its own, so that the binary is no longer mapped when it is swapped or rebuilt.
func (t *trainer) instrumentCopy(b *trainee) error {
	dir, err := os.MkdirTemp(t.dir, "")
	if err != nil {
		return err
	}
	// Programs clear their environment, so the folder is baked in.
	runtime := amd64.RuntimeConfig{Dir: t.countersDir(), IgnoreEnvironment: true}
	b.instrumented = paths.Join(dir, filepath.Base(b.path))
	err = run(t.Context, t.settings, b.path, func(j *operation) error { return j.instrument(b.path, b.instrumented, &runtime) })
	if b.isUnmovable = errors.Is(err, errNothingMoves); b.isUnmovable {
		t.warn(err.Error())
		content, err := os.ReadFile(b.path)
		return errors.Join(err, os.WriteFile(b.instrumented, content, 0o700))
	}
	b.counters = paths.Join(runtime.Dir, runtime.FileName)
	return err
}

func (t *trainer) trainCopy() error {
	b := &t.trainees[0]
	if err := t.instrumentCopy(b); err != nil {
		return err
	}
	err := t.runCommand(b.instrumented)
	if _, unused := os.Stat(b.counters); err != nil && unused != nil && !b.isUnmovable && t.Context.Err() == nil {
		return fmt.Errorf("%w\n%s: its instrumented copy in %s never started; if it needs its own place, as for $ORIGIN, use --in-place", err, b.path, filepath.Dir(t.dir))
	}
	return err
}

func (t *trainer) trainInPlace() (err error) {
	swaps := make([]*training.Swap, len(t.trainees))
	defer func() {
		for _, swap := range swaps {
			if swap != nil {
				err = errors.Join(err, swap.Release())
			}
		}
	}()
	// A pattern such as lib*.so* names one file several times.
	firstName := make([]int, len(t.trainees))
	for i, b := range t.trainees {
		if firstName[i] = slices.IndexFunc(t.trainees, func(other trainee) bool { return os.SameFile(other.info, b.info) }); firstName[i] == i {
			if swaps[i], err = training.Claim(b.path, t.warn); err != nil {
				return err
			}
		}
	}
	for i := range t.trainees {
		if swaps[i] == nil {
			first := &t.trainees[firstName[i]]
			t.trainees[i].counters, t.trainees[i].isUnmovable = first.counters, first.isUnmovable
		} else if err := t.instrumentCopy(&t.trainees[i]); err != nil {
			return err
		}
	}
	// Nothing is swapped until all could be instrumented.
	for i, swap := range swaps {
		if swap == nil {
			continue
		}
		content, err := os.ReadFile(t.trainees[i].instrumented)
		if err = errors.Join(err, t.Stage("swap")); err != nil {
			return err
		}
		if err := swap.Install(content); err != nil {
			return err
		}
	}
	if len(swaps) > 1 {
		return t.runCommand("")
	}
	path, err := paths.Abs(t.trainees[0].path)
	if err != nil {
		return err
	}
	return t.runCommand(path)
}

func (t *trainer) warn(text string) {
	if t.options.Stderr != nil {
		fmt.Fprintln(t.options.Stderr, "postlink: warning:", text)
	}
}

func (t *trainer) runCommand(binary string) error {
	if err := errors.Join(t.Stage("train"), os.Mkdir(t.countersDir(), 0o777)); err != nil {
		return err
	}
	debug.FreeOSMemory() // the workload may need it
	o := t.options
	return training.Command{
		Args: o.Command, Binary: binary, OK: o.OKExits, Env: []string{"POSTLINK_COUNTERS=" + t.countersDir()},
		Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr,
	}.Run(t.Context)
}

func (t *trainer) writeProfile(b trainee) error {
	if _, err := os.Stat(b.counters); err == nil || b.isUnmovable {
		// A command such as `make clean check` may have removed the folder.
		if err := os.MkdirAll(paths.Folder(b.profile), 0o777); err != nil {
			return files.Error(b.profile, err)
		}
		if b.isUnmovable {
			return files.Write(b.profile, profile.Encode(nil))
		}
		// A job of its own, since the files in this one's ledger may have come and gone meanwhile.
		settings := Settings{Workers: t.settings.Workers, Progress: t.Progress, Protected: []string{b.path}}
		_, err := WriteProfile(t.Context, ProfileOptions{Settings: settings, Inputs: []string{b.counters}, Output: b.profile})
		return err
	}
	if t.options.Binary == "" {
		return fmt.Errorf("%s: has no counts, as the command never ran or loaded it; check that it does not use or build another copy", b.path)
	}
	return fmt.Errorf("%s: has no counts, as the command never ran the instrumented copy; put {} where it names the program, or use --in-place", b.path)
}
