package engine

import (
	"fmt"
	"strings"

	"github.com/postlink/postlink/engine/internal/datalayout"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/index"
	"github.com/postlink/postlink/engine/internal/match"
	"github.com/postlink/postlink/engine/internal/profile"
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
	// Symbols, if there are any, are the only objects to pack, and SkipSymbols stay. Both are as Settings.SkipFuncs.
	Symbols, SkipSymbols []string
}

// Check fails if the options make no sense for any binary.
func (o *DataOptions) Check() error {
	_, err := o.resolve()
	return err
}

func (o *DataOptions) resolve() (options datalayout.Options, err error) {
	order, known := map[string]datalayout.Order{"": datalayout.ByTime, "time": datalayout.ByTime, "count": datalayout.ByCount, "funcs": datalayout.ByFunction}[o.Order]
	if !known {
		return options, fmt.Errorf("%q is no order of data; use time, count or funcs", o.Order)
	}
	if o.MaxSymbols < 0 || o.MaxBytes < 0 {
		return options, fmt.Errorf("a bound on the data to reorder can't be %d", min(o.MaxSymbols, o.MaxBytes))
	}
	options = datalayout.Options{Sections: o.Sections, Order: order, InPlace: o.InPlace, MaxSymbols: o.MaxSymbols, MaxBytes: o.MaxBytes}
	if options.Only, err = wholeNames(o.Symbols); err != nil {
		return options, fmt.Errorf("symbols to reorder: %w", err)
	}
	if options.Skip, err = wholeNames(o.SkipSymbols); err != nil {
		return options, fmt.Errorf("symbols to skip: %w", err)
	}
	return options, nil
}

// planData returns the layout of the data, or nil if none is to move.
func (j *job) planData(b *binary, p *profile.Profile, matched *match.Result, o *OptimizeOptions) (*datalayout.Layout, error) {
	if len(o.Data.Sections) == 0 {
		return nil, nil
	}
	if b.goProgram != nil {
		return nil, fmt.Errorf("%s: is a Go program, whose collector must find its data in place; drop --reorder-data", b.Path)
	}
	options, err := o.Data.resolve()
	if err != nil {
		return nil, err
	}
	if err := j.stage("data"); err != nil {
		return nil, err
	}
	options.Shuffle = o.Shuffle
	samples, err := memorySamples(p)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.Profile, err)
	}
	data, err := datalayout.Plan(b.Index, matched.Functions, samples, options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", b.Path, err)
	}
	return data, nil
}

// memorySamples returns those of a profile, which may be nil.
func memorySamples(p *profile.Profile) (samples []profile.Access, err error) {
	for i := 0; p != nil && i < p.Len() && err == nil; i++ {
		var f profile.Function
		f, err = p.Function(i)
		samples = append(samples, f.Accesses...)
	}
	return samples, err
}

// placeData gives the hot data its addresses, before the code gets any.
func (r *rewrite) placeData(data *datalayout.Layout) {
	if data != nil {
		data.Place(r.image)
		r.data, r.linker.MovedData = data, data.Resolve
	}
}

// DataReport says what became of the data.
type DataReport struct {
	Sections []DataSection `json:"sections"`
	// Objects lists the hottest.
	Objects []DataObject `json:"objects"`
	// Share is the part of the accesses to named, non-exported objects that goes to moved ones, from 0 to 1.
	Share float64 `json:"share"`
	// Lines and Pages count the cache lines and 4 KiB pages that hold 99% of the accesses.
	Lines Footprint `json:"lines"`
	Pages Footprint `json:"pages"`
	Heat  HeatMap   `json:"heat"`
}

// DataSection is the accesses to one section.
type DataSection struct {
	Name   string `json:"name"`
	Reads  uint64 `json:"reads"`
	Writes uint64 `json:"writes"`
	// Moved counts those that go to moved objects.
	Moved uint64 `json:"moved"`
}

// DataObject is the accesses to one object.
type DataObject struct {
	Symbol
	Section string `json:"section"`
	Size    uint32 `json:"size"`
	Reads   uint64 `json:"reads"`
	Writes  uint64 `json:"writes"`
	// Why is the reason that it stayed, or empty if it was packed.
	Why string `json:"why,omitempty"`
}

// Footprint is a figure before and after, beside the least that perfect packing would give.
type Footprint struct {
	Change
	Least uint64 `json:"least"`
}

func newDataReport(x *index.Index, data *datalayout.Layout) *DataReport {
	r := &DataReport{}
	sections, objects := data.Uses()
	var named, moved uint64
	for _, s := range sections {
		r.Sections = append(r.Sections, DataSection{strings.Clone(s.Name), s.Reads, s.Writes, s.Moved})
		named, moved = profile.Add(named, s.Named), profile.Add(moved, s.Moved)
	}
	r.Share = float64(moved) / float64(max(named, 1))
	for _, o := range objects[:min(len(objects), listed)] {
		r.Objects = append(r.Objects, DataObject{newSymbol(x, o.Name), strings.Clone(o.Section), o.Size, o.Reads, o.Writes, o.Why})
	}
	r.Lines.Before, r.Lines.After, r.Lines.Least = data.Footprint(datalayout.LineSize)
	r.Pages.Before, r.Pages.After, r.Pages.Least = data.Footprint(elffile.PageSize)
	var before, after []spotHeat
	data.EachAccess(func(old, now uint32, count uint64) {
		before, after = append(before, spotHeat{old, 1, count}), append(after, spotHeat{now, 1, count})
	})
	r.Heat = newHeatMap(before, after)
	return r
}

func (r *DataReport) summary() string {
	return fmt.Sprintf("data: %.1f%% of the accesses to named objects go to packed ones; 99%% of all lie in %d -> %d cache lines, %d -> %d pages\n",
		100*r.Share, r.Lines.Before, r.Lines.After, r.Pages.Before, r.Pages.After)
}
