package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Placeholder stands for the binary in a command.
const Placeholder = "{}"

// Plan says how to measure.
type Plan struct {
	Command []string
	Rounds  int
	// Concurrent runs all binaries of a round at once on one core. Whatever else
	// slows the machine then slows them alike, but they also share its caches.
	Concurrent   bool
	IgnoreOutput bool
	Progress     func(round int) // called before each round, counted from 1; may be nil
}

// Measure runs the command with every binary in each round, forwards and backwards
// in turn, and returns the CPU seconds by binary and round. These include all
// processes that the command waits for. Every run must succeed and print what the
// first binary prints. A binary may be listed twice, to measure the noise.
func (p Plan) Measure(ctx context.Context, binaries ...string) ([][]float64, error) {
	expected, err := p.warmUp(ctx, binaries)
	if err != nil {
		return nil, err
	}
	seconds := make([][]float64, len(binaries))
	order := make([]int, len(binaries))
	for i := range order {
		order[i] = i
	}
	for round := range p.Rounds {
		if p.Progress != nil {
			p.Progress(round + 1)
		}
		group, ctx := errgroup.WithContext(ctx)
		if !p.Concurrent {
			group.SetLimit(1)
		}
		for _, i := range order {
			group.Go(func() error {
				if p.Concurrent {
					if err := pinGoroutine(); err != nil {
						return fmt.Errorf("can't keep the runs on one core: %w; leave out --concurrent", err)
					}
				}
				result, err := p.run(ctx, binaries[i])
				if err == nil {
					seconds[i] = append(seconds[i], result.seconds)
					err = p.check(result, expected)
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		slices.Reverse(order)
	}
	return seconds, nil
}

// warmUp runs each binary, to fill the page cache, and returns the first's result.
func (p Plan) warmUp(ctx context.Context, binaries []string) (result, error) {
	expected, err := p.run(ctx, binaries[0])
	if err != nil {
		return result{}, err
	}
	for _, binary := range binaries[1:] {
		got, err := p.run(ctx, binary)
		if err == nil {
			err = p.check(got, expected)
		}
		if err != nil {
			return result{}, err
		}
	}
	return expected, nil
}

type result struct {
	binary  string
	seconds float64
	output  uint64 // a hash of standard output
}

func (p Plan) check(got, expected result) error {
	switch {
	case p.IgnoreOutput || got.output == expected.output:
		return nil
	case got.binary == expected.binary:
		return fmt.Errorf("%s: the output changes from run to run; make the command repeatable, or pass --ignore-output", got.binary)
	}
	return fmt.Errorf("%s: the output differs from that of %s; run the command with each and compare", got.binary, expected.binary)
}

func (p Plan) run(ctx context.Context, binary string) (result, error) {
	// A bare name would be looked up on PATH, and a relative one break on a cd.
	path, err := filepath.Abs(binary)
	if err != nil {
		return result{}, err
	}
	args := make([]string, len(p.Command))
	for i, arg := range p.Command {
		args[i] = strings.ReplaceAll(arg, Placeholder, path)
	}
	output, complaints := xxh3.New(), new(tail)
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = output, complaints
	// A daemon that the command leaves behind keeps the pipes open.
	cmd.WaitDelay = time.Second
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return result{}, fmt.Errorf("%s: the command failed: %w%s", binary, err, complaints)
	}
	used := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	return result{binary, max(used, time.Microsecond).Seconds(), output.Sum64()}, nil
}

// pinGoroutine confines the calling goroutine, and so the processes that it
// starts, to the last allowed core. Its thread is discarded when it ends.
func pinGoroutine() error {
	runtime.LockOSThread()
	var allowed, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	last := -1
	for left := allowed.Count(); left > 0; {
		if last++; allowed.IsSet(last) {
			left--
		}
	}
	one.Set(last)
	return unix.SchedSetaffinity(0, &one)
}

// tail keeps the end of what is written to it.
type tail struct{ kept []byte }

func (t *tail) Write(data []byte) (int, error) {
	const limit = 2000
	t.kept = append(t.kept, data...)
	t.kept = t.kept[max(0, len(t.kept)-limit):]
	return len(data), nil
}

// String returns the text on lines of its own.
func (t *tail) String() string {
	return strings.TrimSuffix("\n"+string(bytes.TrimSpace(t.kept)), "\n")
}
