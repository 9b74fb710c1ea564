package match

import (
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// StartsProgram reports whether a function is one that a program starts in. A test's main may lie in a library of its framework.
func StartsProgram(name string) bool {
	return name == "_start" || name == "main" || name == "main.main"
}

// Shared finds the functions that the program has in common with another binary, such as its test, of which p is the profile.
//
// Both are built from the same source at the same time, so nothing was renamed and only names are evidence.
// A name is enough in a library, where -fPIC can change a function past recognition by keeping calls from being
// inlined. In a program, a namesake with other code is its own function or a fake.
func Shared(program *cfg.Input, p *profile.Profile, ofLibrary bool, workers parallel.Workers) ([]Function, error) {
	m := newMatcher(program, p, workers)
	m.matchPlainNames()
	s, err := m.newSearch()
	if err != nil {
		return nil, err
	}
	m.matchNamesakes(s)
	if err := s.spread(); err != nil {
		return nil, err
	}
	for id := range m.records {
		r, name := &m.records[id], p.Header(id).Name
		isNamesake := !m.isUnmatched(id) && (r.Step == ByName || r.Step == ByBlocks) && !m.isOfOtherFile(id)
		isRelated := ofLibrary || r.similarity >= related || r.size == 0
		if !isNamesake || !isRelated || StartsProgram(name) || isStartup(name) {
			r.Func = index.None
		} else if r.applied.Graph != nil && (r.Matched < r.Total/2 || r.similarity < related) {
			// Most of its counts are guesses, so a block without one may well be warm.
			r.applied.Counts.Sampled = true
			repeatLoops(r.applied.Graph, &r.applied.Counts, r.Total)
		}
	}
	return m.result(false).Functions, nil
}

// repeatLoops multiplies the counts in a function's loops until it has about the total that it was recorded with.
// A loop into which a call was inlined pairs with no recorded block, and would seem to run only once for each entry.
func repeatLoops(g *cfg.Graph, counts *cfg.Counts, total uint64) {
	depths, inLoops := g.LoopDepths(), uint64(0)
	total -= min(total, counts.Entries)
	for id, count := range counts.Blocks {
		if depths[id] > 0 {
			inLoops = profile.Add(inLoops, count)
		} else {
			total -= min(total, count)
		}
	}
	if inLoops == 0 || total <= inLoops {
		return
	}
	factor := total / inLoops
	for id := range counts.Blocks {
		if depths[id] > 0 {
			counts.Blocks[id] *= factor
		}
	}
	for i, edge := range g.Edges {
		if edge.To != cfg.Exit && depths[edge.From] > 0 && depths[edge.To] > 0 {
			counts.Edges[i] = profile.Scale(counts.Edges[i], factor)
		}
	}
}

// isOfOtherFile reports whether a record and its function are statics of two source files, with different code.
func (m *matcher) isOfOtherFile(r recordID) bool {
	was, f := m.identityOf(r), m.records[r].Func
	name := m.x.NameOf(f)
	if name == nil || name.FileRank == 0 || was.hash == m.x.Funcs[f].Hash {
		return false
	}
	file := sourceFile(m.x.FileOf(name))
	return was.file != "" && file != "" && was.file != file
}
