// Package bazel runs the workload of the rules' training action. It lays out a runfiles tree of
// its own, because Bazel's would hold the plain binaries where the instrumented ones must be.
package bazel

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// shownOutput is how much of a failed workload's output is shown, from its end.
const shownOutput = 32 << 10

// A plan is written by rules/private/train.bzl. Its paths are relative to the runfiles tree, but
// for the values of Copies and Links, which are the action's inputs.
type plan struct {
	Workspace string            `json:"workspace"`
	Binary    string            `json:"binary"`
	Program   string            `json:"program"` // the binary or its trainer
	Argv0     string            `json:"argv0"`
	Args      []string          `json:"args"`
	Env       map[string]string `json:"env"`
	OKExit    []int             `json:"ok_exit"`
	Copies    map[string]string `json:"copies"`
	Links     map[string]string `json:"links"`
	Empty     []string          `json:"empty"`
	// Instrumented are the file names of the binary and its libraries.
	Instrumented []string `json:"instrumented"`
}

// Train runs the workload of a plan file and leaves the counter files in counters/BINARY.
func Train(ctx context.Context, planFile, counters string) error {
	text, err := os.ReadFile(planFile)
	if err != nil {
		return err
	}
	var p plan
	if err := json.Unmarshal(text, &p); err != nil {
		return fmt.Errorf("%s: %w", planFile, err)
	}
	if counters, err = filepath.Abs(counters); err != nil {
		return err
	}

	// The output folder is the one place that is sure to be writable and to allow running programs.
	scratch := filepath.Join(counters, ".scratch")
	defer func() { _ = os.RemoveAll(scratch) }()
	tree := filepath.Join(scratch, "runfiles")
	if err := p.layOut(tree); err != nil {
		return err
	}
	if err := p.run(ctx, scratch, tree); err != nil {
		return err
	}
	return p.collect(tree, scratch, counters)
}

func (p *plan) layOut(tree string) error {
	place := func(path string, create func(path string) error) error {
		path = filepath.Join(tree, path)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		return create(path)
	}
	failures := []error{os.MkdirAll(filepath.Join(tree, p.Workspace), 0o777)}
	for path, input := range p.Copies {
		failures = append(failures, place(path, func(path string) error { return copyProgram(input, path) }))
	}
	for _, path := range p.Empty {
		failures = append(failures, place(path, func(path string) error { return os.WriteFile(path, nil, 0o666) }))
	}
	for path, input := range p.Links {
		input, err := filepath.Abs(input)
		failures = append(failures, err, place(path, func(path string) error { return os.Symlink(input, path) }))
	}
	// Before Bazel 8, $(rootpath) reaches other repositories through this folder.
	if err := os.Symlink("..", filepath.Join(tree, p.Workspace, "external")); !errors.Is(err, os.ErrExist) {
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o777)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

func (p *plan) run(ctx context.Context, scratch, tree string) error {
	// Short, since a socket's path must be.
	temp, err := os.MkdirTemp("", "postlink-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(temp) }()
	// A file, not a pipe: a server that outlives its trainer would hold a pipe open.
	log, err := os.Create(filepath.Join(scratch, "output"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	binary := filepath.Join(tree, p.Binary)
	cmd := exec.CommandContext(ctx, filepath.Join(tree, p.Program))
	cmd.Args[0] = cmp.Or(p.Argv0, cmd.Path)
	for _, arg := range p.Args {
		cmd.Args = append(cmd.Args, strings.ReplaceAll(arg, "{}", binary))
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = filepath.Join(tree, p.Workspace), log, log
	cmd.Env = append(cmd.Environ(), "RUNFILES_DIR="+tree, "TEST_SRCDIR="+tree, "TEST_WORKSPACE="+p.Workspace,
		"HOME="+temp, "TMPDIR="+temp, "TEST_TMPDIR="+temp, "POSTLINK_BINARY="+binary)
	for name, value := range p.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Env = append(cmd.Env, "POSTLINK_COUNTERS="+scratch)

	if err := cmd.Run(); cmd.ProcessState == nil {
		return fmt.Errorf("cannot start %s: %w", p.Program, errors.Unwrap(err))
	}
	status := cmd.ProcessState.ExitCode()
	if wait, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
		status = 128 + int(wait.Signal())
	}
	if slices.Contains(p.OKExit, status) {
		return nil
	}
	return fmt.Errorf("%s ended with status %d; if that is expected, add it to train_ok_exit. It printed:\n%s", p.Program, status, tail(log))
}

func tail(file *os.File) []byte {
	size, _ := file.Seek(0, io.SeekEnd)
	text, _ := io.ReadAll(io.NewSectionReader(file, max(0, size-shownOutput), shownOutput))
	return text
}

// collect gives each instrumented binary a folder with its counter files. Those of processes that
// lost their environment lie beside the binary.
func (p *plan) collect(tree, written, counters string) error {
	folders := []string{written}
	for path := range p.Copies {
		folders = append(folders, filepath.Join(tree, filepath.Dir(path)))
	}
	slices.Sort(folders)
	folders = slices.Compact(folders)
	for _, binary := range p.Instrumented {
		if err := os.Mkdir(filepath.Join(counters, binary), 0o777); err != nil {
			return err
		}
		found := 0
		for _, folder := range folders {
			for _, name := range counterFiles(folder, binary) {
				found++
				if err := os.Rename(filepath.Join(folder, name), filepath.Join(counters, binary, fmt.Sprintf("%d-%s", found, name))); err != nil {
					return err
				}
			}
		}
		if found == 0 {
			return fmt.Errorf("%s never ran the instrumented %s; a trainer finds the binary as {} in train_args, in $POSTLINK_BINARY, or in its runfiles", p.Program, binary)
		}
	}
	return nil
}

// counterFiles lists a binary's counter files, which are named BINARY.ID.counters.
func counterFiles(folder, binary string) (names []string) {
	entries, _ := os.ReadDir(folder) // The workload may have removed it.
	for _, entry := range entries {
		if stem, ok := strings.CutSuffix(entry.Name(), ".counters"); ok && strings.TrimSuffix(stem, filepath.Ext(stem)) == binary {
			names = append(names, entry.Name())
		}
	}
	return names
}
