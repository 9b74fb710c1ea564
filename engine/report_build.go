package engine

import (
	"github.com/postlink/postlink/engine/internal/report"
)

// publicReport copies a report into the types that this package exports.
func publicReport(r *report.Report) *Report {
	return &Report{
		Binary: r.Binary, Base: r.Base, Executed: r.Executed, Moved: r.Moved, Share: r.Share, Uncounted: r.Uncounted, PLTSites: r.PLTSites,
		TakenBranches: Change(r.TakenBranches), HotPages: Change(r.HotPages), Matching: Matching(r.Matching),
		Warnings: r.Warnings, Notes: r.Notes, Heat: publicHeatMap(r.Heat), Data: publicData(r.Data),
		Left: convert(r.Left, func(f report.LeftFunction) LeftFunction {
			return LeftFunction{Symbol(f.Symbol), f.Calls, f.Why, f.Fix}
		}),
		Inlined: convert(r.Inlined, func(f report.InlinedFunction) InlinedFunction {
			return InlinedFunction{Symbol(f.Symbol), f.Sites, f.Calls}
		}),
		Hottest: convert(r.Hottest, func(f report.HotFunction) HotFunction {
			return HotFunction{Symbol(f.Symbol), f.Share, f.Calls, Change(f.Bytes)}
		}),
	}
}

func publicData(d *report.DataReport) *DataReport {
	if d == nil {
		return nil
	}
	return &DataReport{
		Share: d.Share, Heat: publicHeatMap(d.Heat),
		Lines: Footprint{Change(d.Lines.Change), d.Lines.Least}, Pages: Footprint{Change(d.Pages.Change), d.Pages.Least},
		Sections: convert(d.Sections, func(s report.DataSection) DataSection { return DataSection(s) }),
		Objects: convert(d.Objects, func(o report.DataObject) DataObject {
			return DataObject{Symbol(o.Symbol), o.Section, o.Size, o.Reads, o.Writes, o.Why}
		}),
	}
}

func publicHeatMap(m report.HeatMap) HeatMap {
	cell := func(c report.HeatCell) HeatCell { return HeatCell(c) }
	return HeatMap{m.CellBytes, convert(m.Before, cell), convert(m.After, cell)}
}

// convert applies one to each element. A nil list stays nil, as JSON tells that from an empty one.
func convert[From, To any](list []From, one func(From) To) []To {
	if list == nil {
		return nil
	}
	converted := make([]To, len(list))
	for i := range list {
		converted[i] = one(list[i])
	}
	return converted
}
