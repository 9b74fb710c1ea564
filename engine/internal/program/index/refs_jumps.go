package index

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

type functionSwitches struct {
	dispatches []arch.Dispatch
	why        Reason
}

// findSwitches proves the indirect jumps, and keeps each function in place that has one with no proof.
func (b *builder) findSwitches() {
	ids := b.jumpingFunctions()
	data := b.newJumpData(ids)
	results := make([]functionSwitches, len(ids))
	workers := b.newDecodeWorkers()
	b.workers.Each(len(ids), func(worker, i int) { results[i] = data.analyzeOrReuse(ids[i], &workers[worker]) })

	var all []arch.Dispatch
	for i, result := range results {
		all = append(all, result.dispatches...)
		if result.why == Movable {
			continue
		}
		b.keepInPlace(ids[i], result.why)
		// The labels of a function that is not understood may be data.
		for id, part := range b.Parts(ids[i]) {
			if len(b.LabelsOf(part)) > 0 && slices.ContainsFunc(b.RefsOf(id), func(ref Ref) bool { return ref.Use == Label }) {
				b.mark(id, Unpatchable)
			}
		}
	}
	b.boundTables(all, data.endOf)
}

// jumpingFunctions returns the functions whose indirect jumps need a proof: those that have one, use a thunk in place
// of one, or may hold an address inside themselves.
func (b *builder) jumpingFunctions() (ids []FuncID) {
	isThunk := make([]bool, len(b.Funcs))
	b.workers.Each(len(b.Funcs), func(_, i int) { isThunk[i] = b.Arch.IsJumpThunk(b.Code(&b.Funcs[i]), b.Funcs[i].Has(JumpsIndirectly)) })
	hasThunks := slices.Contains(isThunk, true)
	jumpsToThunk := func(ref Ref) bool { return ref.Use == Jump && ref.Func != None && isThunk[ref.Func] }
	chosen := make([]bool, len(b.Funcs))
	b.workers.Each(len(b.Funcs), func(_, i int) {
		f := &b.Funcs[i]
		chosen[i] = f.Has(JumpsIndirectly) || hasThunks && slices.ContainsFunc(b.RefsOf(FuncID(i)), jumpsToThunk) ||
			!b.KnowsPointers() && !f.Has(PointersKnown) && b.holdsOwnAddress(FuncID(i))
	})
	for id := range FuncID(len(b.Funcs)) {
		chosen[b.Owner(id)] = chosen[b.Owner(id)] || chosen[id]
	}
	for id := range FuncID(len(b.Funcs)) {
		if f := &b.Funcs[id]; chosen[id] && f.Parent == None && !f.Has(Unpatchable|JumpsByLabels) {
			ids = append(ids, id)
		}
	}
	return ids
}

// holdsOwnAddress reports whether any four bytes of a range spell an address inside it or its parent.
func (b *builder) holdsOwnAddress(id FuncID) bool {
	f, owner := &b.Funcs[id], &b.Funcs[b.Owner(id)]
	for code := b.Code(f); len(code) >= 4; code = code[1:] {
		if word := b.addressEndingIn(code); f.Range().Has(word) || owner.Range().Has(word) {
			return true
		}
	}
	return false
}

// jumpData finds the tables and the stored labels of the functions that jump indirectly.
type jumpData struct {
	*builder
	// starts are the addresses that those functions refer to, in order. Tables have no symbols, so each is taken to
	// end at the next of these.
	starts []vaddr.In
	// labelWords holds the words in data with each function's labels, in address order.
	labelWords map[FuncID][]labelWord
}

type labelWord struct{ place, label vaddr.In }

func (b *builder) newJumpData(ids []FuncID) *jumpData {
	d := &jumpData{builder: b, labelWords: map[FuncID][]labelWord{}}
	starts := make([][]vaddr.In, b.workers.Count())
	b.workers.Each(len(ids), func(worker, i int) {
		found := starts[worker]
		for part := range b.Parts(ids[i]) {
			for _, ref := range b.RefsOf(part) {
				if ref.Use == Address || ref.Use == Read && !ref.Field.IsRelative() {
					found = append(found, ref.Target)
				}
			}
		}
		starts[worker] = found
	})
	d.starts = sortedBy(slices.Concat(starts...), func(addr *vaddr.In) vaddr.In { return *addr }, cmp.Compare)
	d.starts = slices.Compact(d.starts)
	for i := range b.Pointers {
		if ref := &b.Pointers[i]; ref.Use == Label {
			owner := b.Owner(b.RangeAt(ref.Target))
			d.labelWords[owner] = append(d.labelWords[owner], labelWord{b.SlotOf(ref), ref.Target})
		}
	}
	for owner, words := range d.labelWords {
		slices.SortFunc(words, func(a, b labelWord) int { return cmp.Compare(a.place, b.place) })
		d.labelWords[owner] = slices.Compact(words)
	}
	return d
}

// endOf returns where the variable at addr seems to end.
func (d *jumpData) endOf(addr vaddr.In) vaddr.In {
	if next, _ := slices.BinarySearch(d.starts, addr+1); next < len(d.starts) {
		return d.starts[next]
	}
	return vaddr.Limit
}

// analyze proves one function's indirect jumps. It returns its switches, and the reason why it can't move if there is
// one.
func (d *jumpData) analyze(id FuncID, listing arch.Decoder) functionSwitches {
	if !d.List(id, listing) {
		return functionSwitches{why: Undecodable}
	}
	c := &arch.Context{
		Absolute: !d.File.IsPIC(),
		IsWritable: func(addr vaddr.In) bool {
			s := d.File.SectionAt(addr)
			return s != nil && s.Has(elf.SHF_WRITE)
		},
		Cases:        func(t arch.Table, limit uint32) []int { return d.cases(&t, limit, listing.Find) },
		NeverReturns: d.NeverReturns,
		StoredLabels: func(addr vaddr.In, whole bool) []int { return d.storedLabels(d.labelWords[id], addr, whole, listing) },
	}
	// With no relocations, a label in an immediate would keep its old value.
	hidesLabels := !d.KnowsPointers() && listing.NamesOwnCode()
	if !d.Funcs[id].Has(JumpsIndirectly) {
		if hidesLabels {
			return functionSwitches{why: InnerAddress}
		} else if listing.NamesTable(c) {
			return functionSwitches{why: ComputedJump}
		}
		return functionSwitches{}
	}
	hasAnchor := d.collectLabels(id, listing, c)
	jumps := listing.ProveJumps(c)
	result := functionSwitches{dispatches: jumps.Dispatches}
	switch {
	// The large code model works a label out from the GOT, in a field that is never patched.
	case jumps.LabelArithmetic, jumps.Computed && len(c.LabelSites) > 0, hasAnchor && len(c.Labels) > 0:
		result.why = LabelArithmetic
	case jumps.Computed:
		result.why = ComputedJump
	case hidesLabels, len(c.LabelSites) > 0 && !d.KnowsPointers():
		result.why = UnknownTargets
	}
	return result
}

// collectLabels gives c the function's labels, and reports whether the function finds the GOT from its own address.
func (d *jumpData) collectLabels(id FuncID, listing arch.Decoder, c *arch.Context) (hasAnchor bool) {
	for partID, part := range d.Parts(id) {
		for _, label := range d.LabelsOf(part) {
			if position, _ := listing.Find(label); position >= 0 {
				c.Labels = append(c.Labels, position)
			}
		}
		for _, ref := range d.RefsOf(partID) {
			if ref.Use == Label {
				c.LabelSites = append(c.LabelSites, ref.Site)
			} else if ref.Use == Address && ref.Func == None && part.Range().Has(ref.Target) {
				hasAnchor = hasAnchor || d.isAnchor(ref.Target)
			}
		}
	}
	return hasAnchor
}

// storedLabels returns the positions in listing of the labels that are stored at addr: in the whole variable, or else
// only in its first word.
func (d *jumpData) storedLabels(words []labelWord, addr vaddr.In, whole bool, listing arch.Decoder) (labels []int) {
	// An array of 256 labels may start with unused elements.
	const maxLead = 256 * 8
	first, exact := slices.BinarySearchFunc(words, addr, func(w labelWord, addr vaddr.In) int { return cmp.Compare(w.place, addr) })
	if first == len(words) || !exact && (!whole || words[first].place-addr >= maxLead) {
		return nil
	}
	end := addr + 1
	if whole {
		end = d.endOf(addr)
	}
	for _, word := range words[first:] {
		if word.place >= end {
			break
		}
		if position, _ := listing.Find(word.label); position >= 0 {
			labels = append(labels, position)
		}
	}
	return labels
}

// cases returns the positions that a table's entries lead to, by a find like that of a listing. It stops at the first
// entry that can't belong to the table, or after limit cases unless that is 0.
func (d *jumpData) cases(t *arch.Table, limit uint32, find func(vaddr.In) (position int, inside bool)) (cases []int) {
	const maxForeignRun, usualCases = 64, 512
	section := d.File.SectionAt(t.Addr)
	if section == nil || section.Data == nil || section.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) {
		return nil
	}
	data := d.File.At(t.Addr)
	count := uint32(1)
	for i, foreign := uint32(0), 0; i < count && foreign < maxForeignRun && (limit == 0 || len(cases) < int(limit)); i++ {
		target := t.Target(data, d.File.Base, i)
		position, inside := find(target)
		switch {
		case position > 0: // with only the entry, it is a table of functions
			cases, foreign = append(cases, position), 0
		case inside && position < 0 || !d.isCodeAddress(target) || t.CountsFromCode() && !d.mayBeCase(t, target):
			return cases
		default:
			foreign++
		}
		// Finding the end takes a search, which is put off until the first entry has shown that this may be a table.
		if i == 0 {
			count = vaddr.Distance(t.Addr, min(d.endOf(t.Addr), d.objectAfter(t))) / uint32(t.EntrySize)
			if len(cases) > 0 && limit == 0 {
				cases = slices.Grow(cases, int(min(count, usualCases)))
			}
		}
	}
	return cases
}
