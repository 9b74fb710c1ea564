package export

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/llvmsample"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// LLVM takes a function for cold if its counts are low, or if it is listed as idle and named nowhere else in the profile.
// It compiles such a one for size, and stops inlining it. A function that the profile does not mention is
// compiled as without a profile, and that is right for all code that may have run without being counted.

func hasBlockCounts(f *match.Function) bool { return f.Graph != nil && !f.Guessed }

// uncountedFunctions returns those that may have run, but have no counts inside. Go's are left out.
func (c *Counted) uncountedFunctions() (ids []index.FuncID) {
	funcs := c.Program.Index.Funcs
	inProfile, uncounted := make([]bool, len(funcs)), make([]bool, len(funcs))
	for i := range c.Functions {
		f := &c.Functions[i]
		inProfile[f.ID], uncounted[f.ID] = true, !hasBlockCounts(f)
	}
	builders := c.Program.Builders(c.Job.Workers)
	c.Job.Workers.Each(len(funcs), func(worker, i int) {
		if _, isGo := c.goFunc(index.FuncID(i)); isGo {
			uncounted[i] = false
		} else if !inProfile[i] && funcs[i].Parent == index.None {
			// Some reasons to stay, such as an interpreter's arithmetic on labels, show only in the graph.
			g, _ := builders[worker].Borrow(index.FuncID(i))
			uncounted[i] = g == nil
		}
	})
	for i, is := range uncounted {
		if is {
			ids = append(ids, index.FuncID(i))
		}
	}
	return ids
}

// namesWithin returns the names of the functions, and of all that are inlined in them.
func (s *source) namesWithin(ids []index.FuncID) map[string]bool {
	names := map[string]bool{}
	for _, id := range ids {
		names[sourceName(s.symbolOf(id))] = true
		for _, row := range rowsOf(s.Program.Index, id, s.all) {
			for scope := row.Scope; scope != nil; scope = scope.Call.Scope {
				names[scope.Symbol()] = true
			}
		}
	}
	return names
}

// dropUnderCounted removes the functions that seem cold, but may have run far more in unseen code.
func dropUnderCounted(functions map[string]*llvmsample.Body, unseen map[string]bool) {
	// One that does a thousandth of the counted work is hot already, and keeps its counts.
	const parts = 1000
	var all uint64
	for _, body := range functions {
		all = profile.Add(all, workWithin(body))
	}
	for name := range unseen {
		if body := functions[name]; body != nil && workWithin(body) < all/parts {
			delete(functions, name)
		}
	}
}

func workWithin(body *llvmsample.Body) uint64 {
	work := body.Work
	for _, inlined := range body.Inlined {
		work = profile.Add(work, workWithin(inlined))
	}
	return work
}

// dropIdleCalls replaces the inlined calls that never ran by a count of zero for their line, so that
// the callee can be taken for idle. It reports whether the body ran.
func dropIdleCalls(body *llvmsample.Body) bool {
	for call, inlined := range body.Inlined {
		if !dropIdleCalls(inlined) {
			delete(body.Inlined, call)
			if _, known := body.Lines[call.Place]; !known {
				body.Lines[call.Place] = 0
			}
		}
	}
	return body.Work > 0 || len(body.Inlined) > 0
}

// sawAllThatRan reports whether a function with no counts is idle. Samples miss much, and an older build's profile misses what is new.
func (c *Counted) sawAllThatRan() bool {
	return c.Steps[match.ByName] == c.Total && !slices.ContainsFunc(c.Functions, func(f match.Function) bool { return f.Counts.Sampled })
}

// idleFunctions names the functions that would have been counted if they had run, and were not.
func (s *source) idleFunctions(unseen map[string]bool) (names []string) {
	busy := map[string]bool{"": true}
	for _, f := range s.Functions {
		busy[s.nameOf(f.ID)], busy[sourceName(s.symbolOf(f.ID))] = true, true
	}
	for i, f := range s.Program.Index.Funcs {
		if name := sourceName(s.symbolOf(index.FuncID(i))); f.Parent == index.None && !busy[name] && !unseen[name] {
			names = append(names, name)
		}
	}
	return names
}
