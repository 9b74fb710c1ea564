package opt

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/plan/plantest"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

const (
	// 0: test %edi, %edi; je 2.  1: inc %eax; ret.  2: ret.
	smallBranch = "85ff 7403  ffc0 c3  c3"
	// The same with 36 bytes in block 1.
	largeBranch = "85ff 7424  b801000000 b802000000 b803000000 b804000000 b805000000 b806000000 b807000000 c3  c3"
	// 0: xor %eax, %eax.  1: dec %edi; jne 1.  2: ret.
	loop = "31c0  ffcf 75fc  c3"
	// push %rax; call the next function; pop %rcx; ret
	callsNext = "50 e8fa000000 59 c3"
)

func blocksOf(f *plan.Function) (fragments [][]cfg.BlockID) {
	for _, nodes := range f.Fragments {
		var blocks []cfg.BlockID
		for _, node := range nodes {
			blocks = append(blocks, node.Block)
		}
		fragments = append(fragments, blocks)
	}
	return fragments
}

func TestBlockOrder(t *testing.T) {
	for _, c := range []struct {
		name, code        string
		taken, notTaken   uint64
		want              [][]cfg.BlockID
		takenUnderThePlan uint64
	}{
		{"the likely block already follows", smallBranch, 10, 90, [][]cfg.BlockID{{0, 1, 2}}, 10},
		{"the likely block is made to follow", smallBranch, 90, 10, [][]cfg.BlockID{{0, 2, 1}}, 10},
		{"little cold code stays", smallBranch, 100, 0, [][]cfg.BlockID{{0, 2, 1}}, 0},
		{"much cold code is split off", largeBranch, 1000, 0, [][]cfg.BlockID{{0, 2}, {1}}, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := plantest.New(t, c.code)
			got := ByProfile(&p.Input, []match.Function{p.Ran(0, c.taken+c.notTaken, c.taken, c.notTaken)}, nil, 1)
			if blocks := blocksOf(&got.Functions[0]); !reflect.DeepEqual(blocks, c.want) {
				t.Errorf("fragments are %v, want %v", blocks, c.want)
			}
			if got.TakenBefore != c.taken || got.TakenAfter != c.takenUnderThePlan {
				t.Errorf("taken jumps go from %d to %d, want %d to %d", got.TakenBefore, got.TakenAfter, c.taken, c.takenUnderThePlan)
			}
		})
	}
}

func TestSeldomRunFunctionsGetNoPaddingAndNoSmallFragment(t *testing.T) {
	p := plantest.New(t, largeBranch, largeBranch, largeBranch)
	got := ByProfile(&p.Input, []match.Function{p.Ran(0, 1e8, 1e8), p.Ran(1, 1e4, 1e4), p.Ran(2, 100, 100)}, nil, 1)
	for i, want := range []struct{ align, fragments int }{{64, 2}, {16, 1}, {0, 1}} {
		if f := &got.Functions[i]; int(f.Align) != want.align || len(f.Fragments) != want.fragments {
			t.Errorf("function %d has the alignment %d and %d fragments, want %+v", i, f.Align, len(f.Fragments), want)
		}
	}
}

func TestOnlyHotLoopsAreAligned(t *testing.T) {
	p := plantest.New(t, loop)
	for _, c := range []struct {
		entries, repeats uint64
		want             uint8
	}{{1, 5000, 16}, {1, 50, 0}, {5000, 5000, 0}} {
		got := ByProfile(&p.Input, []match.Function{p.Ran(0, c.entries, c.entries, c.repeats, c.entries)}, nil, 1)
		if header := got.Functions[0].Fragments[0][1]; header.Block != 1 || header.Align != c.want {
			t.Errorf("with %d entries and %d repeats the loop's header is %+v, want alignment %d", c.entries, c.repeats, header, c.want)
		}
	}
}

func TestInlinedCallNoLongerAttracts(t *testing.T) {
	p := plantest.New(t, callsNext, "31c0 c3")
	functions := []match.Function{p.Ran(0, 7), p.Ran(1, 7), {ID: 2}}
	got := ByProfile(&p.Input, functions, nil, 1)
	if caller := got.Functions[0]; len(got.Functions) != 2 || len(caller.Inlines) != 1 || len(caller.Calls) != 0 {
		t.Errorf("the plan is %+v, want two functions, with the call inlined", got)
	}
	p.Index.Funcs[1].Flags |= index.AddressTaken
	caller := ByProfile(&p.Input, functions, nil, 1).Functions[0]
	if want := []plan.Call{{Callee: 1, Offset: 1, Count: 7}}; len(caller.Inlines) != 0 || !slices.Equal(caller.Calls, want) {
		t.Errorf("with an exposed callee the caller is %+v, want only the calls %v", caller, want)
	}
}

func TestOrderPutsACalleeAfterItsCaller(t *testing.T) {
	function := func(id index.FuncID, fragments int, work uint64, calls ...plan.Call) plan.Function {
		return plan.Function{Graph: &cfg.Graph{Func: id}, Fragments: make([][]plan.Node, fragments), Work: work, Size: 100, Calls: calls}
	}
	p := &plan.Plan{Functions: []plan.Function{
		function(10, 2, 1000),
		function(20, 1, 1),
		function(30, 2, 1000, plan.Call{Callee: 10, Offset: 90, Count: 500}, plan.Call{Callee: 99, Count: 9000}),
	}}
	want := plan.Order{
		Hot:  []plan.FragmentID{{Function: 2}, {Function: 0}, {Function: 1}},
		Cold: []plan.FragmentID{{Function: 2, Fragment: 1}, {Function: 0, Fragment: 1}},
	}
	if got := Order(p); !reflect.DeepEqual(got, want) {
		t.Errorf("the order is %v, want %v", got, want)
	}
}

func TestShuffleKeepsEveryBlockAndFollowsItsSeed(t *testing.T) {
	p := plantest.New(t, strings.Repeat("85ff 7401 c3", 8)+"c3", loop)
	functions := []match.Function{p.Ran(0, 0), p.Ran(1, 0)}
	var last *plan.Plan
	for seed := uint64(1); seed <= 20; seed++ {
		got := Shuffled(&p.Input, functions, seed, 1)
		if !reflect.DeepEqual(got, Shuffled(&p.Input, functions, seed, 3)) {
			t.Fatalf("seed %d: the plan depends on the number of workers", seed)
		}
		if last != nil && reflect.DeepEqual(got.Functions, last.Functions) {
			t.Errorf("seed %d gives the plan of the seed before it", seed)
		}
		last = got
		for i := range got.Functions {
			blocks := slices.Concat(blocksOf(&got.Functions[i])...)
			blocks = append(blocks, keptOf(&got.Functions[i])...)
			distinct := slices.Compact(slices.Sorted(slices.Values(blocks)))
			if blocks[0] != 0 || len(blocks) != len(distinct) || len(blocks) != int(p.Graphs[i].Hubs()) {
				t.Errorf("seed %d: function %d has the blocks %v, want each once and the entry first", seed, i, blocks)
			}
		}
	}
}
