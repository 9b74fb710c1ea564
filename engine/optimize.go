package engine

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"runtime"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/opt"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/load"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/report"
	"github.com/postlink/postlink/engine/internal/rewrite"
	"github.com/postlink/postlink/engine/internal/rewrite/asm"
	"github.com/postlink/postlink/engine/internal/rewrite/dwarf"
	"github.com/postlink/postlink/engine/internal/rewrite/output"
)

// OptimizeOptions say what to optimize, and how.
type OptimizeOptions struct {
	Settings
	// Output may be Binary, which then keeps its owner, mode and extended attributes. A symbolic link stays, and the file behind it is replaced.
	Binary, Profile, Output string
	// MinMatch is the least share of the profile's counts, in percent, that must fit the binary.
	MinMatch float64
	// Verify proves the rewrite before the output takes its name.
	Verify bool
	// StripDebug leaves out the debug information, and Strip the symbol table too.
	StripDebug, Strip bool
	// DebugFile, if set, gets the debug information and the symbols. Output links to it, and has no debug information itself.
	// If Binary has such a file and nothing is to be stripped, the default is Output + ".debug".
	DebugFile string
	// DWP is the package of Binary's split DWARF, by default Binary + ".dwp". The updated one is written to
	// Output + ".dwp". Without a package, each .dwo file that must change gets an updated copy beside it.
	DWP string
	// SpareDWO is a folder with copies of .dwo files that are not where Binary says, such as those from archives.
	SpareDWO string
	// FixedDWO makes the output fit Binary's own .dwo files or package, which are not read. They go on describing
	// types, globals and the code that runs where it did. Moved code has lines, but no variables, and nothing is inlined.
	FixedDWO bool
	// Data says which data to lay out as well.
	Data DataOptions
	// ReportFile, if set, gets the whole report, as a page or as JSON by its ending.
	ReportFile string
	// Shuffle, if not 0, is the seed of a stress test: all functions are moved
	// and split in a random order, and no profile is needed.
	Shuffle uint64
}

// Optimize lays a binary's code out again by a profile.
func Optimize(ctx context.Context, options OptimizeOptions) (result *Report, err error) {
	err = run(ctx, options.Settings, options.Binary, func(j *operation) error {
		result, err = j.optimize(&options)
		return err
	})
	return result, err
}

// optimize is the whole pipeline: program, counts, plan, code, layout and map, file, proof. Each pass only reads what those before it made.
func (j *operation) optimize(o *OptimizeOptions) (*Report, error) {
	writeReport, err := report.FormatOf(o.ReportFile)
	if err != nil {
		return nil, err
	}
	if err := j.enterFiles(o); err != nil {
		return nil, err
	}

	b, err := j.load(o.Binary, program.Options{Package: o.DWP})
	if err != nil {
		return nil, err
	}

	debug, err := j.debugOptions(b, o)
	if err != nil {
		return nil, err
	}

	// A split unit that can't change could not describe an inlined copy, and every breakpoint would miss that.
	b.KeepsCalls = o.FixedDWO && !o.Strip && !o.StripDebug && dwarf.HasSplitUnits(b.Index.File)

	if err := j.Stage("match"); err != nil {
		return nil, err
	}
	p, matched, err := j.matchProfile(b, o)
	if err != nil {
		return nil, err
	}
	// The counts are final: each function that ran has its graph, or a reason to stay. The plan can reuse the memory that led to them.
	runtime.GC()

	if err := j.Stage("layout"); err != nil {
		return nil, err
	}
	text, summary := j.makeCode(b, matched, o)
	data, err := j.planData(b, p, matched, o)
	if err != nil {
		return nil, err
	}
	// Only a report file needs the graphs from here on.
	addHeat := func(*addrmap.Map) {}
	if writeReport != nil {
		addHeat = func(moves *addrmap.Map) { summary.AddHeat(b.Index, matched, moves) }
	}
	// Collecting now lets linking reuse their memory, where the heap would otherwise grow.
	runtime.GC()

	if err := j.Stage("link"); err != nil {
		return nil, err
	}
	linked, err := rewrite.Optimized(b, text, data, j.Workers)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", b.Path, err)
	}
	// Addresses are final, and all other tables are written from the map.

	out, moves := output.New(j.Job, b.Mapping, o.Output), linked.Map

	// A program may allow nothing to move, as one does that hashes all its code. That is no error: it optimizes to a copy of itself.
	isCopy := summary.Moved == 0 && data == nil && !o.needsRewrite()
	if !isCopy {
		if err := out.UpdateDebug(b.Index, linked.Image, moves, debug); err != nil {
			return nil, err
		}
	}

	summary.AddHotCode(linked.HotCode)
	if data != nil {
		summary.AddData(b.Index, data, moves)
	}
	addHeat(moves)
	if writeReport != nil {
		out.AddReport(o.ReportFile, func(file io.Writer) error {
			summary.Warnings = j.Warnings
			return writeReport(summary, file)
		})
	}
	if isCopy {
		err = out.WriteCopy()
	} else {
		err = out.Write(linked.Image, moves, j.verifier(b, o.Verify))
	}
	summary.Warnings = j.Warnings
	return publicReport(summary), err
}

// makeCode plans, assembles and orders the new code, and starts the report on it. If it turns out that its branches may not reach, it starts again with ones that do.
func (j *operation) makeCode(b *program.Program, matched *match.Result, o *OptimizeOptions) (text asm.Text, summary *report.Report) {
	var dataSize uint64
	if start, end := b.Index.File.Extent(); len(o.Data.Sections) > 0 {
		dataSize = uint64(end - start)
	}
	for {
		decided := j.planCode(b, matched, o.Shuffle)
		var order plan.Order
		var code []*asm.Code
		j.Workers.Run(
			func() { order = opt.Order(decided) },
			func() { summary = report.New(filepath.Base(b.Path), codeFigures(b, matched, decided)) },
			func() { code = asm.Assemble(b.Index, decided, j.Workers) },
		)
		text = asm.Arrange(code, order)
		if !j.widen(b, matched, rewrite.Spread(b, text, dataSize)) {
			return text, summary
		}
	}
}

// widen prepares the program for new code with a spread, and reports whether that is wider than before.
func (j *operation) widen(b *program.Program, matched *match.Result, spread index.Spread) bool {
	if spread <= b.Index.Spread {
		return false
	}
	b.Index = b.Index.WithSpread(spread, j.Workers)
	matched.Rebuild(&b.Input, j.Workers)
	return true
}

func (j *operation) planCode(b *program.Program, matched *match.Result, shuffle uint64) *plan.Plan {
	if shuffle != 0 {
		return opt.Shuffled(&b.Input, matched.Functions, shuffle, j.Workers)
	}
	return opt.ByProfile(&b.Input, matched.Functions, j.memo, j.Workers)
}

// codeFigures returns what the report needs of a plan.
func codeFigures(b *program.Program, matched *match.Result, decided *plan.Plan) report.Code {
	return report.Code{
		Index: b.Index, Matched: matched, Moved: len(decided.Functions), Inlining: report.CountInlining(decided),
		TakenBranches: report.Change{Before: decided.TakenBefore, After: decided.TakenAfter},
	}
}

// needsRewrite reports whether the options change a file even if none of its code moves.
func (o *OptimizeOptions) needsRewrite() bool { return o.Strip || o.StripDebug || o.DebugFile != "" }

// debugOptions decides where the debug information goes, and enters the new debug file in the ledger.
func (j *operation) debugOptions(b *program.Program, o *OptimizeOptions) (debug output.DebugOptions, err error) {
	debug = output.DebugOptions{
		StripDebug: o.Strip || o.StripDebug || o.DebugFile != "", StripSymbols: o.Strip || b.HidesSymbols,
		DebugFile: o.DebugFile, InputDebugFile: b.DebugFile, DWP: o.DWP, SpareDWO: o.SpareDWO, FixedDWO: o.FixedDWO,
	}
	if b.DebugFileErr != nil && !o.Strip && !o.StripDebug {
		j.Warn("%s: %v, so the output has no debug information; name the right one with --input-debug-file, or use --strip-debug", b.Path, b.DebugFileErr)
	}
	return debug, debug.EnterDebugFile(j.Ledger, o.Binary, o.Output)
}

// enterFiles enters the files that the options name in the ledger, so that a clash is refused before any work.
func (j *operation) enterFiles(o *OptimizeOptions) error {
	if err := j.Ledger.Read(o.Profile, program.FindPackage(o.Binary, o.DWP)); err != nil {
		return err
	}
	if err := j.Ledger.Rewrite(o.Binary, o.Output); err != nil {
		return err
	}
	if o.ReportFile == "" {
		return nil
	}
	return j.Ledger.Write(o.ReportFile)
}

// matchProfile returns the profile, or nil for a shuffle without one, and the functions to lay out.
func (j *operation) matchProfile(b *program.Program, o *OptimizeOptions) (p *profile.Profile, matched *match.Result, err error) {
	if o.Shuffle == 0 || o.Profile != "" {
		if p, matched, err = load.ForRewrite(j.Job, b, o.Profile, o.MinMatch); err != nil {
			return nil, nil, err
		}
	}
	if o.Shuffle != 0 {
		matched = match.All(&b.Input, j.Workers)
	}
	return p, matched, nil
}
