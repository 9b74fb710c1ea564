package engine

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/postlink/postlink/engine/internal/instrument"
	"github.com/postlink/postlink/engine/internal/opt"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile/load"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/index"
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
	// Profile, if set, is of an earlier run. The output is then also laid out by it, and has its counters where they
	// cost least, which makes it fit for production. Its counts are a profile of Binary all the same.
	Profile string
	// MinMatch is the least share of that profile's counts, in percent, that must fit the binary.
	MinMatch float64
}

// ErrNothingMoves is the failure of Instrument on a binary in which nothing can be counted.
var ErrNothingMoves = instrument.ErrNothingMoves

// Instrument writes a copy of a binary that counts its branches and calls.
func Instrument(ctx context.Context, options InstrumentOptions) error {
	return run(ctx, options.Settings, options.Binary, func(j *operation) error {
		_, err := j.instrument(&options, rewrite.CounterFolder{Path: options.Counters})
		return err
	})
}

// instrument is the whole pipeline. It returns the name of the file that the output will count in.
func (j *operation) instrument(o *InstrumentOptions, folder rewrite.CounterFolder) (counterFile string, err error) {
	path, to := o.Binary, o.Output
	if err := j.Ledger.Read(o.Profile); err != nil {
		return "", err
	}
	if err := j.Ledger.Write(to); err != nil {
		return "", err
	}
	b, err := j.loadBinary(path)
	if err != nil {
		return "", err
	}
	probes, text, err := j.makeCountingCode(b, o)
	if err != nil {
		return "", err
	}
	if len(text.Hot) == 0 {
		return "", fmt.Errorf("%s: %w", path, instrument.ErrNothingMoves)
	}

	// Collecting now lets linking reuse the memory of the graphs, where the heap would otherwise grow.
	runtime.GC()
	if err := j.Stage("link"); err != nil {
		return "", err
	}
	linked, err := rewrite.Instrumented(b, text, probes, folder, j.Workers)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	// Addresses are final. What linking has freed lies in pieces too small for the symbol table, so it goes back to the system.
	debug.FreeOSMemory()
	return linked.CounterFile, output.New(j.Job, b.Mapping, to).Write(linked.Image, linked.Map, nil)
}

// makeCountingCode plans and assembles the code with its probes. If its branches may not reach, it starts again with ones that do.
func (j *operation) makeCountingCode(b *program.Program, o *InstrumentOptions) (probes *instrument.Program, text asm.Text, err error) {
	matched := &match.Result{}
	if o.Profile != "" {
		if err := j.Stage("match"); err != nil {
			return nil, text, err
		}
		if _, matched, err = load.ForRewrite(j.Job, b, o.Profile, o.MinMatch); err != nil {
			return nil, text, err
		}
	}
	if err := j.Stage("instrument"); err != nil {
		return nil, text, err
	}
	for {
		guides, layout := j.guideCounting(b, matched)
		// Each function is assembled as soon as it is planned, so that no graph needs to be kept.
		code := asm.NewStream(b.Index, j.Workers)
		probes = instrument.Build(&b.Input, guides, code.Add, j.Workers)
		text = code.Text(orderFunctions(layout, code))
		if !j.widen(b, matched, rewrite.Spread(b, text, rewrite.CountersSize(b, probes))) {
			return probes, text, nil
		}
	}
}

// guideCounting lays out the functions that a profile saw run.
func (j *operation) guideCounting(b *program.Program, matched *match.Result) (map[index.FuncID]instrument.Guide, *plan.Plan) {
	if len(matched.Functions) == 0 {
		return nil, &plan.Plan{}
	}
	layout := opt.ForCounting(&b.Input, matched.Functions, j.Workers)
	guides := make(map[index.FuncID]instrument.Guide, len(layout.Functions))
	for i := range matched.Functions {
		if f := &matched.Functions[i]; f.Graph != nil {
			guides[f.ID] = instrument.Guide{Counts: &f.Counts, Layout: &layout.Functions[len(guides)]}
		}
	}
	return guides, layout
}

// orderFunctions returns the functions of a layout in their best order, which depends on their sizes with probes.
func orderFunctions(layout *plan.Plan, code *asm.Stream) (order []index.FuncID) {
	for i := range layout.Functions {
		layout.Functions[i].Size = code.EntrySize(layout.Functions[i].Graph.Func)
	}
	for _, fragment := range opt.Order(layout).Hot {
		order = append(order, layout.Functions[fragment.Function].Graph.Func)
	}
	return order
}
