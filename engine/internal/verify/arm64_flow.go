package verify

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// findings are what the first stage has found, each in the order of the input's addresses.
type findings struct {
	switches []switchUse
	seams    []vaddr.In
	// labels are the uses of addresses that no symbol has.
	labels []use
}

// within returns the elements of a sorted list whose addresses lie in a range.
func within[T any](list []T, r vaddr.InRange, addr func(T) vaddr.In) []T {
	list = list[sort.Search(len(list), func(i int) bool { return addr(list[i]) >= r.Start }):]
	return list[:sort.Search(len(list), func(i int) bool { return addr(list[i]) >= r.End })]
}

// valueFlow follows values through one function of the input.
type valueFlow struct {
	*a64.Graph
	w     *arm64Worker
	found *findings
	// parts are whole words, in address order.
	parts []vaddr.InRange
	// switches are those that have been replaced. taken are the addresses that only this walk has found.
	switches []switchUse
	taken    []use
	// jumps are the indirect jumps, and dispatched says of some that they belong to a switch.
	jumps      []int
	dispatched map[int]bool
}

// newFlow reads the function that starts with home into the worker's graph.
func (w *arm64Worker) newFlow(home *codeRange, found *findings) *valueFlow {
	f := &valueFlow{Graph: &w.graph, w: w, found: found}
	f.Reset()
	for _, part := range w.partsOf(home) {
		part.Start = min(elffile.AlignUp(part.Start, a64.Size), part.End)
		first := len(f.Words)
		f.Add(uint32(part.Start), w.in.bytes(part.Start, part.Size()))
		f.parts, f.switches = append(f.parts, part), append(f.switches, within(found.switches, part, func(s switchUse) vaddr.In { return s.site })...)
		for i := first; i < len(f.Words); i++ {
			switch addr, word := vaddr.Add(part.Start, uint32(i-first)*a64.Size), f.Words[i]; {
			case w.literals.Has(addr):
				f.Words[i] = 0
			case word.IsSimple():
			case word.Flow() == a64.IndirectJump:
				f.jumps = append(f.jumps, i)
			case word.Flow() == a64.Jump && !part.Has(a64.Target(word, addr)):
				f.Words[i], _ = w.veneerAt(addr, word)
			}
		}
	}
	f.Finish()
	f.Entry, _ = f.Find(uint32(home.Start))
	f.Returns = w.returns
	return f
}

// partsOf adds to a function that has stayed the cold parts that it jumps to, unless relocations show their halves.
func (w *arm64Worker) partsOf(home *codeRange) []vaddr.InRange {
	if home.owner != nil {
		return home.owner.parts
	}
	parts := []vaddr.InRange{home.InRange}
	for addr := elffile.AlignUp(home.Start, a64.Size); addr < home.End && !w.hasRelocations; addr += a64.Size {
		word := w.oldWord(addr)
		if flow, target := word.Flow(), a64.Target(word, addr); flow != a64.Jump && flow != a64.CondJump || home.Has(target) {
			continue
		} else if r := w.rangeAt(target); r != nil && r.owner == nil && strings.Contains(w.in.Symbols.Name(r.symbol), ".cold") && !slices.Contains(parts, r.InRange) {
			parts = append(parts, r.InRange)
		}
	}
	slices.SortFunc(parts, func(a, b vaddr.InRange) int { return cmp.Compare(a.Start, b.Start) })
	return parts
}

func (f *valueFlow) addr(i int) vaddr.In { return vaddr.In(f.Addr(i)) }

func (f *valueFlow) linkTo(from int, addr vaddr.In, c a64.Certainty) {
	if to, ok := f.Find(uint32(addr)); ok {
		f.Link(from, to, c)
	}
}

// linkLikelyTargets adds the ways to the cases of the replaced switches, and to the labels that have moved.
func (f *valueFlow) linkLikelyTargets() {
	if len(f.jumps) == 0 {
		return
	}
	f.dispatched = map[int]bool{}
	hubs := map[int]int{}
	for _, s := range f.switches {
		hub, known := hubs[s.table]
		if !known {
			hub = f.AddHub()
			hubs[s.table] = hub
			for n := range f.w.usedEntries(s) {
				old, _ := f.w.entry(s, n)
				f.linkTo(hub, old, a64.Likely)
			}
		}
		first, _ := f.Find(uint32(s.site))
		f.linkDispatch(first, hub, a64.Likely)
	}
	f.linkLabels(a64.Likely)
}

// linkDispatch leads the jumps to the target of the dispatch at first to a hub.
func (f *valueFlow) linkDispatch(first, hub int, c a64.Certainty) {
	sum := first + a64.DispatchLength - 1
	for _, m := range f.Readers([]a64.Value{{At: sum, Reg: f.Words[sum].Rd()}}, a64.Sure, a64.Scratch) {
		if f.Words[m.At].Flow() == a64.IndirectJump {
			f.Link(m.At, hub, c)
			f.dispatched[m.At] = true
		}
	}
}

// linkLabels leads the jumps that may stay in the function to its labels: to those that have moved if that is to be likely, and else to the others.
func (f *valueFlow) linkLabels(c a64.Certainty) (hub int) {
	hub = f.AddHub()
	labels := slices.Clone(f.taken)
	for _, part := range f.parts {
		labels = append(labels, within(f.found.labels, part, func(u use) vaddr.In { return u.old })...)
	}
	for i, u := range labels {
		if same(u.old, u.now) == (c == a64.Doubtful) && (i == 0 || labels[i-1].old != u.old) && !f.w.landmarks.Has(u.old) {
			f.linkTo(hub, u.old, c)
		}
	}
	for _, jump := range f.jumps {
		if c == a64.Doubtful || !f.dispatched[jump] && !f.leavesFrame(jump) {
			f.Link(jump, hub, c)
		}
	}
	return hub
}

// leavesFrame reports whether the instructions that run straight to a jump take the frame down, as before a tail call.
func (f *valueFlow) leavesFrame(jump int) bool {
	const reach = 16
	for i := jump - 1; i >= max(jump-reach, 0) && !f.Words[i].Flow().Stops() && !f.Words[i].Flow().IsCall(); i-- {
		if _, writes := f.Words[i].Registers(); writes.Has(a64.SP) || writes.Has(a64.LR) {
			return true
		}
	}
	return false
}

// linkDoubtfulTargets adds the ways to landing pads, and guesses those from the jumps whose targets are not known.
func (f *valueFlow) linkDoubtfulTargets() {
	for _, part := range f.parts {
		for _, s := range f.w.callSites(part.Start) {
			for addr := max(f.w.in.Address(s.begin), part.Start); s.pad != 0 && addr < min(f.w.in.Address(s.limit), part.End); addr += a64.Size {
				if i, ok := f.Find(uint32(addr)); ok && f.Words[i].Flow().IsCall() {
					f.linkTo(i, f.w.in.Address(s.pad), a64.Doubtful)
				}
			}
		}
	}
	if len(f.jumps) == 0 {
		return
	}
	hub := f.linkLabels(a64.Doubtful)
	hubs := map[vaddr.In]int{}
	for i := 0; i+a64.DispatchLength <= len(f.Words); i++ {
		if !f.Words[i].IsADR() && !f.Words[i+1].IsADR() {
			continue
		}
		if d, ok := a64.ReadDispatch(f.Words[i], f.Words[i+1], f.Words[i+2]); ok {
			f.guessCases(i, d, hubs)
		}
	}
	// Something must lead to the code that nothing is seen to.
	for i := 1; i < len(f.Words); i++ {
		if word := f.Words[i]; !f.IsJoin(i) && word != a64.Nop && !word.IsFiller() && f.LastBefore(i).Flow().Stops() {
			f.Link(hub, i, a64.Doubtful)
		}
	}
}

// guessCases reads the old table of a dispatch. Without a bound, nearly any bytes look like entries, so it
// then takes only those that lead to just after a call, which would otherwise pass for the only way there.
func (f *valueFlow) guessCases(first int, d a64.Dispatch, hubs map[vaddr.In]int) {
	const longest = 4096
	tables := f.addressesIn([]a64.Value{{At: first + d.LoadAt, Reg: d.Load.Rn()}}, a64.Sure)
	i := slices.IndexFunc(tables, func(addr vaddr.In) bool { return addr != a64.Nowhere })
	if i < 0 {
		return
	}
	hub, known := hubs[tables[i]]
	if !known {
		hub = f.AddHub()
		hubs[tables[i]] = hub
		origin, bound := a64.Target(d.Origin, f.addr(first+1-d.LoadAt)), d.Bound(f.Words[:first])
		for n := range cmp.Or(bound, longest) {
			distance, _ := d.Distance(f.w.in.At(tables[i]), n)
			to, ok := f.Find(uint32(origin) + uint32(distance))
			if !ok && bound == 0 {
				break
			}
			if ok && (bound > 0 || f.LastBefore(to).Flow().IsCall()) {
				f.Link(hub, to, a64.Doubtful)
			}
		}
	}
	f.linkDispatch(first, hub, a64.Doubtful)
}

// addressesIn returns the addresses that some registers may hold in the input, with Nowhere for any other value.
func (f *valueFlow) addressesIn(values []a64.Value, least a64.Certainty) (addrs []vaddr.In) {
	const longestChain = 4
	// A tag is what is added to the value on its way.
	for range longestChain {
		var sums []a64.Value
		for _, m := range f.Writers(values, least) {
			word := a64.Nop
			if m.At != a64.Outside {
				word = f.Words[m.At]
			}
			if addend, isSum := word.Addend(); isSum && word.Rn() != a64.SP {
				sums = append(sums, a64.Value{At: m.At, Reg: word.Rn(), Tag: m.Of.Tag + uint64(addend)})
			} else if word.IsADR() || word.IsADRP() {
				addrs = append(addrs, vaddr.Add(a64.Target(word, f.addr(m.At)), uint32(m.Of.Tag)))
			} else {
				addrs = append(addrs, a64.Nowhere)
			}
		}
		if values = sums; len(values) == 0 {
			return addrs
		}
	}
	return append(addrs, a64.Nowhere)
}
