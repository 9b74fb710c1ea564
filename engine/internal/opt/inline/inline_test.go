package inline

import (
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/plan/plantest"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

const (
	// push %rax; call the next function; pop %rcx; ret
	caller = "50 e8fa000000 59 c3"
	// lea 1(%rdi), %eax; ret
	leaf = "8d4701 c3"
	// 0: test %edi, %edi; je 2.  1: mov (%rdi), %eax; ret.  2: push %rbx; pop %rbx; ret.
	fastPath = "85ff 7403  8b07 c3  53 5b c3"
)

// choose returns what becomes of 100 calls from function 0 to function 1, whose edges have the given counts.
func choose(p *plantest.Program, policy Policy, edges ...uint64) (*Inliner, []plan.Inline) {
	from, to := p.Ran(0, 100), p.Ran(1, 100, edges...)
	in := New(p.Index, []*match.Function{&from, &to}, policy, 1)
	return in, in.Choose(from.Graph, &from.Counts)
}

func kinds(body *plan.Body) (list []plan.StepKind) {
	for _, step := range body.Steps {
		list = append(list, step.Kind)
	}
	return list
}

func TestLeafIsCopiedWithoutItsReturn(t *testing.T) {
	_, got := choose(plantest.New(t, caller, leaf), Policy{})
	if len(got) != 1 || got[0].Addr != plantest.Addr(0)+1 || got[0].Size != 5 {
		t.Fatalf("chose %+v, want the one call", got)
	}
	if steps := got[0].Body.Steps; len(steps) != 1 || steps[0].Addr != plantest.Addr(1) || steps[0].Size != 3 || steps[0].Next != plan.Return {
		t.Errorf("the steps are %+v, want the lea alone", steps)
	}
}

func TestPathWithAFrameResumesInTheCallee(t *testing.T) {
	for slow, wantCold := range map[uint64]int{0: 2, 1: 3} {
		in, got := choose(plantest.New(t, caller, fastPath), Policy{}, slow, 100-slow)
		if len(got) != 1 {
			t.Fatalf("chose %+v, want the one call", got)
		}
		body := got[0].Body
		if !slices.Equal(kinds(body), []plan.StepKind{plan.CopyAndBranch, plan.Copy, plan.CallResume}) || body.OutOfLine != 2 || body.Cold != wantCold {
			t.Errorf("with %d slow calls the body is %+v", slow, body)
		}
		if resumed := in.Resumed(1); !slices.Equal(resumed, []cfg.BlockID{2}) {
			t.Errorf("the resumed blocks are %v, want [2]", resumed)
		}
	}
}

func TestTailCallBecomesACall(t *testing.T) {
	in, got := choose(plantest.New(t, caller, "31f6 e9f9000000", "53 5b c3"), Policy{}, 100)
	if len(got) != 1 || !slices.Equal(kinds(got[0].Body), []plan.StepKind{plan.Copy, plan.CallDirect}) || in.CalledInstead(1) != 2 {
		t.Errorf("chose %+v, which calls function %d; want a copy that calls function 2", got, in.CalledInstead(1))
	}
}

func TestCallsThatStay(t *testing.T) {
	for _, c := range []struct {
		name, caller, callee string
		flags                index.Flags
		policy               Policy
	}{
		{name: "the callee starts with a frame", caller: caller, callee: "53 5b c3"},
		{name: "the callee reads the stack", caller: caller, callee: "488b442408 c3"},
		{name: "the program may patch the callee", caller: caller, callee: leaf, flags: index.AddressTaken},
		{name: "a tracer patches the callee", caller: caller, callee: leaf, flags: index.KeepNops},
		{name: "a runtime has tables of the callee", caller: caller, callee: leaf, flags: index.HasPCTables},
		{name: "the call may return twice", caller: "50 e8fa000000 f30f1efa 59 c3", callee: leaf},
		{name: "too little is saved", caller: caller, callee: leaf, policy: Policy{MinSaved: 2.5}},
		{name: "the bytes cost too much", caller: caller, callee: "b801000000 b902000000 c3", policy: Policy{BytePrice: 41}},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := plantest.New(t, c.caller, c.callee)
			p.Index.Funcs[1].Flags |= c.flags
			if _, got := choose(p, c.policy); len(got) > 0 {
				t.Errorf("chose %+v", got)
			}
		})
	}
}
