package match

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/ingest"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// read decodes a record, and notes its size and the sum of its counts.
func (m *matcher) read(id recordID, recorded *profile.Function) error {
	if err := m.p.Decode(id, recorded); err != nil {
		return err
	}
	total, size := recorded.Entries, uint32(0)
	for i := range recorded.Blocks {
		total, size = profile.Add(total, recorded.Blocks[i].Count), size+recorded.Blocks[i].Size
	}
	if !recorded.Bound() {
		const instructionsPerBlock = 5
		total = max(total, uint64(min(ingest.Weight(recorded)/instructionsPerBlock, 1<<63)))
	}
	m.records[id].Total, m.records[id].size = total, size
	return nil
}

// applyPending puts the counts of the newly matched records on their functions' graphs.
// It returns the clues that their calls give about other records.
func (m *matcher) applyPending() ([]hint, error) {
	// Each is function<<32 | record. Sorted, they read the code and its unwind tables front to back.
	order := make([]uint64, len(m.pending))
	for i, r := range m.pending {
		order[i] = uint64(m.records[r].Func)<<32 | uint64(r)
	}
	slices.Sort(order)
	m.pending = m.pending[:0]
	hints := make([][]hint, len(order))
	err := m.workers.Try(len(order), func(worker, i int) error {
		id, s := recordID(uint32(order[i])), &m.scratch[worker]
		err := m.read(id, &s.recorded)
		if err == nil {
			hints[i] = m.apply(&m.records[id], s)
		}
		return err
	})
	return slices.Concat(hints...), err
}

func (m *matcher) apply(r *record, s *scratch) []hint {
	f, recorded := &r.applied, &s.recorded
	f.ID, f.Counts = r.Func, cfg.Counts{Entries: recorded.Entries, Sampled: recorded.Sampled}
	f.Graph, f.Immovable = s.Build(f.ID)
	r.Matched, r.similarity = r.Total, 1
	unchanged := m.x.Funcs[f.ID].Hash == recorded.Hash
	switch {
	case f.Graph == nil:
		f.RecordedWork = recordedWork(recorded)
		if !unchanged {
			r.similarity = 0
		}
		return nil
	case !recorded.Bound():
		guessCounts(f.Graph, &f.Counts)
		f.Guessed = true
		return nil
	case unchanged && copyCounts(f.Graph, recorded, &f.Counts):
		return m.followCalls(r, recorded, nil)
	}
	if r.Step == ByName {
		r.Step = ByBlocks
	}
	blocks := s.describeBlocks()
	r.similarity = similarity(sketchOf(recorded.Blocks), sketchOf(blocks))
	p := pairBlocks(m.recordedGraph(recorded), builtGraph(f.Graph, blocks))
	inferCounts(f.Graph, p, &f.Counts)
	r.Matched = min(r.Total, profile.Add(recorded.Entries, p.recovered(r.similarity >= related)))
	return append(m.followCalls(r, recorded, p), m.otherCallees(f.Graph, recorded)...)
}

func recordedWork(recorded *profile.Function) (bytes float64) {
	const bytesPerInstruction = 4
	if !recorded.Bound() {
		return (ingest.Weight(recorded) - float64(recorded.Entries)) * bytesPerInstruction
	}
	for _, block := range recorded.Blocks {
		bytes += float64(block.Count) * float64(block.Size)
	}
	return bytes
}

// copyCounts reports whether the two graphs are the same, and if so has copied the counts.
func copyCounts(g *cfg.Graph, recorded *profile.Function, counts *cfg.Counts) bool {
	if len(recorded.Blocks) != len(g.Blocks) {
		return false
	}
	all := make([]uint64, len(g.Blocks)+len(g.Edges))
	counts.Blocks, counts.Edges = all[:len(g.Blocks):len(g.Blocks)], all[len(g.Blocks):]
	edges := recorded.Edges
	for id := range cfg.BlockID(len(g.Blocks)) {
		counts.Blocks[id] = recorded.Blocks[id].Count
		left, exit := counts.Blocks[id], -1
		// Go's jump back to the entry, once the stack has grown, is an edge or leaves the function. That
		// depends on whether the program has the function's address, which the hash does not cover.
		if i, end := g.Out(id); end == i+1 && (g.Edges[i].To == 0 || g.Edges[i].To == cfg.Exit) {
			if len(edges) > 0 && edges[0].From == uint32(id) && edges[0].To == 0 {
				left, edges = edges[0].Count, edges[1:]
			}
			counts.Edges[i] = left
			continue
		}
		for i, end := g.Out(id); i < end; i++ {
			if g.Edges[i].To == cfg.Exit {
				exit = i
				continue
			}
			if len(edges) == 0 || edges[0].From != uint32(id) || edges[0].To != uint32(g.Edges[i].To) {
				return false
			}
			counts.Edges[i], left, edges = edges[0].Count, left-min(left, edges[0].Count), edges[1:]
		}
		if exit >= 0 {
			counts.Edges[exit] = left
		}
	}
	return len(edges) == 0
}

// indirectCall is a recorded target of the call at addr. Its function is known only when all are matched.
type indirectCall struct {
	addr   vaddr.In
	rank   uint32
	callee string
	count  uint64
}

func (m *matcher) resolveIndirect(r *record) {
	for _, call := range r.indirect {
		if callee := m.callee(call.callee, call.rank); callee != index.None {
			r.applied.Counts.Indirect = append(r.applied.Counts.Indirect, cfg.CallCount{Addr: call.addr, Callee: callee, Count: call.count})
		}
	}
}
