package match

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// clues are the reasons, besides similar code, to think that a record has become a function.
type clues uint8

const (
	// sameSite says that a call which went to the record goes to the function now.
	sameSite clues = 1 << iota
	// sameCaller says that the record's caller calls the function somewhere.
	sameCaller
	sameName
	// sameLooseHash says that their loose hashes are equal.
	sameLooseHash
)

// A candidate's score is its similarity in percent, plus the worth of its clues. To win, it must reach
// minScore, and beat by minMargin every rival for the same record or function. A tie matches nothing.
const (
	minScore, minMargin = 70, 10
	// calleesWorth is for calling all that the record called.
	calleesWorth = 30
	// maxPairs bounds the candidates that one clue may bring.
	maxPairs = 1 << 12
)

func (c clues) worth() (sum int) {
	for bit, worth := range [...]int{70, 25, 45, 30} {
		sum += worth * int(c>>bit&1)
	}
	return sum
}

type pair struct {
	r recordID
	f index.FuncID
}

// hint is a clue about a pair.
type hint struct {
	pair
	clues clues
}

type candidate struct {
	hint
	similarity float32
	score      int
}

// search weighs candidates for the records that names and hashes left unmatched. Each match gives
// clues about its callees, so the matches spread down the call graph.
type search struct {
	*matcher
	// bodies has the decoded records that were unmatched at the start. recorded and built cache sketches.
	bodies   map[recordID]*profile.Function
	recorded map[recordID]sketch
	built    map[index.FuncID]sketch

	candidates map[pair]*candidate
	ofRecord   map[recordID][]*candidate
	ofFunc     map[index.FuncID][]*candidate
	// changed have new clues.
	changed []*candidate
}

func (m *matcher) newSearch() (*search, error) {
	s := &search{
		matcher: m, bodies: map[recordID]*profile.Function{}, recorded: map[recordID]sketch{}, built: map[index.FuncID]sketch{},
		candidates: map[pair]*candidate{}, ofRecord: map[recordID][]*candidate{}, ofFunc: map[index.FuncID][]*candidate{},
	}
	bodies := make([]profile.Function, len(m.remaining))
	for i, r := range m.remaining {
		s.bodies[r] = &bodies[i]
	}
	return s, m.workers.Try(len(m.remaining), func(_, i int) error { return m.read(m.remaining[i], &bodies[i]) })
}

func (s *search) proposeAll(records []recordID, funcs []index.FuncID, why clues) {
	for _, h := range hintsFor(records, funcs, why) {
		s.propose(h.r, h.f, why)
	}
}

func hintsFor(records []recordID, funcs []index.FuncID, why clues) (hints []hint) {
	if len(records)*len(funcs) > maxPairs {
		return nil
	}
	for _, r := range records {
		for _, f := range funcs {
			hints = append(hints, hint{pair{r, f}, why})
		}
	}
	return hints
}

func (s *search) isOpen(p pair) bool { return s.isUnmatched(p.r) && s.isFree(p.f) }

// propose adds a candidate, or a clue to one. It ignores pairs whose sizes differ too much to be one function.
func (s *search) propose(r recordID, f index.FuncID, why clues) {
	const growth, slack = 3, 64
	p := pair{r, f}
	if !s.isOpen(p) || s.records[r].twin && s.x.Funcs[f].Hash != s.bodies[r].Hash {
		return
	}
	if was, is := uint64(s.records[r].size), uint64(s.sizeOf(f)); was > 0 && max(was, is) > growth*min(was, is)+slack {
		return
	}
	c := s.candidates[p]
	if c == nil {
		c = &candidate{hint: hint{pair: p}, similarity: -1}
		s.candidates[p], s.ofRecord[r], s.ofFunc[f] = c, append(s.ofRecord[r], c), append(s.ofFunc[f], c)
	} else if c.clues&why == why {
		return
	}
	c.clues |= why
	s.changed = append(s.changed, c)
}

// spread applies the counts of the new matches, takes the clues that their calls give, and matches the
// winners. It repeats that until nothing new is matched.
func (s *search) spread() error {
	// A match removes a rival, which may break a tie among other candidates. Finding those takes a pass
	// over all of them, so the number of passes is limited.
	for passes := 4; ; {
		hints, err := s.applyPending()
		if err != nil {
			return err
		}
		for _, h := range hints {
			s.propose(h.r, h.f, h.clues)
		}
		s.decide()
		if len(s.pending) == 0 && passes > 0 {
			passes--
			for _, r := range s.unmatched() {
				s.changed = append(s.changed, s.ofRecord[r]...)
			}
			s.decide()
		}
		if len(s.pending) == 0 {
			return nil
		}
	}
}

// decide scores the candidates that changed, and settles the clear winners.
func (s *search) decide() {
	var records []recordID
	s.changed = slices.DeleteFunc(s.changed, func(c *candidate) bool { return !s.isOpen(c.pair) })
	for _, c := range s.changed {
		records = append(records, c.r)
	}
	slices.Sort(records)
	records = slices.Compact(records)
	s.sketchChanged()
	s.changed = s.changed[:0]
	s.workers.Each(len(records), func(_, i int) { s.score(records[i]) })

	var winners []*candidate
	winnerOf := map[index.FuncID]*candidate{}
	for _, r := range records {
		best := s.clearWinner(s.ofRecord[r])
		if best == nil {
			continue
		}
		if _, known := winnerOf[best.f]; !known {
			winnerOf[best.f] = s.clearWinner(s.ofFunc[best.f])
		}
		if winnerOf[best.f] == best {
			winners = append(winners, best)
		}
	}
	for _, c := range winners {
		if c.clues&sameName != 0 || s.records[c.r].twin {
			s.assign(c.r, c.f, ByName)
		} else {
			s.assign(c.r, c.f, ByCalls)
		}
	}
}

// clearWinner returns the open candidate that clearly wins among rivals, or nil.
func (s *search) clearWinner(rivals []*candidate) (best *candidate) {
	for _, c := range rivals {
		if s.isOpen(c.pair) && (best == nil || c.score > best.score) {
			best = c
		}
	}
	if best == nil || best.score < minScore {
		return nil
	}
	for _, c := range rivals {
		if c.score > best.score-minMargin && s.isOpen(c.pair) && (c.f != best.f || !s.areBuilds(c.r, best.r)) {
			return nil
		}
	}
	return best
}

// sketchChanged makes the sketches that scoring will need.
func (s *search) sketchChanged() {
	var funcs []index.FuncID
	for _, c := range s.changed {
		if s.x.Funcs[c.f].Hash == s.bodies[c.r].Hash {
			c.similarity = 1
			continue
		}
		if _, known := s.recorded[c.r]; !known {
			s.recorded[c.r] = sketchOf(s.bodies[c.r].Blocks)
		}
		if _, known := s.built[c.f]; !known {
			s.built[c.f], funcs = nil, append(funcs, c.f)
		}
	}
	sketches := make([]sketch, len(funcs))
	s.workers.Each(len(funcs), func(worker, i int) {
		if g, _ := s.scratch[worker].Borrow(funcs[i]); g != nil {
			sketches[i] = sketchOf(s.scratch[worker].describeBlocks())
		}
	})
	for i, f := range funcs {
		s.built[f] = sketches[i]
	}
}

// score brings the scores of a record's candidates up to date.
func (s *search) score(r recordID) {
	var callees []index.FuncID
	for _, call := range s.bodies[r].Calls {
		if f := s.callee(call.Callee, call.CalleeRank); f != index.None {
			callees = append(callees, f)
		}
	}
	slices.Sort(callees)
	callees = slices.Compact(callees)
	for _, c := range s.ofRecord[r] {
		if !s.isOpen(c.pair) {
			continue
		}
		if c.similarity < 0 {
			c.similarity = similarity(s.recorded[r], s.built[c.f])
		}
		calls := calleesWorth * s.countCalled(c.f, callees) / max(len(callees), 1)
		c.score = int(100*c.similarity) + c.clues.worth() + calls
		// Tiny functions resemble each other by chance, so they need a clue from a name or a call.
		if s.records[r].size < distinctiveSize && c.clues&^sameLooseHash == 0 && calls == 0 {
			c.score = 0
		}
	}
}

// countCalled returns how many of the sorted callees f refers to.
func (s *search) countCalled(f index.FuncID, callees []index.FuncID) (n int) {
	called := make([]bool, len(callees))
	for part := range s.x.Parts(f) {
		for _, ref := range s.x.RefsOf(part) {
			if i, found := slices.BinarySearch(callees, ref.Func); found && !called[i] {
				called[i], n = true, n+1
			}
		}
	}
	return n
}
