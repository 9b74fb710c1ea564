// Package match fits a profile to a later build of the program.
//
// Recording is slow, so a profile is used for weeks while the source changes: functions are renamed,
// edited, added and removed. Matching finds for each function of the profile, called a record here,
// the function that it has become. It tries the surest evidence first:
//
//	names.go    the same name and code, which is nearly all of a fresh profile
//	hashes.go   the same code under another name
//	search.go   similar code, in a similar place in the call graph
//
// It then copies the counts (apply.go). If the code was edited, it pairs the old blocks with the new
// (blocks.go), and infers the counts of the rest (counts.go). A wrong match costs speed, never correctness.
//
// All of this needs the hashes and graphs of a bound profile. Package ingest gives those to other tools'
// profiles, using the build that they were recorded on. Of a function that is still unbound, only
// the name and the number of calls are used.
package match

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/describe"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Function is a function that the profile saw run.
type Function struct {
	ID index.FuncID
	// Graph is nil if the function must stay where it is, for the reason in Immovable.
	Graph     *cfg.Graph
	Immovable index.Reason
	// Counts has only Entries if there is no graph.
	Counts cfg.Counts
	// RecordedWork is the bytes of code that a function with no graph ran, if samples or another build's counts tell.
	RecordedWork float64
	// Guessed says that the profile has only the function's entries, and the counts of its blocks are made up.
	Guessed bool
}

// Step is a way in which counts are recovered.
type Step uint8

const (
	// ByName is for a function with the same name and code.
	ByName Step = iota
	// ByHash is for a renamed function that has its code to itself.
	ByHash
	// ByCalls is for one that was found by its place in the call graph, or by looser hashes.
	ByCalls
	// ByBlocks is for an edited function that kept its name.
	ByBlocks
	steps
)

// Result is a profile in the binary's terms.
type Result struct {
	// Functions is in the order of their IDs. It is empty for another program's profile.
	Functions []Function
	// Total is the sum of the profile's counts, and Matched that of those which were used.
	Total, Matched uint64
	// Steps says how much of Matched each step found.
	Steps [steps]uint64
	// Outcomes runs parallel to the profile's functions.
	Outcomes []Outcome
}

// Rebuild makes the graphs again, from an index that differs only in what stays and how it is entered. The counts still fit.
func (r *Result) Rebuild(input *cfg.Input, workers parallel.Workers) {
	builders := input.Builders(workers)
	workers.Each(len(r.Functions), func(worker, i int) {
		if f := &r.Functions[i]; f.Graph != nil {
			if f.Graph, f.Immovable = builders[worker].Build(f.ID); f.Graph == nil {
				f.Counts = cfg.Counts{Entries: f.Counts.Entries}
			}
		}
	})
}

// Outcome says what became of one of the profile's functions.
type Outcome struct {
	// Func is None if it was not found.
	Func index.FuncID
	// Namesake matters only if Func is None. It is a function that has the name and too little else in common, or None.
	Namesake index.FuncID
	Step     Step
	// Total is the sum of its counts, and Matched that of those which were used.
	Total, Matched uint64
}

// recordID is the position of a function in the profile, which is called a record here.
type recordID = int

// record is what is known so far about one function of the profile.
type record struct {
	Outcome
	// twin says that several functions have its name, file and code, as static functions from a header may.
	twin bool
	// similarity is how much of its code the function still has, from 0 to 1.
	similarity float32
	// size is that of its code, or 0 if the profile does not say.
	size     uint32
	applied  Function
	indirect []indirectCall
}

type matcher struct {
	x       *index.Index
	p       *profile.Profile
	workers parallel.Workers
	scratch []scratch

	records []record
	// taken marks the functions that have a record.
	taken []bool
	// remaining lists the records that may still have no function. pending lists those that have
	// one, but whose counts are not applied to it yet.
	remaining, pending []recordID
}

// scratch is one worker's memory.
type scratch struct {
	*cfg.Builder
	recorded profile.Function
	blocks   []profile.Block
}

// describeBlocks returns the blocks of the last graph as a profile holds them, in memory that the next call reuses.
func (s *scratch) describeBlocks() []profile.Block {
	s.blocks = describe.AppendBlocks(s.blocks[:0], s.Builder)
	return s.blocks
}

func newMatcher(program *cfg.Input, p *profile.Profile, workers parallel.Workers) *matcher {
	m := &matcher{x: program.Index, p: p, workers: workers, records: make([]record, p.Len()), taken: make([]bool, len(program.Index.Funcs))}
	builders := program.Builders(workers)
	for i := range builders {
		m.scratch = append(m.scratch, scratch{Builder: &builders[i]})
	}
	return m
}

// Profile gives each function of the profile to at most one of the program's.
func Profile(program *cfg.Input, p *profile.Profile, workers parallel.Workers) (*Result, error) {
	m := newMatcher(program, p, workers)
	m.matchPlainNames()
	var err error
	if len(m.remaining) == 0 {
		_, err = m.applyPending()
	} else {
		err = m.matchRest()
	}
	if err != nil {
		return nil, err
	}
	return m.result(m.isOtherProgram()), nil
}

// matchRest matches what plain names did not. Each round admits weaker evidence, and then follows the new matches through the call graph.
func (m *matcher) matchRest() error {
	s, err := m.newSearch()
	if err != nil {
		return err
	}
	m.matchNamesakes(s)
	m.matchHashes(s)
	for _, widen := range []func(){func() {}, m.matchTwinsByRank, s.proposeLookalikes, func() { m.matchByRank(m.unmatched()) }} {
		widen()
		if err := s.spread(); err != nil {
			return err
		}
	}
	return nil
}

// assign matches a record with a function. A function may get several: one for each alias, and for each build in a merged profile.
func (m *matcher) assign(r recordID, f index.FuncID, step Step) {
	m.records[r].Func, m.records[r].Step, m.taken[f] = f, step, true
	m.pending = append(m.pending, r)
}

func (m *matcher) isUnmatched(r recordID) bool { return m.records[r].Func == index.None }

func (m *matcher) unmatched() []recordID {
	m.remaining = slices.DeleteFunc(m.remaining, func(r recordID) bool { return !m.isUnmatched(r) })
	return m.remaining
}

// isFree reports whether f is a named function that has no record yet.
func (m *matcher) isFree(f index.FuncID) bool {
	return f != index.None && !m.taken[f] && m.x.Funcs[f].Parent == index.None && m.x.Funcs[f].Name != index.NoName
}

func (m *matcher) sizeOf(f index.FuncID) (size uint32) {
	for _, part := range m.x.Parts(f) {
		size += part.Size
	}
	return size
}

func (m *matcher) result(otherProgram bool) *Result {
	result := &Result{Outcomes: make([]Outcome, len(m.records))}
	// Each is function<<32 | record, so that one sort of integers orders the records by function.
	order := make([]uint64, 0, len(m.records))
	for r := range m.records {
		outcome := m.records[r].Outcome
		if otherProgram || m.isUnmatched(r) {
			outcome = Outcome{Func: index.None, Namesake: m.namesake(r), Total: outcome.Total}
		}
		result.Outcomes[r], result.Total = outcome, profile.Add(result.Total, outcome.Total)
		if outcome.Func != index.None {
			order = append(order, uint64(outcome.Func)<<32|uint64(r))
			result.Matched = profile.Add(result.Matched, outcome.Matched)
			result.Steps[outcome.Step] = profile.Add(result.Steps[outcome.Step], outcome.Matched)
		}
	}
	m.workers.Each(len(order), func(_, i int) { m.resolveIndirect(&m.records[uint32(order[i])]) })
	slices.Sort(order)
	result.Functions = make([]Function, 0, len(order))
	for _, key := range order {
		applied := &m.records[uint32(key)].applied
		if n := len(result.Functions); n > 0 && result.Functions[n-1].ID == applied.ID {
			addCounts(&result.Functions[n-1].Counts, &applied.Counts)
		} else {
			result.Functions = append(result.Functions, *applied)
		}
	}
	return result
}

func addCounts(sum, more *cfg.Counts) {
	sum.Entries, sum.Sampled = profile.Add(sum.Entries, more.Entries), sum.Sampled && more.Sampled
	for i, count := range more.Blocks {
		sum.Blocks[i] = profile.Add(sum.Blocks[i], count)
	}
	for i, count := range more.Edges {
		sum.Edges[i] = profile.Add(sum.Edges[i], count)
	}
	sum.Indirect = append(sum.Indirect, more.Indirect...)
}
