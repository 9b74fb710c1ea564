package match

import (
	"slices"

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

// layFresh lays the counts of the newly settled records over their functions. It returns what their calls say of others.
func (m *matcher) layFresh() ([]hint, error) {
	// In address order, the code and its unwind tables are read front to back.
	order := make([]uint64, len(m.fresh))
	for i, r := range m.fresh {
		order[i] = uint64(m.records[r].Func)<<32 | uint64(r)
	}
	slices.Sort(order)
	m.fresh = m.fresh[:0]
	hints := make([][]hint, len(order))
	err := m.workers.Try(len(order), func(worker, i int) error {
		id, s := recordID(uint32(order[i])), &m.scratch[worker]
		err := m.read(id, &s.recorded)
		if err == nil {
			hints[i] = m.lay(&m.records[id], s)
		}
		return err
	})
	return slices.Concat(hints...), err
}

func (m *matcher) lay(r *record, s *scratch) []hint {
	f, recorded := &r.laid, &s.recorded
	f.ID, f.Counts = r.Func, cfg.Counts{Entries: recorded.Entries, Sampled: recorded.Sampled}
	f.Graph, f.Immovable = s.Build(f.ID)
	r.Matched, r.likeness = r.Total, 1
	unchanged := m.x.Funcs[f.ID].Hash == recorded.Hash
	switch {
	case f.Graph == nil:
		if !unchanged {
			r.likeness = 0
		}
		return nil
	case !recorded.Bound():
		guessCounts(f.Graph, &f.Counts)
		return nil
	case unchanged && copyCounts(f.Graph, recorded, &f.Counts):
		return m.followCalls(r, recorded, nil)
	}
	if r.Step == ByName {
		r.Step = ByBlocks
	}
	blocks := s.ProfileBlocks()
	r.likeness = likeness(sketchOf(recorded.Blocks), sketchOf(blocks))
	p := pairBlocks(m.recordedOutline(recorded), builtOutline(f.Graph, blocks))
	inferCounts(f.Graph, p, &f.Counts)
	r.Matched = min(r.Total, profile.Add(recorded.Entries, p.recovered(r.likeness >= related)))
	return append(m.followCalls(r, recorded, p), m.otherCallees(f.Graph, recorded)...)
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
	addr, rank uint32
	callee     string
	count      uint64
}

func (m *matcher) resolveIndirect(r *record) {
	for _, call := range r.indirect {
		if callee := m.callee(call.callee, call.rank); callee != index.None {
			r.laid.Counts.Indirect = append(r.laid.Counts.Indirect, cfg.CallCount{Addr: call.addr, Callee: callee, Count: call.count})
		}
	}
}
