package report

import (
	"github.com/postlink/postlink/engine/internal/opt"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// movedShare returns the part of the executed bytes of code that lies in the functions that move.
//
// Training gives a function that stays no counters. It is taken to do as much for each call as the moved code does on average.
// The calls into it are the better guide for a routine such as memmove, and those out of it for an interpreter's loop.
func movedShare(x *index.Index, functions []match.Function) float64 {
	var moved, left, calls float64
	// uncounted holds the calls of each function that no moved code has made.
	uncounted := make([]float64, len(x.Funcs))
	for i := range functions {
		f := &functions[i]
		uncounted[f.ID] += float64(f.Counts.Entries)
		if f.Graph == nil {
			continue
		}
		moved, calls = moved+float64(opt.Work(f.Graph, &f.Counts)), calls+float64(f.Counts.Entries)
		for call := range f.Graph.CallCounts(&f.Counts) {
			uncounted[call.Callee] -= float64(call.Count)
		}
	}
	perCall := moved / max(calls, 1)
	for i := range functions {
		switch f := &functions[i]; {
		case f.Graph != nil:
		// A sampled function with no work of its own was only seen on the stack.
		case f.RecordedWork > 0 || f.Counts.Sampled:
			left += f.RecordedWork
		default:
			left += max(float64(f.Counts.Entries)*min(perCall, reachableSize(x, f.ID)), takeCalls(x, f.ID, uncounted)*perCall)
		}
	}
	return moved / max(moved+left, 1)
}

// takeCalls returns the uncounted calls of the functions that a caller calls directly, and clears them.
func takeCalls(x *index.Index, caller index.FuncID, uncounted []float64) (calls float64) {
	for id := range x.Parts(caller) {
		for _, ref := range x.RefsOf(id) {
			if ref.Use == index.Call && ref.Func != index.None {
				calls, uncounted[ref.Func] = calls+max(uncounted[ref.Func], 0), 0
			}
		}
	}
	return calls
}

// reachableSize returns the size of a function, and of those that it jumps to and that stay too.
func reachableSize(x *index.Index, function index.FuncID) (size float64) {
	seen := map[index.FuncID]bool{}
	add := func(id index.FuncID) {
		if id != index.None && !seen[id] {
			seen[id], size = true, size+float64(x.Funcs[id].Size)
		}
	}
	add(function)
	for _, ref := range x.RefsOf(function) {
		if ref.Use == index.Jump && ref.Func != index.None && x.Funcs[ref.Func].Immovable != index.Movable {
			add(ref.Func)
		}
	}
	return size
}
