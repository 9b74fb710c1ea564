package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/postlink/postlink/internal/paths"
)

// Placeholder stands for the binary in a command.
const Placeholder = paths.Placeholder

// Plan says how to measure.
type Plan struct {
	Command []string
	Rounds  int
	// Concurrent runs all binaries of a round at once on one core. Whatever else
	// slows the machine then slows them alike, but they also share its caches.
	Concurrent   bool
	IgnoreOutput bool
	AlreadyWarm  bool            // the files are in the page cache, so no run is spent on that
	Progress     func(round int) // called before each round, counted from 1; may be nil
}

// Measure runs the command with every binary in each round, forwards and backwards
// in turn, and returns the CPU seconds by binary and round. These include all
// processes that the command waits for. Every run must succeed and print what the
// first binary prints. A binary may be listed twice, to measure the noise.
func (p Plan) Measure(ctx context.Context, binaries ...string) ([][]float64, error) {
	var expected *result
	seconds := make([][]float64, len(binaries))
	for round := range p.Rounds + 1 {
		// Round 0 is not counted: it fills the page cache.
		if round == 0 && p.AlreadyWarm {
			continue
		}
		if round > 0 && p.Progress != nil {
			p.Progress(round)
		}
		results, err := p.round(ctx, binaries, round > 0 && round%2 == 0)
		if err != nil {
			return nil, err
		}
		expected = cmp.Or(expected, &results[0])
		for i, got := range results {
			if err := p.check(got, *expected); err != nil {
				return nil, err
			}
			if round > 0 {
				seconds[i] = append(seconds[i], got.seconds)
			}
		}
	}
	return seconds, nil
}

// round runs each binary once.
func (p Plan) round(ctx context.Context, binaries []string, backwards bool) ([]result, error) {
	results := make([]result, len(binaries))
	group, ctx := errgroup.WithContext(ctx)
	if !p.Concurrent {
		group.SetLimit(1)
	}
	each := slices.All(binaries)
	if backwards {
		each = slices.Backward(binaries)
	}
	for i, binary := range each {
		group.Go(func() (err error) {
			if p.Concurrent {
				if err := pinGoroutine(); err != nil {
					return fmt.Errorf("can't keep the runs on one core: %w; leave out --concurrent", err)
				}
			}
			results[i], err = p.run(ctx, binary)
			return err
		})
	}
	return results, group.Wait()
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
	return fmt.Errorf("%s: the output differs from that of %s; run the command with each and compare, or if it prints its own path, pass --ignore-output", got.binary, expected.binary)
}

func (p Plan) run(ctx context.Context, binary string) (result, error) {
	// A bare name would be looked up on PATH, and a relative one break on a cd.
	path, err := paths.Abs(binary)
	if err != nil {
		return result{}, err
	}
	args := paths.Fill(p.Command, path)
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
