// Package training runs a user's workload, and swaps instrumented content into
// the files that it runs.
package training

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Placeholder stands for the instrumented copy in a command.
const Placeholder = "{}"

// stopGrace is how long an interrupted command has to clean up before it is killed.
const stopGrace = 10 * time.Second

// Exits is the exit statuses that count as success. Its zero value holds only 0.
type Exits []int

// ParseExits reads "any" or a list such as "0,143".
func ParseExits(text string) (Exits, error) {
	var exits Exits
	if text == "any" {
		for status := range 256 {
			exits = append(exits, status)
		}
		return exits, nil
	}
	for field := range strings.SplitSeq(text, ",") {
		status, err := strconv.ParseUint(strings.TrimSpace(field), 10, 8)
		if err != nil {
			return nil, fmt.Errorf("%q is no exit status; give numbers from 0 to 255, as in 0,143, or any", field)
		}
		exits = append(exits, int(status))
	}
	return exits, nil
}

func (e Exits) allow(status int) bool {
	return slices.Contains(e, status) || len(e) == 0 && status == 0
}

// Command is a training workload.
type Command struct {
	Args []string
	// Binary, unless it is empty, replaces each Placeholder in Args.
	Binary string
	// Env is added to this process's environment.
	Env            []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	OK             Exits
}

// Run runs the command to its end. Once ctx is done, the command gets SIGTERM
// and Run fails, whatever the exit status.
func (c Command) Run(ctx context.Context) error {
	args := slices.Clone(c.Args)
	if c.Binary != "" {
		for i := range args {
			args[i] = strings.ReplaceAll(args[i], Placeholder, c.Binary)
		}
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(os.Environ(), c.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, c.Stdout, c.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopGrace
	err := cmd.Run()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("%s: the training command was not found in $PATH; for a file in this folder, write ./%[1]s", args[0])
	case cmd.ProcessState == nil:
		return fmt.Errorf("the training command did not start: %w", err)
	}

	wait := cmd.ProcessState.Sys().(syscall.WaitStatus)
	status, ending := wait.ExitStatus(), fmt.Sprintf("exited with status %d", wait.ExitStatus())
	if wait.Signaled() {
		status, ending = 128+int(wait.Signal()), fmt.Sprintf("ended by signal %d (%[1]v)", wait.Signal())
	}
	if !c.OK.allow(status) {
		return fmt.Errorf("the training command %s; if that is expected, add --ok-exit=0,%d", ending, status)
	}
	return nil
}
