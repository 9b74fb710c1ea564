package main

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// cost is what one run of a command took, with the processes it waited for.
type cost struct {
	Wall, CPU float64 // seconds
	MiB       float64 // peak resident memory of the largest process
}

// execute runs a command and returns its standard output.
//
// Linux starts a child's peak memory at its parent's, so this program must stay
// small: it streams large files or leaves them to other tools.
func execute(ctx context.Context, command ...string) (string, cost, error) {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	start := time.Now()
	if err := cmd.Run(); err != nil {
		return "", cost{}, fmt.Errorf("%.300s: %w\n%s%s", strings.Join(command, " "), err, &stdout, &stderr)
	}
	state := cmd.ProcessState
	return stdout.String(), cost{
		Wall: time.Since(start).Seconds(),
		CPU:  (state.UserTime() + state.SystemTime()).Seconds(),
		MiB:  float64(state.SysUsage().(*syscall.Rusage).Maxrss) / 1024,
	}, nil
}
