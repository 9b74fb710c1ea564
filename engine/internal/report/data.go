package report

import (
	"strings"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/opt/globals"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// AddData fills in what became of the data.
func (r *Report) AddData(x *index.Index, data *globals.Plan, moves *addrmap.Map) {
	r.Data = newDataReport(x, data, addrmap.SortData(moves.Data))
}

func newDataReport(x *index.Index, data *globals.Plan, moves addrmap.MovedData) *DataReport {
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
	r.Lines.Before, r.Lines.After, r.Lines.Least = data.Footprint(moves, globals.LineSize)
	r.Pages.Before, r.Pages.After, r.Pages.Least = data.Footprint(moves, elffile.PageSize)
	var before []use[vaddr.In]
	var after []use[vaddr.Out]
	data.EachAccess(moves, func(old vaddr.In, now vaddr.Out, count uint64) {
		before, after = append(before, use[vaddr.In]{old, 1, count}), append(after, use[vaddr.Out]{now, 1, count})
	})
	r.Heat = newHeatMap(before, after)
	return r
}
