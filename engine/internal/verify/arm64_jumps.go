package verify

import (
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// checkLabels follows the labels forwards to what is done with them, and the target of each jump back to where it comes from.
// It reports only what happens on a way that is sure, so it does not guess where an indirect jump leads.
func (w *arm64Worker) checkLabels(l *labelSet) error {
	if len(l.labels) == 0 {
		return nil
	}
	f := w.newFlow(l.function.home, &findings{})
	labels := f.findLabels(l)
	isLabel, isGiven := map[int]bool{}, map[int]bool{}
	for len(labels) > 0 {
		for _, v := range labels {
			isLabel[v.At] = true
		}
		readers := f.Readers(labels, a64.Sure, a64.Scratch)
		labels = nil
		for _, m := range readers {
			switch word := f.Words[m.At]; {
			case m.IsPassing:
				isGiven[m.At] = true
			case word.IsSum():
				return w.fault(f.addr(m.At), "does arithmetic on a label, whose distance from the others has changed")
			case word.Selects() && !isLabel[m.At]:
				labels = append(labels, a64.Value{At: m.At, Reg: word.Rd()})
			}
		}
	}
	return f.checkJumpTargets(l, isLabel, isGiven)
}

// findLabels returns the instructions that take a label, or load one from a word that is known to hold one.
func (f *valueFlow) findLabels(l *labelSet) (labels []a64.Value) {
	var pages, pointers []a64.Value
	take := func(i int, addr vaddr.In) {
		switch v := (a64.Value{At: i, Reg: f.Words[i].Rd()}); {
		case f.Words[i].IsMemoryAccess():
			if a, _ := f.Words[i].Access(); l.words[addr] && (f.Words[i].IsLiteralLoad() || a.Loads && a.MovesWords()) {
				labels = append(labels, v)
			}
		case l.labels[addr]:
			labels = append(labels, v)
		case l.words[addr]:
			pointers = append(pointers, v)
		}
	}
	for i, word := range f.Words {
		if f.loadsPage(i) {
			pages = append(pages, f.pageAt(i))
		} else if word.IsADR() && !f.w.isDispatchOrigin(f.addr(i)) || word.IsLiteralLoad() {
			take(i, a64.Target(word, f.addr(i)))
		}
	}
	for _, m := range f.Readers(pages, a64.Sure, a64.AlwaysLost) {
		if offset, ok := f.offsetAt(m); ok {
			page, _ := pagesOf(m.Of)
			take(m.At, vaddr.Add(page, offset))
		}
	}
	// GCC reaches other variables from the address of a table, so only an index surely stays in it.
	for _, m := range f.Readers(pointers, a64.Sure, a64.Scratch) {
		if a, _ := f.Words[m.At].Access(); a.Loads && a.MovesWords() && a.Base == m.Reg && a.Offset == 0 {
			labels = append(labels, a64.Value{At: m.At, Reg: a.Data[0]})
		}
	}
	return labels
}

// checkJumpTargets is told which instructions give a label, and which calls may be given one.
func (f *valueFlow) checkJumpTargets(l *labelSet, isLabel, isGiven map[int]bool) error {
	// A function with fewer labels than this probably finds its other targets as distances from them.
	const fewest = 3
	var targets []a64.Value
	for _, jump := range f.jumps {
		targets = append(targets, a64.Value{At: jump, Reg: f.Words[jump].Rn()})
	}
	for _, m := range f.Writers(targets, a64.Sure) {
		if m.At == a64.Outside || isLabel[m.At] {
			continue
		}
		jump, word := f.addr(m.Of.At), f.Words[m.At]
		switch a, _ := word.Access(); {
		case (word.IsSum() || word.Mixes()) && !f.completesTarget(m.At):
			return f.w.fault(jump, "jumps to an address that it calculates, but its labels have moved")
		case isGiven[m.At]:
			return f.w.fault(jump, "jumps to an address that a callee may count from one of its labels, which have moved")
		case a.Loads && !a.InFrame() && !a.HasIndex && len(l.labels) < fewest && len(l.words) == 0:
			return f.w.fault(jump, "jumps to an address from memory that may count from one of its labels, which have moved")
		}
	}
	return nil
}

// completesTarget reports whether instruction i is the last of a dispatch, or adds the rest to a page.
func (f *valueFlow) completesTarget(i int) bool {
	if word := f.Words[i]; word.AddsOffset() {
		return f.surelyHoldsPage(a64.Meeting{At: i, Reg: word.Rn()})
	}
	_, ok := a64.DispatchAt(f.w.in.At(f.addr(i) - 2*a64.Size))
	return ok
}
