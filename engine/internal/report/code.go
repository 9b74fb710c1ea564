package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Code is what became of a binary's code.
type Code struct {
	Index   *index.Index
	Matched *match.Result
	// Moved counts the functions that were laid out again.
	Moved int
	// TakenBranches counts the jumps that the profile takes in those functions.
	TakenBranches Change
	Inlining      Inlining
}

// New returns the report on the binary of the given name, without the parts that AddHotCode, AddHeat and AddData fill in.
func New(binary string, c Code) *Report {
	x, matched := c.Index, c.Matched
	// mold gives each entry of the PLT a function's symbol.
	executed := slices.DeleteFunc(slices.Clone(matched.Functions), func(f match.Function) bool {
		return f.Graph == nil && x.File.SectionAt(x.Funcs[f.ID].Addr).IsPLT()
	})
	r := &Report{
		Binary: binary, Base: uint64(x.File.Base), Executed: len(executed), Moved: c.Moved,
		TakenBranches: c.TakenBranches, Matching: matchingOf(matched), Notes: relocationNotes(x, matched),
	}
	for i := range executed {
		f := &executed[i]
		if f.Graph == nil {
			r.Left = append(r.Left, LeftFunction{newSymbol(x, x.NameOf(f.ID)), f.Counts.Entries, f.Immovable.String(), f.Immovable.Fix()})
		}
	}
	r.HotPages.Before = executedPages(x, matched)
	if c.Moved > 0 {
		r.Share = movedShare(x, executed)
	}
	slices.SortStableFunc(r.Left, func(a, b LeftFunction) int { return cmp.Compare(b.Calls, a.Calls) })
	r.addInlined(x, c.Inlining)
	r.addUncounted(x, matched.Uncounted(x))
	return r
}

// AddHotCode takes the range that holds all the moved code that ran.
func (r *Report) AddHotCode(hot vaddr.OutRange) {
	if r.Moved > 0 {
		r.HotPages.After = uint64((hot.End-1)/elffile.PageSize - hot.Start/elffile.PageSize + 1)
	}
}

// executedPages counts the input's pages that hold a block which ran, in a function that moves.
func executedPages(x *index.Index, matched *match.Result) (count uint64) {
	_, end := x.File.Extent()
	isUsed := make([]bool, end/elffile.PageSize+1)
	for i := range matched.Functions {
		f := &matched.Functions[i]
		if f.Graph == nil {
			continue
		}
		for id, block := range f.Graph.Blocks[:f.Graph.Hubs()] {
			if f.Counts.Blocks[id] == 0 {
				continue
			}
			last := vaddr.Add(block.Addr, block.Size) - 1
			for page := block.Addr / elffile.PageSize; page <= last/elffile.PageSize; page++ {
				if !isUsed[page] {
					isUsed[page] = true
					count++
				}
			}
		}
	}
	return count
}

func matchingOf(r *match.Result) Matching {
	share := func(count uint64) float64 { return float64(count) / float64(max(r.Total, 1)) }
	return Matching{
		Total: share(r.Matched), Name: share(r.Steps[match.ByName]), Hash: share(r.Steps[match.ByHash]),
		CallGraph: share(r.Steps[match.ByCalls]), Blocks: share(r.Steps[match.ByBlocks]),
	}
}

// addUncounted takes functions that stay in place and had no counters, and adds a note for each of their reasons.
func (r *Report) addUncounted(x *index.Index, ids []index.FuncID) {
	r.Uncounted = len(ids)
	for len(ids) > 0 {
		name, why, before := x.Spell(ids[0]), x.Funcs[ids[0]].Immovable, len(ids)
		ids = slices.DeleteFunc(ids, func(id index.FuncID) bool { return x.Funcs[id].Immovable == why })
		r.Notes = append(r.Notes, "left in place without counts, and may have run: "+DescribeLeft(name, before-len(ids), why.String(), why.Fix()))
	}
}

// DescribeLeft describes count functions that stay for one reason, by the name of the first.
func DescribeLeft(name string, count int, why, fix string) string {
	if fix != "" {
		why += "; " + fix
	}
	return andMore(name, count) + " (" + why + ")"
}

// andMore names the first of count functions.
func andMore(name string, count int) string {
	if count > 1 {
		return fmt.Sprintf("%s and %d more", printable(name), count-1)
	}
	return printable(name)
}

// relocationNotes says what linking with relocations would gain, if anything.
func relocationNotes(x *index.Index, matched *match.Result) (notes []string) {
	needsRelocations := func(f match.Function) bool {
		return !x.Funcs[f.ID].Has(index.PointersKnown) && (f.Graph != nil || f.Immovable == index.UnknownTargets)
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

// printable keeps a symbol's name from sending control codes to a terminal.
func printable(name string) string {
	quoted := fmt.Sprintf("%q", name)
	return quoted[1 : len(quoted)-1]
}
