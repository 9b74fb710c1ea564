package engine

import (
	"fmt"

	"github.com/postlink/postlink/engine/internal/opt/globals"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program"
)

// DataOptions say which global data to pack. docs/data-layout.md states what that assumes of a program.
type DataOptions struct {
	// Sections are those to reorder. With none, no data moves.
	Sections []string
	// Order is "time" (or empty), "count" or "funcs".
	Order string
	// InPlace permutes each section within its own addresses.
	InPlace bool
	// MaxSymbols and MaxBytes bound the objects that are packed. 0 is no bound.
	MaxSymbols, MaxBytes int
	// Symbols, if there are any, are the only objects to pack, and SkipSymbols stay. Both are regular expressions for whole names.
	Symbols, SkipSymbols []string
	// Optional leaves the data of a binary without relocations in place, with a warning in place of an error.
	Optional bool
}

// Check fails if the options make no sense for any binary.
func (o *DataOptions) Check() error {
	_, err := o.resolve()
	return err
}

// resolve checks the options, and returns them as package globals takes them.
func (o *DataOptions) resolve() (options globals.Options, err error) {
	order, known := map[string]globals.Order{"": globals.ByTime, "time": globals.ByTime, "count": globals.ByCount, "funcs": globals.ByFunction}[o.Order]
	if !known {
		return options, fmt.Errorf("%q is no order of data; use time, count or funcs", o.Order)
	}
	if o.MaxSymbols < 0 || o.MaxBytes < 0 {
		return options, fmt.Errorf("a bound on the data to reorder can't be %d", min(o.MaxSymbols, o.MaxBytes))
	}
	options = globals.Options{Sections: o.Sections, Order: order, InPlace: o.InPlace, MaxSymbols: o.MaxSymbols, MaxBytes: o.MaxBytes}
	if options.Only, err = program.WholeNames(o.Symbols); err != nil {
		return options, fmt.Errorf("symbols to reorder: %w", err)
	}
	if options.Skip, err = program.WholeNames(o.SkipSymbols); err != nil {
		return options, fmt.Errorf("symbols to skip: %w", err)
	}
	return options, nil
}

// planData returns the plan for the data, or nil if none is to move.
func (j *operation) planData(b *program.Program, p *profile.Profile, matched *match.Result, o *OptimizeOptions) (*globals.Plan, error) {
	if len(o.Data.Sections) == 0 {
		return nil, nil
	}
	if b.Go != nil {
		return nil, fmt.Errorf("%s: is a Go program, whose collector must find its data in place; drop --reorder-data", b.Path)
	}
	if o.Data.Optional && !b.Index.HasRelocations {
		j.Warn("%s: --reorder-data is skipped, as the linker kept no relocations; link with lld or mold in place of gold, and without --debug-names", b.Path)
		return nil, nil
	}
	options, err := o.Data.resolve()
	if err != nil {
		return nil, err
	}
	if err := j.Stage("data"); err != nil {
		return nil, err
	}
	options.Shuffle = o.Shuffle
	samples, err := globals.SamplesOf(p)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.Profile, err)
	}
	data, err := globals.Decide(b.Index, matched.Functions, samples, options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", b.Path, err)
	}
	return data, nil
}
