package match

import (
	"maps"
	"slices"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// distinctiveSize is the size in bytes below which unrelated functions often have the same opcodes.
const distinctiveSize = 24

// matchHashes matches a record and a function if no other on either side has their strict hash.
// Where several do, or the code is tiny, they become candidates for the search.
func (m *matcher) matchHashes(s *search) {
	for _, g := range m.groupByHash(func(strict, _ uint64) uint64 { return strict }) {
		if m.records[g.records[0]].size < distinctiveSize || !m.settle(g, false) {
			s.proposeAll(g.records, g.funcs, 0)
			continue
		}
		for _, r := range g.records {
			m.records[r].Step = ByHash
		}
	}
	m.followBuilds(m.unmatchedNonTwins())
}

func (m *matcher) groupByHash(choose func(strict, loose uint64) uint64) []group {
	records := m.unmatchedNonTwins()
	if len(records) == 0 {
		return nil
	}
	var symbols []symbol
	for f := range index.FuncID(len(m.x.Funcs)) {
		if m.isFree(f) {
			symbols = append(symbols, symbol{identity{hash: choose(m.x.Funcs[f].Hash, m.x.Funcs[f].LooseHash)}, f})
		}
	}
	identityOf := func(r recordID) identity {
		header := m.p.Header(r)
		return identity{hash: choose(header.Hash, header.LooseHash)}
	}
	return groupBy(records, identityOf, symbols, func(id identity) identity { return id })
}

// proposeLookalikes finds candidates that no caller leads to: by the loose hash, and by the hashes of their blocks.
func (s *search) proposeLookalikes() {
	for _, g := range s.groupByHash(func(_, loose uint64) uint64 { return loose }) {
		s.proposeAll(g.records, g.funcs, sameLooseHash)
	}
	// Comparing blocks means decoding every unmatched function, so it is done only if this share of the counts is at stake.
	const worthSearching = 0.005
	var total, wanted float64
	for r := range s.records {
		total += float64(s.records[r].Total)
	}
	owners := map[uint32][]recordID{}
	for _, r := range s.unmatchedNonTwins() {
		for _, hash := range rareHashes(s.bodies[r].Blocks) {
			owners[hash] = append(owners[hash], r)
		}
		if s.records[r].size >= distinctiveSize {
			wanted += float64(s.records[r].Total)
		}
	}
	if wanted <= worthSearching*total {
		return
	}
	found := make([][]recordID, len(s.x.Funcs))
	s.workers.Each(len(found), func(worker, f int) {
		if builder := &s.scratch[worker]; s.isFree(index.FuncID(f)) {
			if g, _ := builder.Borrow(index.FuncID(f)); g != nil {
				found[f] = recordsSharing(rareHashes(builder.describeBlocks()), owners)
			}
		}
	})
	for f, records := range found {
		for _, r := range records {
			s.propose(r, index.FuncID(f), 0)
		}
	}
}

// rareHashes returns the loose hashes of the blocks that are long enough to tell something.
func rareHashes(blocks []profile.Block) (hashes []uint32) {
	const minSize = 12
	for _, block := range blocks {
		if block.Size >= minSize {
			hashes = append(hashes, block.LooseHash)
		}
	}
	slices.Sort(hashes)
	return slices.Compact(hashes)
}

// recordsSharing returns the records that have at least a quarter of the hashes. A hash that many records have is ignored.
func recordsSharing(hashes []uint32, owners map[uint32][]recordID) []recordID {
	const common, part = 16, 4
	shared := map[recordID]int{}
	for _, hash := range hashes {
		if len(owners[hash]) <= common {
			for _, r := range owners[hash] {
				shared[r]++
			}
		}
	}
	maps.DeleteFunc(shared, func(_ recordID, n int) bool { return n*part < len(hashes) })
	return slices.Sorted(maps.Keys(shared))
}
