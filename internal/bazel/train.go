package bazel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine"
)

// The output of a training run is a folder. It has NAME.profile in ownFolder for each binary that is being
// trained and that ran, and in testsFolder one for each of the test's own programs and libraries.
// Those stay apart, since the engine trusts a library's names more than a program's.
const ownFolder, testsFolder = "own", "tests"

// testedPrefix starts the names under which rules/private/test_code.bzl instruments a test's own binaries.
const testedPrefix = "postlink-tested."

// trainingPlan is written by rules/private/train.bzl.
type trainingPlan struct {
	Run run `json:"run"`
	// Instrumented are the file names of the binary and its libraries.
	Instrumented []string `json:"instrumented"`
}

// InstrumentTested instruments a program or library of a test. One with nothing to count, as a library of data, is copied.
func InstrumentTested(ctx context.Context, settings engine.Settings, binary, out string) error {
	err := engine.Instrument(ctx, engine.InstrumentOptions{Settings: settings, Binary: binary, Output: out})
	if errors.Is(err, engine.ErrNothingMoves) {
		return copyProgram(binary, out)
	}
	return err
}

// Train carries out the run of a plan file, and leaves its profiles in the folder out.
func Train(ctx context.Context, planFile, out string) error {
	var p trainingPlan
	if err := readPlan(planFile, &p); err != nil {
		return err
	}
	// The output folder is the one place that is sure to be writable and to allow running programs.
	scratch, err := filepath.Abs(filepath.Join(out, ".scratch"))
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	var counters map[string][]string
	err = p.Run.try(ctx, scratch, func(root string) error {
		err := p.Run.execute(ctx, root, "POSTLINK_COUNTERS="+scratch)
		counters = p.counterFiles(scratch, root)
		return err
	})
	if failure, ok := errors.AsType[*exitError](err); ok {
		failure.advice = "; if that is expected, add it to train_ok_exit"
	}
	if err != nil {
		return err
	}
	if len(counters) == 0 && !p.Run.IsTest {
		return fmt.Errorf("%s never ran the instrumented %s; a trainer finds the binary as {} in train_args, in $POSTLINK_BINARY, or in its runfiles", p.Run.Name, p.Instrumented[0])
	}
	// A profile lists only what ran, so it is far smaller than counters to keep in a cache.
	for name, files := range counters {
		profile := filepath.Join(out, name+".profile")
		if err := os.MkdirAll(filepath.Dir(profile), 0o777); err != nil {
			return err
		}
		_, err := engine.WriteProfile(ctx, engine.ProfileOptions{Settings: engine.Settings{Workers: 1}, Inputs: files, Output: profile})
		if err != nil && !errors.Is(err, engine.ErrNoCounts) {
			return err
		}
	}
	return nil
}

// counterFiles groups the counter files, which are named BINARY.ID.counters, by the profile that they make.
// Those of processes that lost their environment lie beside the binary.
func (p *trainingPlan) counterFiles(written, root string) map[string][]string {
	folders := []string{written}
	for path := range p.Run.Tree.Copies {
		folders = append(folders, filepath.Join(root, filepath.Dir(path)))
	}
	slices.Sort(folders)
	groups := map[string][]string{}
	for _, folder := range slices.Compact(folders) {
		entries, _ := os.ReadDir(folder) // The workload may have removed it.
		for _, entry := range entries {
			stem, isCounters := strings.CutSuffix(entry.Name(), ".counters")
			group := ""
			if binary := strings.TrimSuffix(stem, filepath.Ext(stem)); slices.Contains(p.Instrumented, binary) {
				group = filepath.Join(ownFolder, binary)
			} else if strings.HasPrefix(stem, testedPrefix) {
				group = filepath.Join(testsFolder, stem)
			}
			if isCounters && group != "" {
				groups[group] = append(groups[group], filepath.Join(folder, entry.Name()))
			}
		}
	}
	return groups
}

// SumRuns writes a binary's profile from the folders of training runs. The file list names one of those on each line.
func SumRuns(ctx context.Context, settings engine.Settings, binary, list, out string) error {
	text, err := os.ReadFile(list)
	if err != nil {
		return err
	}
	name := filepath.Base(binary)
	options := engine.ProfileOptions{Settings: settings, Inputs: []string{binary}, Output: out}
	for line := range strings.Lines(string(text)) {
		folder := strings.TrimSuffix(line, "\n")
		own := filepath.Join(folder, ownFolder, name+".profile")
		if _, err := os.Stat(own); !errors.Is(err, os.ErrNotExist) {
			options.Inputs = append(options.Inputs, own)
		}
		entries, err := os.ReadDir(filepath.Join(folder, testsFolder))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			options.Shared = append(options.Shared, filepath.Join(folder, testsFolder, entry.Name()))
		}
	}
	if len(options.Inputs) > 1 || len(options.Shared) > 0 {
		if _, err := engine.WriteProfile(ctx, options); !errors.Is(err, engine.ErrNoCounts) {
			return err
		}
	}
	return fmt.Errorf("training never ran the instrumented %s, nor any of its code in a test; add a trainer or a test that uses it", name)
}
