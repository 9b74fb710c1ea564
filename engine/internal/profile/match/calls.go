package match

import (
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// followCalls finds the recorded calls in the function. It keeps the targets of the indirect
// ones, and returns what the direct ones say of their callees. p is nil if the blocks are the same.
func (m *matcher) followCalls(r *record, recorded *profile.Function, p *pairing) (hints []hint) {
	g := r.applied.Graph
	// Only an indirect call, or a call of a function that has no record yet, has anything to learn from the profile.
	needsProfile := func(c cfg.Call) bool { return c.Callee == index.None || !m.taken[c.Callee] && len(m.remaining) > 0 }
	if !slices.ContainsFunc(g.Calls, needsProfile) {
		return nil
	}
	for calls := recorded.Calls; len(calls) > 0; {
		n := 1
		for n < len(calls) && calls[n].Block == calls[0].Block {
			n++
		}
		was, block, sure := calls[:n], cfg.BlockID(calls[0].Block), true
		calls = calls[n:]
		if p != nil {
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
		if !slices.ContainsFunc(g.Calls[first:end], needsProfile) {
			continue
		}
		alignCalls(was, g.Calls[first:end], g.Blocks[block].Addr, func(was *profile.Call, is *cfg.Call) {
			if is.Callee == index.None {
				r.indirect = append(r.indirect, indirectCall{is.Addr, was.CalleeRank, was.Callee, was.Count})
			} else if sure && m.isFree(is.Callee) {
				if callee, found := m.recordNamed(was.Callee, was.CalleeRank); found && m.isUnmatched(callee) {
					hints = append(hints, hint{pair{callee, is.Callee}, sameSite})
				}
			}
		})
	}
	return hints
}

// alignCalls pairs one block's recorded calls with its present ones. If there are as many call sites, it
// goes by their order, and otherwise by the nearest offset. The numbers may differ even in unchanged
// code, since a profile lacks the calls whose targets it never learned.
func alignCalls(was []profile.Call, is []cfg.Call, start vaddr.In, visit func(*profile.Call, *cfg.Call)) {
	sites := 1
	for i := 1; i < len(was); i++ {
		if was[i].Offset != was[i-1].Offset {
			sites++
		}
	}
	distance := func(i, at int) vaddr.Offset {
		offset := vaddr.OffsetFrom(start, is[at].Addr)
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

// otherCallees looks for renamed callees of an edited function. It pairs each unmatched record that the
// function used to call with each function without a record that it calls now.
func (m *matcher) otherCallees(g *cfg.Graph, recorded *profile.Function) []hint {
	var lost []recordID
	for _, call := range recorded.Calls {
		if r, found := m.recordNamed(call.Callee, call.CalleeRank); found && m.isUnmatched(r) {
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
