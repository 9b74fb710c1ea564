package bazel

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/postlink/postlink/internal/process"
)

// stopGrace is how long processes have to clean up before they are killed.
const stopGrace = 3 * time.Second

// runFamily runs a command until it or ctx ends, and then stops every process that it started.
// It returns the exit status, with 128+N for signal N. This process must have no other children.
//
// They stay in our process group, which is what Bazel kills at an interrupt.
func runFamily(ctx context.Context, cmd *exec.Cmd) (int, error) {
	process.AdoptOrphans()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	defer func() { _ = cmd.Process.Release() }()
	ended, allEnded := make(chan syscall.WaitStatus, 1), make(chan struct{})
	go reap(cmd.Process.Pid, ended, allEnded)
	select {
	case wait := <-ended:
		stopChildren(allEnded)
		if wait.Signaled() {
			return 128 + int(wait.Signal()), nil
		}
		return wait.ExitStatus(), nil
	case <-ctx.Done():
		stopChildren(allEnded)
		_ = cmd.Process.Kill() // in case the children can't be listed
		return 0, ctx.Err()
	}
}

// reap waits for orphans too: a script may be waiting for the ID of a server that it stopped to go away.
func reap(first int, ended chan<- syscall.WaitStatus, allEnded chan<- struct{}) {
	defer close(allEnded)
	for {
		var wait syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &wait, 0, nil)
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return
		}
		if pid == first {
			ended <- wait
			first = 0
		}
	}
}

// stopChildren works down the generations: the children of a process that ends become ours.
func stopChildren(allEnded <-chan struct{}) {
	asked := map[int]bool{}
	// The second period bounds the wait for a process that we may not signal.
	for start := time.Now(); time.Since(start) < 2*stopGrace; {
		for _, pid := range children() {
			if time.Since(start) > stopGrace {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			} else if !asked[pid] {
				asked[pid] = true
				_ = syscall.Kill(pid, syscall.SIGTERM)
			}
		}
		select {
		case <-allEnded:
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func children() (pids []int) {
	for _, p := range process.List() {
		if p.Parent == os.Getpid() {
			pids = append(pids, p.ID)
		}
	}
	return pids
}
