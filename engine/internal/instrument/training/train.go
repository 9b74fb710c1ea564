// Package training runs a user's workload on instrumented code, and leaves the user's files as it found them.
//
// The easy case is a command that can be given another path: it gets an instrumented copy in a
// temporary folder. But a test suite may run a program by a fixed path, and a library is found by its
// name. Such files are trained in place: a [Swap] gives them the instrumented content while the
// command runs, and a journal on disk brings the original back even if postlink is killed.
package training

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/instrument"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/internal/paths"
)

// Options say what to train, and on what.
type Options struct {
	// Binary is trained as a copy, and Output is its profile.
	Binary, Output string
	// InPlace, instead of Binary, lists files to train in place. Output is then a folder.
	InPlace []string
	// Command is the workload, without its Binary and Env. Its Stderr also gets warnings.
	Command Command

	// Instrument writes a copy of binary that counts in countersDir, and returns the base name of its counter file.
	Instrument func(binary, output, countersDir string) (counterFile string, err error)
	// WriteProfile turns the counter file of a binary into a profile.
	WriteProfile func(binary, counterFile, output string) error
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

// hasRun reports whether the instrumented copy has started, which creates its counter file.
func (b *trainee) hasRun() bool {
	_, err := os.Stat(b.counters)
	return err == nil
}

// trainer is one training, with its temporary folder.
type trainer struct {
	*job.Job
	options  Options
	dir      string
	trainees []trainee
}

// Train runs the command on instrumented binaries, and writes their profiles.
func Train(j *job.Job, o Options) error {
	t := &trainer{Job: j, options: o}
	if err := t.listTrainees(); err != nil {
		return err
	}
	if err := t.checkOutputs(); err != nil {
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
	return nil
}

func (t *trainer) countersDir() string { return paths.Join(t.dir, "counters") }

// instrumentCopy gives each copy a folder of its own, so that it keeps its name: programs act on the name that they were run by.
func (t *trainer) instrumentCopy(b *trainee) error {
	dir, err := os.MkdirTemp(t.dir, "")
	if err != nil {
		return err
	}
	b.instrumented = paths.Join(dir, filepath.Base(b.path))
	counterFile, err := t.options.Instrument(b.path, b.instrumented, t.countersDir())
	if errors.Is(err, instrument.ErrNothingMoves) {
		b.isUnmovable = true
		t.warn(err.Error())
		content, err := os.ReadFile(b.path)
		return errors.Join(err, os.WriteFile(b.instrumented, content, 0o700))
	}
	b.counters = paths.Join(t.countersDir(), counterFile)
	return err
}

func (t *trainer) trainCopy() error {
	b := &t.trainees[0]
	if err := t.instrumentCopy(b); err != nil {
		return err
	}
	err := t.runCommand(b.instrumented)
	if err != nil && !b.hasRun() && !b.isUnmovable && t.Context.Err() == nil {
		return fmt.Errorf("%w\n%s: its instrumented copy in %s never started; if it needs its own place, as for $ORIGIN, use --in-place", err, b.path, filepath.Dir(t.dir))
	}
	return err
}

// trainInPlace swaps the instrumented copies in, runs the command, and puts the originals back.
func (t *trainer) trainInPlace() (err error) {
	swaps := make([]*Swap, len(t.trainees))
	defer func() {
		for _, swap := range swaps {
			if swap != nil {
				err = errors.Join(err, swap.Release())
			}
		}
	}()
	// A pattern such as lib*.so* names one file several times. Only its first name gets a swap.
	firstName := make([]int, len(t.trainees))
	for i, b := range t.trainees {
		firstName[i] = slices.IndexFunc(t.trainees, func(other trainee) bool { return os.SameFile(other.info, b.info) })
		if firstName[i] == i {
			if swaps[i], err = Claim(b.path, t.warn); err != nil {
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
	if t.options.Command.Stderr != nil {
		fmt.Fprintln(t.options.Command.Stderr, "postlink: warning:", text)
	}
}

// runCommand runs the workload, with binary in place of each "{}" unless it is empty.
func (t *trainer) runCommand(binary string) error {
	if err := errors.Join(t.Stage("train"), os.Mkdir(t.countersDir(), 0o777)); err != nil {
		return err
	}
	debug.FreeOSMemory() // the workload may need it
	command := t.options.Command
	command.Binary, command.Env = binary, []string{"POSTLINK_COUNTERS=" + t.countersDir()}
	return command.Run(t.Context)
}

func (t *trainer) writeProfile(b trainee) error {
	if b.hasRun() || b.isUnmovable {
		// A command such as `make clean check` may have removed the folder.
		if err := os.MkdirAll(paths.Folder(b.profile), 0o777); err != nil {
			return files.Error(b.profile, err)
		}
		if b.isUnmovable {
			return files.Write(b.profile, profile.Encode(nil))
		}
		return t.options.WriteProfile(b.path, b.counters, b.profile)
	}
	if t.options.Binary == "" {
		return fmt.Errorf("%s: has no counts, as the command never ran or loaded it; check that it does not use or build another copy", b.path)
	}
	return fmt.Errorf("%s: has no counts, as the command never ran the instrumented copy; put {} where it names the program, or use --in-place", b.path)
}
