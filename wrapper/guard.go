package wrapper

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postlink/postlink/internal/process"
)

// guardName is the name under which the wrapper starts itself as the tool's parent. A compiler
// driver passes no signal on to its linker, and a killed wrapper can't. The guard does both.
const guardName = "postlink-cc (guard)"

// gracePeriod is how long the tool's processes have to clean up after a signal.
const gracePeriod = 3 * time.Second

const pollInterval = 10 * time.Millisecond

// guard runs a tool. If that succeeds, it moves the output to aside, and otherwise it removes it:
// either way, a build tool never finds an unfinished program that looks up to date.
func guard(ctx context.Context, wrapper int, output, aside string, argv []string) error {
	// The linker stays our descendant when its driver dies.
	process.AdoptOrphans()
	go stopWithout(wrapper)
	if os.Getenv(nestedVariable) == trialRun {
		var limit syscall.Rlimit
		if syscall.Getrlimit(syscall.RLIMIT_CORE, &limit) == nil {
			_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{Max: limit.Max})
		}
	}
	before, _ := os.Stat(output)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	// The tool stays in the build's process group. The guard leaves it, to outlive a kill of that.
	_ = syscall.Setpgid(0, 0)

	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	var err error
	select {
	case err = <-done:
		if _, signaled := signalOf(err); signaled {
			stopDescendants(syscall.SIGTERM)
		}
	case <-ctx.Done():
		if !stopDescendants(interruptionOf(ctx)) {
			_ = cmd.Process.Signal(interruptionOf(ctx))
		}
		err = <-done
	}

	if err = errors.Join(err, ctx.Err()); wasWritten(output, before) {
		written := fileBehind(output)
		if err == nil {
			err = move(written, aside)
		}
		_ = os.Remove(written)
	}
	if os.Getppid() != wrapper && aside != "" {
		removeWorkFolder(aside)
	}
	return err
}

// stopWithout signals this process once its parent is gone. Only Linux would do that for us.
func stopWithout(parent int) {
	for os.Getppid() == parent {
		time.Sleep(pollInterval)
	}
	_ = syscall.Kill(os.Getpid(), syscall.SIGTERM)
}

// removeWorkFolder cleans up after a wrapper that was killed.
func removeWorkFolder(aside string) {
	_ = os.Remove(aside)
	_ = os.Remove(filepath.Dir(aside))
	_ = os.Remove(filepath.Dir(filepath.Dir(aside)))
}

// wasWritten reports whether path is a file now, and not the one that it was before (nil for none).
func wasWritten(path string, before os.FileInfo) bool {
	now, err := os.Stat(path)
	return err == nil && now.Mode().IsRegular() &&
		(before == nil || !os.SameFile(before, now) || before.Size() != now.Size() || !before.ModTime().Equal(now.ModTime()))
}

// stopDescendants signals them, kills those that linger, and returns once all are gone. It reports whether it found any.
func stopDescendants(s syscall.Signal) bool {
	found := descendants(parentsInSession(), os.Getpid(), nil)
	for _, pid := range found {
		_ = syscall.Kill(pid, s)
	}
	start := time.Now()
	// The second period bounds the wait for a process that we may not signal.
	for left := found; len(left) > 0 && time.Since(start) < 2*gracePeriod; left = descendants(parentsInSession(), os.Getpid(), left) {
		if time.Since(start) > gracePeriod {
			for _, pid := range left {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
		time.Sleep(pollInterval)
	}
	return len(found) > 0
}

// parentsInSession maps the processes of our session to their parents.
// That leaves out the servers that a launcher such as sccache starts.
func parentsInSession() map[int]int {
	session, _ := unix.Getsid(0)
	parents := map[int]int{}
	for _, p := range process.List() {
		if p.Session == session {
			parents[p.ID] = p.Parent
		}
	}
	return parents
}

// descendants lists the processes below root. Those that were known to be there
// still count when their parent has died, since macOS gives them to its first process.
func descendants(parents map[int]int, root int, known []int) (found []int) {
	children := map[int][]int{}
	for pid, parent := range parents {
		if slices.Contains(known, pid) {
			parent = root
		}
		children[parent] = append(children[parent], pid)
	}
	found = children[root]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}
