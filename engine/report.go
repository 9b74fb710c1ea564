package engine

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/opt"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Report says what Optimize did.
type Report struct {
	// Binary is the input's file name, without its folder.
	Binary string `json:"binary"`
	// Executed counts the functions that the profile saw run, and Moved those of them that were laid out again.
	Executed int `json:"executed"`
	Moved    int `json:"moved"`
	// Share is the part of the executed code that was laid out again, from 0 to 1. A function
	// that stays has no counters, so it is taken to run through once for each call.
	Share float64 `json:"share"`
	// Uncounted is how many functions stay because the program looks at its own code, and may have run
	// without the profile showing it. Share knows nothing of them. Notes gives their reasons.
	Uncounted int `json:"uncounted"`
	// Left lists the executed functions that stay in place, the most called first.
	Left []LeftFunction `json:"left"`
	// TakenBranches counts direct jumps in the moved functions. HotPages counts the 4 KiB pages that hold their executed code.
	TakenBranches Change `json:"takenBranches"`
	HotPages      Change `json:"hotPages"`
	// Matching says how much of the profile fits the binary.
	Matching Matching `json:"matching"`
	// Warnings call for action, and are not in the summary.
	Warnings []string `json:"warnings"`
	// Hottest and Heat are filled in only if a report file is asked for, and Data if data is laid out.
	Hottest []HotFunction `json:"hottest"`
	Heat    HeatMap       `json:"heat"`
	Data    *DataReport   `json:"data,omitempty"`
	// Notes are what else the user should know.
	Notes []string `json:"notes"`
}

// LeftFunction is a function that was left alone.
type LeftFunction struct {
	Symbol
	Calls uint64 `json:"calls"`
	Why   string `json:"why"`
	// Fix is what would let it move, if anything simple would.
	Fix string `json:"fix,omitempty"`
}

// Change is a figure before and after the rewrite.
type Change struct {
	Before uint64 `json:"before"`
	After  uint64 `json:"after"`
}

func newReport(b *binary, matched *match.Result, text *opt.Text) *Report {
	r := &Report{Binary: filepath.Base(b.Path), Executed: len(matched.Functions), Moved: len(text.Hot), TakenBranches: Change{text.TakenBefore, text.TakenAfter}}
	var moved, left float64
	_, end := b.file.Extent()
	pages := make([]bool, end/elffile.PageSize+1)
	for i := range matched.Functions {
		f := &matched.Functions[i]
		if f.Graph == nil {
			left += float64(f.Counts.Entries) * float64(b.Index.Funcs[f.ID].Size)
			r.Left = append(r.Left, LeftFunction{newSymbol(b.Index, b.Index.NameOf(f.ID)), f.Counts.Entries, f.Stay.String(), f.Stay.Fix()})
			continue
		}
		moved += float64(opt.Work(f.Graph, &f.Counts))
		for id, block := range f.Graph.Blocks[:f.Graph.Hubs()] {
			for page := block.Addr / elffile.PageSize; f.Counts.Blocks[id] > 0 && page <= (block.Addr+block.Size-1)/elffile.PageSize; page++ {
				if !pages[page] {
					pages[page] = true
					r.HotPages.Before++
				}
			}
		}
	}
	if len(text.Hot) > 0 {
		first, last := text.Hot[0], text.Hot[len(text.Hot)-1]
		r.HotPages.After = uint64((last.Addr+last.Size()-1)/elffile.PageSize - first.Addr/elffile.PageSize + 1)
		r.Share = moved / max(moved+left, 1)
	}
	slices.SortStableFunc(r.Left, func(a, b LeftFunction) int { return cmp.Compare(b.Calls, a.Calls) })
	r.Matching, r.Notes = matchingOf(matched), notes(b.Index, matched)
	r.addUncounted(b.Index, matched.Uncounted(b.Index))
	return r
}

// addUncounted adds a note for each reason that the functions have to stay.
func (r *Report) addUncounted(x *index.Index, ids []index.FuncID) {
	r.Uncounted = len(ids)
	for len(ids) > 0 {
		name, why, before := printable(x.Spell(ids[0])), x.Funcs[ids[0]].Immovable, len(ids)
		ids = slices.DeleteFunc(ids, func(id index.FuncID) bool { return x.Funcs[id].Immovable == why })
		r.Notes = append(r.Notes, "left in place without counts, and may have run: "+describeLeft(name, before-len(ids), why.String(), why.Fix()))
	}
}

// describeLeft describes count functions that stay for one reason, by the name of the first.
func describeLeft(name string, count int, why, fix string) string {
	if count > 1 {
		name += fmt.Sprintf(" and %d more", count-1)
	}
	if fix != "" {
		why += "; " + fix
	}
	return name + " (" + why + ")"
}

func notes(x *index.Index, matched *match.Result) (notes []string) {
	needsRelocations := func(f match.Function) bool {
		return !x.Funcs[f.ID].Has(index.IsManaged) && (f.Graph != nil || f.Stay == index.UnknownTargets || f.Stay == index.OldCopyWouldRun)
	}
	if !x.HasRelocations && slices.ContainsFunc(matched.Functions, needsRelocations) {
		note := "linked without -Wl,--emit-relocs: with it, calls through pointers would skip a forwarding jump"
		if !x.KnowsPointers() {
			note += ", and functions with computed gotos could move"
		}
		notes = append(notes, note)
	}
	return notes
}

// Summary returns the report in a few lines.
func (r *Report) Summary() string {
	var text strings.Builder
	scope := "executed code"
	if r.Uncounted > 0 {
		scope = fmt.Sprintf("code with counts; %d more may have run", r.Uncounted)
	}
	fmt.Fprintf(&text, "optimized %d of %d executed functions, %.1f%% of the %s\n", r.Moved, r.Executed, 100*r.Share, scope)
	if r.Matching.Total > 0 {
		fmt.Fprintf(&text, "matched %v\n", r.Matching)
	}
	if r.TakenBranches.Before > 0 {
		fmt.Fprintf(&text, "taken branches: %v\n", r.TakenBranches)
	}
	fmt.Fprintf(&text, "hot pages: %v\n", r.HotPages)
	if r.Data != nil {
		text.WriteString(r.Data.summary())
	}
	var reasons []string
	byReason := map[string][]LeftFunction{}
	for _, f := range r.Left {
		if byReason[f.Why] == nil {
			reasons = append(reasons, f.Why)
		}
		byReason[f.Why] = append(byReason[f.Why], f)
	}
	for _, why := range reasons {
		list := byReason[why]
		fmt.Fprintf(&text, "left in place: %s\n", describeLeft(printable(list[0].Name), len(list), why, list[0].Fix))
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&text, "note: %s\n", note)
	}
	return text.String()
}

func (c Change) String() string {
	if c.Before == 0 {
		return fmt.Sprintf("%d -> %d", c.Before, c.After)
	}
	return fmt.Sprintf("%d -> %d (%+.1f%%)", c.Before, c.After, 100*(float64(c.After)/float64(c.Before)-1))
}

// printable keeps a symbol's name from sending control codes to a terminal.
func printable(name string) string {
	quoted := fmt.Sprintf("%q", name)
	return quoted[1 : len(quoted)-1]
}
