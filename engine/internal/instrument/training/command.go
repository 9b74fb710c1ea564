package training

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/postlink/postlink/internal/paths"
)

// stopGrace is how long an interrupted command has to clean up before it is killed.
const stopGrace = 10 * time.Second

// Command is a training workload.
type Command struct {
	Args []string
	// Binary, unless it is empty, replaces each "{}" in Args.
	Binary string
	// Env is added to this process's environment.
	Env            []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// OK lists the exit statuses that are a success, with 128+N for signal N. Empty means 0.
	OK []int
}

// Run runs the command to its end. Once ctx is done, the command gets SIGTERM
// and Run fails, whatever the exit status.
func (c Command) Run(ctx context.Context) error {
	args := c.Args
	if c.Binary != "" {
		args = paths.Fill(args, c.Binary)
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(os.Environ(), c.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, c.Stdout, c.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopGrace
	err := cmd.Run()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("%s: the training command was not found in $PATH; for a file in this folder, write ./%[1]s", args[0])
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%s: is no program for this machine; if it is for another processor, start it through an emulator, as in `qemu-aarch64 {}`", c.Args[0])
	case cmd.ProcessState == nil:
		return fmt.Errorf("the training command did not start: %w", err)
	}

	wait := cmd.ProcessState.Sys().(syscall.WaitStatus)
	status, ending := wait.ExitStatus(), fmt.Sprintf("exited with status %d", wait.ExitStatus())
	if wait.Signaled() {
		status, ending = 128+int(wait.Signal()), fmt.Sprintf("ended by signal %d (%[1]v)", wait.Signal())
	}
	if !slices.Contains(c.OK, status) && (len(c.OK) > 0 || status != 0) {
		return fmt.Errorf("the training command %s; if that is expected, add --ok-exit=0,%d", ending, status)
	}
	return nil
}
