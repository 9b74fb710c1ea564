package wrapper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// guardName is the name under which the wrapper starts itself as the tool's parent. A compiler
// driver passes no signal on to its linker, and a killed wrapper can't. The guard does both.
const guardName = "postlink-cc (guard)"

// gracePeriod is how long the tool's processes have to clean up after a signal.
const gracePeriod = 3 * time.Second

// guard runs a tool. If that succeeds, it moves the output to aside, and otherwise it removes it:
// either way, a build tool never finds an unfinished program that looks up to date.
func guard(ctx context.Context, output, aside string, argv []string) error {
	// The linker stays our descendant when its driver dies.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	if os.Getenv(nestedVariable) == trialRun {
		var limit syscall.Rlimit
		if syscall.Getrlimit(syscall.RLIMIT_CORE, &limit) == nil {
			_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{Max: limit.Max})
		}
	}
	before, _ := os.Stat(output)
	wrapper := os.Getppid()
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
	found := descendants()
	for _, pid := range found {
		_ = syscall.Kill(pid, s)
	}
	start := time.Now()
	// The second period bounds the wait for a process that we may not signal.
	for left := found; len(left) > 0 && time.Since(start) < 2*gracePeriod; left = descendants() {
		if time.Since(start) > gracePeriod {
			for _, pid := range left {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
		time.Sleep(10 * time.Millisecond)
	}
	return len(found) > 0
}

// descendants lists the live processes below this one. Servers that a launcher such as sccache
// starts have a session of their own, and are left out.
func descendants() (found []int) {
	// In a sandbox, /proc may show the numbers of another namespace.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	ownSession, _ := unix.Getsid(0)
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		var (
			state                  string
			parent, group, session int
		)
		_, err = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent, &group, &session)
		if err == nil && state != "Z" && session == ownSession {
			children[parent] = append(children[parent], pid)
		}
	}
	found = children[os.Getpid()]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}
