package match

import (
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// followCalls finds the recorded calls in the function. It keeps the targets of the indirect
// ones, and returns what the direct ones say of their callees. p is nil if the blocks are the same.
func (m *matcher) followCalls(r *record, recorded *profile.Function, p *pairing) (hints []hint) {
	g := r.laid.Graph
	isNews := func(c cfg.Call) bool { return c.Callee == index.None || !m.taken[c.Callee] && len(m.left) > 0 }
	if !slices.ContainsFunc(g.Calls, isNews) {
		return nil
	}
	for calls := recorded.Calls; len(calls) > 0; {
		n := 1
		for n < len(calls) && calls[n].Block == calls[0].Block {
			n++
		}
		was, block, sure := calls[:n], cfg.BlockID(calls[0].Block), true
		if calls = calls[n:]; p != nil {
			if block = cfg.BlockID(p.old.partner[block]); block == unpaired {
				continue
			}
			sure = p.how[block] >= byLooseHash
		}
		first := sort.Search(len(g.Calls), func(i int) bool { return g.Calls[i].Block >= block })
		end := first
		for end < len(g.Calls) && g.Calls[end].Block == block {
			end++
		}
		if !slices.ContainsFunc(g.Calls[first:end], isNews) {
			continue
		}
		alignCalls(was, g.Calls[first:end], g.Blocks[block].Addr, func(was *profile.Call, is *cfg.Call) {
			if is.Callee == index.None {
				r.indirect = append(r.indirect, indirectCall{is.Addr, was.CalleeRank, was.Callee, was.Count})
			} else if sure && m.isFree(is.Callee) {
				if callee, found := m.recordNamed(was.Callee, was.CalleeRank); found && m.isLeft(callee) {
					hints = append(hints, hint{pair{callee, is.Callee}, sameSite})
				}
			}
		})
	}
	return hints
}

// alignCalls pairs one block's recorded calls with its present ones: in order if there are as
// many, and otherwise by their offsets. A profile lacks the calls whose targets it never learned.
func alignCalls(was []profile.Call, is []cfg.Call, start uint32, visit func(*profile.Call, *cfg.Call)) {
	sites := 1
	for i := 1; i < len(was); i++ {
		if was[i].Offset != was[i-1].Offset {
			sites++
		}
	}
	distance := func(i, at int) uint32 {
		offset := is[at].Addr - start
		return max(offset, was[i].Offset) - min(offset, was[i].Offset)
	}
	at := 0
	for i := range was {
		if sites != len(is) {
			for at+1 < len(is) && distance(i, at+1) < distance(i, at) {
				at++
			}
		} else if i > 0 && was[i].Offset != was[i-1].Offset {
			at++
		}
		visit(&was[i], &is[at])
	}
}

// otherCallees proposes each callee of an edited function that has no record for each one that it has lost.
func (m *matcher) otherCallees(g *cfg.Graph, recorded *profile.Function) []hint {
	var lost []recordID
	for _, call := range recorded.Calls {
		if r, found := m.recordNamed(call.Callee, call.CalleeRank); found && m.isLeft(r) {
			lost = append(lost, r)
		}
	}
	var gained []index.FuncID
	for _, call := range g.Calls {
		if m.isFree(call.Callee) {
			gained = append(gained, call.Callee)
		}
	}
	slices.Sort(lost)
	slices.Sort(gained)
	return hintsFor(slices.Compact(lost), slices.Compact(gained), sameCaller)
}
