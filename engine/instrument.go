package engine

import (
	"context"
	"fmt"

	"github.com/postlink/postlink/engine/internal/instrument"
	"github.com/postlink/postlink/engine/internal/rewrite"
	"github.com/postlink/postlink/engine/internal/rewrite/asm"
	"github.com/postlink/postlink/engine/internal/rewrite/output"
)

// InstrumentOptions say what to instrument.
type InstrumentOptions struct {
	Settings
	Binary, Output string
	// Counters is the folder that the output counts in, unless $POSTLINK_COUNTERS names another. Empty means its own.
	Counters string
}

// ErrNothingMoves is the failure of Instrument on a binary in which nothing can be counted.
var ErrNothingMoves = instrument.ErrNothingMoves

// Instrument writes a copy of a binary that counts its branches and calls.
func Instrument(ctx context.Context, options InstrumentOptions) error {
	return run(ctx, options.Settings, options.Binary, func(j *operation) error {
		_, err := j.instrument(options.Binary, options.Output, rewrite.CounterFolder{Path: options.Counters})
		return err
	})
}

// instrument is the whole pipeline. It returns the name of the file that the output will count in.
func (j *operation) instrument(path, to string, folder rewrite.CounterFolder) (counterFile string, err error) {
	if err := j.Ledger.Write(to); err != nil {
		return "", err
	}
	b, err := j.loadBinary(path)
	if err != nil {
		return "", err
	}
	if err := j.Stage("instrument"); err != nil {
		return "", err
	}
	// Each function is assembled as soon as it is planned, so that no graph needs to be kept.
	code := asm.NewStream(b.Index, j.Workers)
	probes := instrument.Build(&b.Input, nil, code.Add, j.Workers)
	text := code.Text(nil)
	if len(text.Hot) == 0 {
		return "", fmt.Errorf("%s: %w", path, instrument.ErrNothingMoves)
	}

	if err := j.Stage("link"); err != nil {
		return "", err
	}
	linked, err := rewrite.Instrumented(b, text, probes, folder, j.Workers)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	// Addresses are final.
	return linked.CounterFile, output.New(j.Job, b.Mapping, to).Write(linked.Image, linked.Map, nil)
}
