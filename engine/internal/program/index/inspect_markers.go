package index

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// pairMarkers handles the symbols between functions whose addresses the program takes, but which it is not seen to
// use. We must assume the worst. Two are taken for the ends of a range if one function or variable refers to both, or
// if their names are alike.
func (j *rangeFinder) pairMarkers(inspections []inspection) {
	names := j.boundaryMarkers()
	if len(names) == 0 {
		return
	}
	for _, in := range inspections {
		// A marker that is only read through names data among the code, and is no end of a range.
		if j.total(in)&(touches|measures) == arch.ReadsThrough && j.StartingAt(in.value) != None && j.Funcs[j.StartingAt(in.value)].Immovable == Unnamed {
			delete(names, in.value)
		}
	}
	unseen := func(addr vaddr.In) bound { return bound{addr, arch.Subtracts, maxMarkerRange} }
	byUser := map[vaddr.In][]bound{}
	add := func(user, addr vaddr.In) {
		if names[addr] != "" && !j.isPaired(addr) {
			byUser[user] = append(byUser[user], unseen(addr))
		}
	}
	for _, refs := range [][]Ref{j.Refs, j.Derived} {
		for i := range refs {
			if ref := &refs[i]; (ref.Use == Address || ref.Use == Guess) && ref.Target-j.code.Start <= j.code.End-j.code.Start {
				add(j.Funcs[j.RangeAt(ref.Site)].Addr, ref.Target)
			}
		}
	}
	for _, c := range j.cells {
		if names[c.value] != "" {
			add(cmp.Or(j.objectAt(c.place).Start, c.place), c.value)
		}
	}
	var single []vaddr.In
	for _, user := range slices.Sorted(maps.Keys(byUser)) {
		if !j.pair(byUser[user]) {
			for _, b := range byUser[user] {
				single = append(single, b.addr)
			}
		}
	}
	slices.Sort(single)
	single = slices.Compact(single)
	for i, addr := range single {
		if i > 0 && areAlike(names[single[i-1]], names[addr]) {
			j.pair([]bound{unseen(single[i-1]), unseen(addr)})
		}
	}
	for _, addr := range single {
		// Alone, it is most likely the end of the function before it.
		if !j.isPaired(addr) && addr != j.code.End {
			j.keptBytes = append(j.keptBytes, vaddr.Between(addr-1, addr))
		}
	}
}

// areAlike reports whether two names differ in only one short word, as "crit_begin" and "crit_end" do.
func areAlike(a, b string) bool {
	const longestWord = 6
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return max(len(a), len(b)) <= longestWord && strings.Trim(a+b, "0123456789") != ""
}
