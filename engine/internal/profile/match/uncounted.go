package match

import (
	"cmp"
	"slices"

	"github.com/postlink/postlink/engine/internal/program/index"
)

// Uncounted returns the functions that may have run without being counted, the largest first.
//
// A function can't be instrumented if the program looks at its code or address. Its calls are then counted
// only in its callers, so any use of it other than a branch from instrumented code goes unseen.
func (r *Result) Uncounted(x *index.Index) (ids []index.FuncID) {
	type uses struct{ counted, uncounted, listed bool }
	into := make([]uses, len(x.Funcs))
	for i := range r.Functions {
		into[r.Functions[i].ID].listed = true
	}
	for i := range x.Funcs {
		id := index.FuncID(i)
		if looksAtCode(x.Funcs[id].Immovable) && x.Owner(id) == id && !into[id].listed && x.Funcs[id].Name != index.NoName && !isStartup(x.Text(x.NameOf(id))) {
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	for i := range x.Funcs {
		caller := x.Owner(index.FuncID(i))
		for _, ref := range x.RefsOf(index.FuncID(i)) {
			switch {
			case ref.Func == index.None || ref.Func == caller:
			case ref.Use.IsBranch() && x.Funcs[caller].Immovable == index.Movable:
				into[ref.Func].counted = true
			default:
				into[ref.Func].uncounted = true
			}
		}
	}
	ids = slices.DeleteFunc(ids, func(id index.FuncID) bool {
		return into[id].counted && !into[id].uncounted && !x.Funcs[id].Has(index.AddressTaken)
	})
	// A few tiny functions stay as a precaution in any program that can see faults, such as one with a static glibc.
	const tiny = 32
	if !slices.ContainsFunc(ids, func(id index.FuncID) bool {
		return x.Funcs[id].Immovable != index.AddressCompared || x.Funcs[id].Size > tiny
	}) {
		return nil
	}
	slices.SortStableFunc(ids, func(a, b index.FuncID) int { return cmp.Compare(x.Funcs[b].Size, x.Funcs[a].Size) })
	return ids
}

func looksAtCode(why index.Reason) bool {
	return why == index.BytesInspected || why == index.TextEndCompared || why == index.AddressCompared || why == index.InUnknownTable
}
