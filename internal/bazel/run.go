// Package bazel runs programs for the rules: the workloads of training, and the tests of an optimized binary.
// It lays out runfiles trees of its own, because Bazel's hold the plain binaries where the rewritten ones must be.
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
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// shownOutput is how much of a failed program's output is shown, from its end.
const shownOutput = 32 << 10

// A run is one start of a program, as rules/private/runs.bzl describes it. Its paths are relative to the tree.
type run struct {
	// Name is what messages call it.
	Name    string            `json:"name"`
	Tree    tree              `json:"tree"`
	Binary  string            `json:"binary"`
	Program string            `json:"program"` // the binary, its trainer or a test
	Argv0   string            `json:"argv0"`
	Args    []string          `json:"args"`
	Env     map[string]string `json:"env"`
	OKExit  []int             `json:"ok_exit"`
	// Timeout is in seconds, or 0 for none.
	Timeout int  `json:"timeout"`
	IsTest  bool `json:"is_test"`
	IsFlaky bool `json:"is_flaky"`
}

func readPlan(path string, plan any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, plan); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// try calls attempt with a new tree in the empty folder scratch, and again if a flaky test fails.
// The files of the attempt that succeeded stay there.
func (r *run) try(ctx context.Context, scratch string, attempt func(root string) error) error {
	const flakyAttempts = 3 // as in Bazel
	for attempts := 1; ; attempts++ {
		// Some launchers know their runfiles by this ending.
		root := filepath.Join(scratch, "postlink.runfiles")
		err := r.Tree.layOut(root)
		if err == nil {
			err = attempt(root)
		}
		if err == nil || !r.IsFlaky || attempts == flakyAttempts || ctx.Err() != nil {
			return err
		}
		if err := os.RemoveAll(scratch); err != nil {
			return err
		}
	}
}

// exitError is the failure of a program that ended by itself.
type exitError struct {
	name   string
	status int
	// advice follows the status.
	advice string
	output []byte
}

func (e *exitError) Error() string {
	return fmt.Sprintf("%s ended with status %d%s. It printed:\n%s", e.name, e.status, e.advice, e.output)
}

// execute runs the program in the tree at root, with more variables. No process outlives it.
func (r *run) execute(ctx context.Context, root string, env ...string) error {
	if runtime.GOOS != "linux" {
		return fmt.Errorf("%s runs only on Linux; use a stored profile, or name a Linux execution platform in exec_compatible_with", r.Name)
	}
	// Short, since a socket's path must be.
	temp, err := os.MkdirTemp("", "postlink-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(temp) }()
	reports := filepath.Dir(root)
	log, err := os.Create(filepath.Join(reports, "output"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	binary := filepath.Join(root, r.Binary)
	cmd := exec.Command(filepath.Join(root, r.Program))
	cmd.Args[0] = cmp.Or(r.Argv0, cmd.Path)
	for _, arg := range r.Args {
		if !r.IsTest {
			arg = strings.ReplaceAll(arg, "{}", binary)
		}
		cmd.Args = append(cmd.Args, arg)
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = filepath.Join(root, r.Tree.Workspace), log, log
	// A manifest would lead to the plain binaries.
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "RUNFILES_MANIFEST_") })
	cmd.Env = append(cmd.Env, "RUNFILES_DIR="+root, "JAVA_RUNFILES="+root, "PYTHON_RUNFILES="+root, "TEST_SRCDIR="+root,
		"TEST_WORKSPACE="+r.Tree.Workspace, "HOME="+temp, "TMPDIR="+temp, "TEST_TMPDIR="+temp, "POSTLINK_BINARY="+binary)
	if r.IsTest {
		variables, err := r.testEnvironment(reports, temp)
		if err != nil {
			return err
		}
		cmd.Env = append(cmd.Env, variables...)
	}
	for name, value := range r.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Env = append(cmd.Env, env...)

	limited := ctx
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, time.Duration(r.Timeout)*time.Second)
		defer cancel()
	}
	status, err := runFamily(limited, cmd)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%s did not end within %d s, and was stopped; if it needs longer, raise train_timeout. It printed:\n%s", r.Name, r.Timeout, tail(log))
	case errors.Is(err, context.Canceled):
		return fmt.Errorf("%s was interrupted. It printed:\n%s", r.Name, tail(log))
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%s is no program for this machine; use a stored profile, a trainer that starts an emulator, or an execution platform that can run it", r.Name)
	case err != nil:
		return fmt.Errorf("cannot start %s: %w", r.Name, cmp.Or(errors.Unwrap(err), err))
	case !slices.Contains(r.OKExit, status):
		return &exitError{name: r.Name, status: status, output: tail(log)}
	}
	if _, err := os.Stat(filepath.Join(reports, prematureExit)); err == nil && status == 0 {
		return fmt.Errorf("%s ended before its last test case. It printed:\n%s", r.Name, tail(log))
	}
	return nil
}

// prematureExit is the file that a test framework keeps for as long as it has work left.
const prematureExit = "premature_exit"

// testEnvironment makes the places that Bazel's Test Encyclopedia promises a test, and returns their variables.
func (r *run) testEnvironment(reports, temp string) ([]string, error) {
	env := []string{"BAZEL_TEST=1", "TZ=UTC", "GTEST_TMP_DIR=" + temp}
	if os.Getenv("USER") == "" {
		env = append(env, "USER=unknown")
	}
	for variable, name := range map[string]string{
		"XML_OUTPUT_FILE":                  "test.xml",
		"TEST_PREMATURE_EXIT_FILE":         prematureExit,
		"TEST_SHARD_STATUS_FILE":           "shard_status",
		"GTEST_SHARD_STATUS_FILE":          "shard_status",
		"TEST_WARNINGS_OUTPUT_FILE":        "warnings",
		"TEST_INFRASTRUCTURE_FAILURE_FILE": "infrastructure_failure",
		"TEST_LOGSPLITTER_OUTPUT_FILE":     "log_splits",
		"TEST_UNUSED_RUNFILES_LOG_FILE":    "unused_runfiles",
	} {
		env = append(env, variable+"="+filepath.Join(reports, name))
	}
	for _, variable := range []string{"TEST_UNDECLARED_OUTPUTS_DIR", "TEST_UNDECLARED_OUTPUTS_ANNOTATIONS_DIR"} {
		folder := filepath.Join(reports, strings.ToLower(variable))
		if err := os.Mkdir(folder, 0o777); err != nil {
			return nil, err
		}
		env = append(env, variable+"="+folder)
	}
	return env, nil
}

func tail(file *os.File) []byte {
	size, _ := file.Seek(0, io.SeekEnd)
	text, _ := io.ReadAll(io.NewSectionReader(file, max(0, size-shownOutput), shownOutput))
	return text
}
