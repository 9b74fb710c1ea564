package dwarf

import (
	"cmp"
	"slices"
	"sort"
	"sync"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// inlinedCopy is a copy of a function in place of a call.
type inlinedCopy struct {
	*addrmap.Inline
	// The symbols name a function that has no entry. They may be empty.
	callerSymbol, calleeSymbol string
	// namesakes are all the callee's symbols, if it has several.
	namesakes  []string
	callerCode []vaddr.InRange
	// callee is the unit that covers the callee, or nil.
	callee *member
}

// inlinedCopies are in the order of their calls, unless said otherwise.
type inlinedCopies []*inlinedCopy

func newCopies(x *index.Index, m *addrmap.Map) (copies inlinedCopies) {
	symbol := func(entry vaddr.In) string {
		if name := x.NameOf(x.EntryAt(entry)); name != nil {
			return x.Text(name)
		}
		return ""
	}
	for i := range m.Inlines {
		in := &m.Inlines[i]
		c := &inlinedCopy{Inline: in, callerSymbol: symbol(in.Caller), calleeSymbol: symbol(in.Callee)}
		for _, part := range x.Parts(x.EntryAt(in.Caller)) {
			c.callerCode = append(c.callerCode, part.Range())
		}
		copies = append(copies, c)
	}
	namesakes := symbolsOfCallees(x, m.Inlines)
	for _, c := range copies {
		c.namesakes = namesakes[c.Callee]
	}
	slices.SortFunc(copies, byCall)
	return copies
}

func byCall(a, b *inlinedCopy) int { return cmp.Compare(a.Call.Start, b.Call.Start) }

// within returns the bounds of the copies whose calls start in a range.
func (list inlinedCopies) within(r vaddr.InRange) (first, end int) {
	first = sort.Search(len(list), func(i int) bool { return list[i].Call.Start >= r.Start })
	for end = first; end < len(list) && list[end].Call.Start < r.End; {
		end++
	}
	return first, end
}

// of returns the copies of the functions that start in a range. The list must be in the order of the callees.
func (list inlinedCopies) of(r vaddr.InRange) inlinedCopies {
	list = list[sort.Search(len(list), func(i int) bool { return list[i].Callee >= r.Start }):]
	return list[:sort.Search(len(list), func(i int) bool { return list[i].Callee >= r.End })]
}

// at returns the copy for the call that holds addr, or nil.
func (list inlinedCopies) at(addr vaddr.In) *inlinedCopy {
	i := sort.Search(len(list), func(i int) bool { return list[i].Call.End > addr })
	if i == len(list) || !list[i].Call.Has(addr) {
		return nil
	}
	return list[i]
}

// assignCopies gives each copy to the units that cover its call. A caller that has
// no unit is adopted by that of a callee, so that a breakpoint on the callee is still hit.
func (u *updater) assignCopies() {
	copies := u.moves.inlines
	hasUnit := make([]bool, len(copies))
	for _, m := range u.infoUnits {
		m.browser = sync.OnceValues(func() (*browser, error) { return u.newBrowser(m) })
		for _, code := range vaddr.Merge(slices.Clone(m.code)) {
			for i, end := copies.within(code); i < end; i++ {
				m.inlines, hasUnit[i] = append(m.inlines, copies[i]), true
			}
			for _, c := range u.moves.byCallee.of(code) {
				if c.callee == nil {
					c.callee = m
					for _, p := range c.Pieces {
						m.copied = append(m.copied, vaddr.Sized(p.Old, max(p.OldSize, 1)))
					}
				}
			}
		}
		m.copied = vaddr.Merge(m.copied)
		m.hasMovedCode = m.hasMovedCode || len(m.copied) > 0
	}
	adopters := map[vaddr.In]*member{}
	for i, c := range copies {
		if !hasUnit[i] && c.callee != nil && adopters[c.Caller] == nil {
			adopters[c.Caller], c.callee.adopted = c.callee, append(c.callee.adopted, c.callerCode...)
		}
	}
	for i, c := range copies {
		if m := adopters[c.Caller]; m != nil && !hasUnit[i] {
			m.inlines = append(m.inlines, c)
		}
	}
	for _, m := range u.infoUnits {
		slices.SortFunc(m.inlines, byCall)
	}
}

// addScope collects the copy's code for a range of the callee. The entry is the copy of its first instruction.
func (c *inlinedCopy) addScope(t *translator, r vaddr.InRange) {
	entry, lowest := vaddr.Out(0), r.End
	for _, p := range c.Pieces {
		output, ok := clipCopied(p, r)
		if ok {
			t.collected = extend(t.collected, output)
		}
		if ok && p.Kind != addrmap.Added && p.Old < lowest {
			entry, lowest = output.Start, p.Old
		}
	}
	t.entry = cmp.Or(t.entry, entry)
}

// addLocation collects the copy's code in which a location holds that did so in a range of the callee.
// The callee never saw the return from a tail call, which overwrites its registers.
func (c *inlinedCopy) addLocation(t *translator, r vaddr.InRange) {
	for i, p := range c.Pieces {
		output, ok := clipCopied(p, r)
		if p.Kind == addrmap.TailCall {
			output.End = output.Start + 1
		}
		if ok && (p.Kind != addrmap.Added || i == 0 || c.Pieces[i-1].Kind != addrmap.TailCall) {
			t.collected = extend(t.collected, output)
		}
	}
}

func (c *inlinedCopy) makesCalls() bool {
	return slices.ContainsFunc(c.Pieces, func(p addrmap.Piece) bool { return p.Kind == addrmap.TailCall })
}

func clipCopied(p addrmap.Piece, r vaddr.InRange) (vaddr.OutRange, bool) {
	whole := piece{old: vaddr.Sized(p.Old, p.OldSize), new: vaddr.Sized(p.New, p.Size), kind: p.Kind}
	return whole.clip(r)
}
