package wrapper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// nestedVariable marks the tool's environment, so that a second wrapper further down, such as
// a link named ld, leaves the work to the first.
const nestedVariable = "POSTLINK_CC_ACTIVE"

// trialRun is its value while our options may crash the linker, which must then leave no core dump.
const trialRun = "trial"

// maxInlineArguments is under Linux's smallest limit, 128 KiB, with room for what a driver adds.
const maxInlineArguments = 64 << 10

// passThrough replaces this process with the tool. It returns only on failure.
func (t tool) passThrough() error {
	return fmt.Errorf("%s: %w", t.path, syscall.Exec(t.path, append([]string{t.path}, t.args...), os.Environ()))
}

// messages are what a trial printed.
type messages struct{ stdout, stderr *bytes.Buffer }

func newMessages() *messages {
	m := &messages{new(bytes.Buffer), new(bytes.Buffer)}
	// In one place, the two streams keep their order.
	out, _ := os.Stdout.Stat()
	if errs, _ := os.Stderr.Stat(); os.SameFile(out, errs) {
		m.stderr = m.stdout
	}
	return m
}

func (m *messages) show() {
	_, _ = m.stdout.WriteTo(os.Stdout)
	_, _ = m.stderr.WriteTo(os.Stderr)
}

// runGuarded runs the tool under a guard, which gets any signal that ends ctx and moves the output
// to l.plain. If held is set, the run is a trial, and what it prints goes there.
func (l *link) runGuarded(ctx context.Context, args []string, held *messages) error {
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
	cmd := exec.CommandContext(ctx, ownPath(), slices.Concat([]string{strconv.Itoa(os.Getpid()), l.output(), l.plain, l.path}, args)...)
	cmd.Args[0] = guardName
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), nestedVariable+"=1")
	if held != nil {
		cmd.Stdout, cmd.Stderr = held.stdout, held.stderr
		cmd.Env = append(cmd.Env, nestedVariable+"="+trialRun, "CLANG_CRASH_DIAGNOSTICS_DIR="+l.folder)
	}
	if l.stdin != "" {
		file, err := os.Open(l.stdin)
		if err != nil {
			return err
		}
		defer file.Close()
		cmd.Stdin = file
	}
	cmd.Cancel = func() error { return cmd.Process.Signal(interruptionOf(ctx)) }
	// A server that the tool started may hold the pipes open for good. The guard is done sooner than this.
	cmd.WaitDelay = 3 * gracePeriod
	if err := cmd.Run(); !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	return nil
}

// ownPath returns the file of the running program.
func ownPath() string {
	if path, err := os.Executable(); err == nil {
		return path
	}
	return os.Args[0]
}

func remove(path string) { _ = os.RemoveAll(path) }

// An interruption is the signal that asked the wrapper to stop.
type interruption struct{ signal syscall.Signal }

func (i interruption) Error() string { return i.signal.String() }

// interruptionOf returns the signal that ended ctx.
func interruptionOf(ctx context.Context) syscall.Signal {
	stop, _ := errors.AsType[interruption](context.Cause(ctx))
	return stop.signal
}

var stopSignals = []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}

// wasStopped tells a run that somebody ended from one that failed.
func wasStopped(ctx context.Context, err error) bool {
	s, _ := signalOf(err)
	return err != nil && ctx.Err() != nil || s == syscall.SIGKILL || slices.Contains(stopSignals, s)
}

// signalOf returns the signal that a process died of.
func signalOf(err error) (syscall.Signal, bool) {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			return status.Signal(), true
		}
	}
	return 0, false
}

// interruptible returns a context that a signal ends, with an interruption as its cause.
func interruptible() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	for _, s := range stopSignals {
		if !signal.Ignored(s) { // as under nohup
			signal.Notify(signals, s)
		}
	}
	go func() { cancel(interruption{(<-signals).(syscall.Signal)}) }()
	return ctx
}

// endLike ends this process as the tool ended, or returns its exit status.
func endLike(exit *exec.ExitError) int {
	if s, ok := signalOf(exit); ok {
		return dieOf(s)
	}
	return exit.ExitCode()
}

// dieOf ends this process by a signal. If that fails, it returns the status a shell would give.
func dieOf(s syscall.Signal) int {
	// The core dump that matters is the tool's.
	_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{})
	// signal.Reset would leave Go's own handler, which turns SIGSEGV or SIGABRT into a stack trace.
	raiseUnhandled(s)
	return 128 + int(s)
}
