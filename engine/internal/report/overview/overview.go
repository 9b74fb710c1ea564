// Package overview prints a profile for people. A profile is a binary file, so this is how a user
// sees whether the training ran the right code, and whether a profile is still fresh enough to keep.
package overview

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/ianlancetaylor/demangle"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/ingest"
)

// heat is one function's part of a profile, with all its builds added up.
type heat struct {
	*profile.Function
	// Share is from 0 to 1.
	Share   float64
	Entries uint64
}

// heatsOf returns the functions of a merged profile, hottest first.
func heatsOf(functions []profile.Function) []heat {
	var heats []heat
	var total float64
	for i := range functions {
		f := &functions[i]
		if len(heats) == 0 || heats[len(heats)-1].Spelled() != f.Spelled() {
			heats = append(heats, heat{Function: f})
		}
		h, work := &heats[len(heats)-1], work(f)
		h.Share, h.Entries, total = h.Share+work, profile.Add(h.Entries, f.Entries), total+work
	}
	for i := range heats {
		heats[i].Share /= max(total, 1)
	}
	slices.SortStableFunc(heats, func(a, b heat) int { return cmp.Compare(b.Share, a.Share) })
	return heats
}

// work is roughly the number of instructions that a function ran.
func work(f *profile.Function) (instructions float64) {
	if !f.Bound() {
		return ingest.Weight(f)
	}
	const bytesPerInstruction = 4
	for _, block := range f.Blocks {
		instructions += float64(block.Count) * float64(block.Size) / bytesPerInstruction
	}
	return instructions
}

// describe says in a line what a profile holds.
func describe(heats []heat) string {
	var sampled, unbound, sum float64
	core := 0
	for _, h := range heats {
		if h.Sampled {
			sampled += h.Share
		}
		if !h.Bound() {
			unbound += h.Share
		}
		if sum < 0.9 {
			sum, core = sum+h.Share, core+1
		}
	}
	text := fmt.Sprintf("%d functions, of which %d do 90%% of the work", len(heats), core)
	const noticeable = 0.0005
	if sampled >= noticeable {
		text += fmt.Sprintf("; %.1f%% is estimated from samples", 100*sampled)
	}
	if unbound >= noticeable {
		text += fmt.Sprintf("; %.1f%% has no hashes", 100*unbound)
	}
	return text
}

// printTable prints the hottest functions. If state is not nil, it gives one more column.
func printTable(w io.Writer, heats []heat, top int, state func(*profile.Function) string) {
	if top == 0 || len(heats) == 0 {
		return
	}
	column := func(string) string { return "" }
	if state == nil {
		state = func(*profile.Function) string { return "" }
	} else {
		column = func(text string) string { return fmt.Sprintf("%-9s  ", text) }
	}
	fmt.Fprintf(w, "\n%6s  %12s  %11s  %sfunction\n", "share", "calls", "blocks run", column("in binary"))
	for _, h := range heats[:min(top, len(heats))] {
		calls, blocks := strconv.FormatUint(h.Entries, 10), "-"
		if h.Sampled {
			calls = "-"
		} else if h.Bound() {
			cold := slices.DeleteFunc(slices.Clone(h.Blocks), func(b profile.Block) bool { return b.Count > 0 })
			blocks = fmt.Sprintf("%d/%d", len(h.Blocks)-len(cold), len(h.Blocks))
		}
		fmt.Fprintf(w, "%5.1f%%  %12s  %11s  %s%s\n", 100*h.Share, calls, blocks, column(state(h.Function)), label(h.Function))
	}
}

// label is a function's name for people, safe to print on a terminal.
func label(f *profile.Function) string {
	const maxLengthPower = 8
	named := *f
	named.Name = demangle.Filter(f.Name, demangle.NoParams, demangle.MaxLength(maxLengthPower))
	if text := named.Spelled(); strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(text)
	}
	return named.Spelled()
}

// printDiff prints how far two profiles agree, and the functions whose shares differ most.
func printDiff(w io.Writer, before, after []heat, top int) {
	type change struct{ before, after heat }
	changes := make([]change, len(before))
	place := make(map[string]int, len(before))
	for i, h := range before {
		changes[i].before, place[h.Spelled()] = h, i
	}
	for _, h := range after {
		if i, ok := place[h.Spelled()]; ok {
			changes[i].after = h
		} else {
			changes = append(changes, change{after: h})
		}
	}
	var overlap float64
	states := map[string]int{}
	for _, c := range changes {
		overlap += min(c.before.Share, c.after.Share)
		states[compare(c.before.Function, c.after.Function)]++
	}
	fmt.Fprintf(w, "overlap: %.1f%% of the work is in the same functions\n", 100*overlap)
	fmt.Fprintf(w, "functions: %d in both (%d of them with changed code), %d only in the first, %d only in the second\n",
		states[""]+states["changed"], states["changed"], states["gone"], states["new"])

	size := func(c change) float64 { return math.Abs(c.after.Share - c.before.Share) }
	changes = slices.DeleteFunc(changes, func(c change) bool { return size(c) < 1e-9 && compare(c.before.Function, c.after.Function) == "" })
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(size(b), size(a)) })
	for i, c := range changes[:min(top, len(changes))] {
		if i == 0 {
			fmt.Fprintf(w, "\n%6s  %6s  %-7s  function\n", "first", "second", "")
		}
		fmt.Fprintf(w, "%5.1f%%  %5.1f%%  %-7s  %s\n", 100*c.before.Share, 100*c.after.Share,
			compare(c.before.Function, c.after.Function), label(cmp.Or(c.before.Function, c.after.Function)))
	}
}

func compare(before, after *profile.Function) string {
	switch {
	case before == nil:
		return "new"
	case after == nil:
		return "gone"
	case before.Bound() && after.Bound() && before.Hash != after.Hash:
		return "changed"
	}
	return ""
}
