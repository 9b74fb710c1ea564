package engine

import (
	"fmt"
	"strings"

	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/opt/globals"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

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

func newDataReport(x *index.Index, data *globals.Layout) *DataReport {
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
	r.Lines.Before, r.Lines.After, r.Lines.Least = data.Footprint(globals.LineSize)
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
