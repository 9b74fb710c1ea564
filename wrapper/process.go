package wrapper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
	"unsafe"
)

// nestedVariable marks the tool's environment, so that a second wrapper further down, such as
// a link named ld, leaves the work to the first.
const nestedVariable = "POSTLINK_CC_ACTIVE"

// maxInlineArguments is under Linux's smallest limit, 128 KiB, with room for what a driver adds.
const maxInlineArguments = 64 << 10

// passThrough replaces this process with the tool. It returns only on failure.
func (t tool) passThrough() error {
	return fmt.Errorf("%s: %w", t.path, syscall.Exec(t.path, append([]string{t.path}, t.args...), os.Environ()))
}

// run runs the tool with other arguments, and passes on to it a signal that ends ctx.
func (t tool) run(ctx context.Context, args []string, stderr io.Writer) error {
	if text := joinWords(args); len(text) > maxInlineArguments {
		// Leading operands may be meant for a launcher, such as ccache, that reads no response files.
		lead := max(0, slices.IndexFunc(args[:min(len(args), 8)], func(arg string) bool { return strings.HasPrefix(arg, "-") }))
		file, err := os.CreateTemp("", "postlink-*.rsp")
		if err != nil {
			return err
		}
		defer remove(file.Name())
		_, err = file.Write(joinWords(args[lead:]))
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		args = append(args[:lead:lead], "@"+file.Name())
	}
	cmd := exec.CommandContext(ctx, t.path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, stderr
	cmd.Env = append(os.Environ(), nestedVariable+"=1")
	cmd.Cancel = func() error {
		var stop interruption
		errors.As(context.Cause(ctx), &stop)
		return cmd.Process.Signal(stop.signal)
	}
	return cmd.Run()
}

func remove(path string) { _ = os.RemoveAll(path) }

// An interruption is the signal that asked the wrapper to stop.
type interruption struct{ signal syscall.Signal }

func (i interruption) Error() string { return i.signal.String() }

// interruptible returns a context that a signal ends, with an interruption as its cause.
func interruptible() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT} {
		if !signal.Ignored(s) { // as under nohup
			signal.Notify(signals, s)
		}
	}
	go func() { cancel(interruption{(<-signals).(syscall.Signal)}) }()
	return ctx
}

// endLike ends this process as the tool ended, or returns its exit status.
func endLike(exit *exec.ExitError) int {
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return dieOf(status.Signal())
	}
	return exit.ExitCode()
}

// dieOf ends this process by a signal. If that fails, it returns the status a shell would give.
func dieOf(s syscall.Signal) int {
	// signal.Reset would leave Go's own handler, which turns SIGSEGV or SIGABRT into a stack
	// trace. A zeroed sigaction is SIG_DFL.
	var action [4]uint64
	const signalSetSize = 8
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(&action)), 0, signalSetSize, 0, 0)
	// The core dump that matters is the tool's.
	_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{})
	_ = syscall.Kill(os.Getpid(), s)
	time.Sleep(time.Second)
	return 128 + int(s)
}
