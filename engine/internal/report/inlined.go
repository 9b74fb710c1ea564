package report

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Inlining counts the calls that a plan replaces, by callee. Those of PLT entries are under index.None.
type Inlining map[index.FuncID]InlinedFunction

// CountInlining adds up a plan's inlined calls.
func CountInlining(p *plan.Plan) Inlining {
	counted := Inlining{}
	for i := range p.Functions {
		for _, call := range p.Functions[i].Inlines {
			sum := counted[call.Body.Callee]
			counted[call.Body.Callee] = InlinedFunction{Sites: sum.Sites + 1, Calls: profile.Add(sum.Calls, call.Count)}
		}
	}
	return counted
}

func (r *Report) addInlined(x *index.Index, counted Inlining) {
	for _, id := range slices.Sorted(maps.Keys(counted)) {
		f := counted[id]
		if id == index.None {
			r.PLTSites = f.Sites
			continue
		}
		f.Symbol = newSymbol(x, x.NameOf(id))
		r.Inlined = append(r.Inlined, f)
	}
	slices.SortStableFunc(r.Inlined, func(a, b InlinedFunction) int { return cmp.Compare(b.Calls, a.Calls) })
}

// DescribeInlined describes functions that are inlined at so many sites in all, by the name of the first.
func DescribeInlined(name string, functions, sites int) string {
	return andMore(name, functions) + ", at " + CallSites(sites)
}

// CallSites spells a number of call sites.
func CallSites(count int) string {
	if count == 1 {
		return "1 call site"
	}
	return strconv.Itoa(count) + " call sites"
}
