package asm

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/plan/plantest"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// 0: test %edi, %edi; je 2.  1: inc %eax.  2: ret.
const branch = "85ff 7402  ffc0  c3"

// assembleFirst assembles a program's first function, and checks that the pieces of each fragment cover it exactly.
func assembleFirst(t *testing.T, p *plantest.Program, f plan.Function) *Code {
	t.Helper()
	f.Graph = p.Graphs[0]
	code := Assemble(p.Index, &plan.Plan{Functions: []plan.Function{f}}, 1)[0]
	for _, fragment := range code.Fragments {
		covered := uint32(0)
		for _, piece := range fragment.Pieces {
			if uint32(piece.Offset) != covered {
				t.Errorf("piece %+v does not start at %d", piece, covered)
			}
			covered += piece.Size
		}
		if covered != fragment.Size() {
			t.Errorf("the pieces cover %d of %d bytes", covered, fragment.Size())
		}
	}
	return code
}

func wantBytes(t *testing.T, f *Fragment, want string) {
	t.Helper()
	if !bytes.Equal(f.Bytes, plantest.Bytes(t, want)) {
		t.Errorf("the code is %x, want %s", f.Bytes, want)
	}
}

func wantFixups(t *testing.T, list Fixups, want ...Fixup) {
	t.Helper()
	var got []Fixup
	for len(list) > 0 {
		list = list.Take(flat.Extend(&got))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the fixups are %+v, want %+v", got, want)
	}
}

func TestFixupsKeepTheirLargestValues(t *testing.T) {
	const most = math.MaxUint32
	fixed := index.Ref{Target: most, Func: math.MaxInt32 - 1, Field: arch.PairBits, Use: index.Page, Fixed: true}
	data := index.Ref{Target: 1, Func: index.None, Field: arch.Rel32.With(4), Use: index.Write}
	var list Fixups
	list.addInput(most, &fixed)
	list.addInput(0, &data)
	list.addJump(most, Position{math.MaxInt32, most})
	list.addResume(most, math.MaxInt32, most)
	list.addCounting(most, most, arch.Link{To: arch.LinkGoRecorder, Trailing: 4})
	wantFixups(t, list,
		Fixup{Kind: ToInput, Site: most, Ref: fixed},
		Fixup{Kind: ToInput, Ref: data},
		Fixup{Kind: ToFragment, Site: most, To: Position{math.MaxInt32, most}},
		Fixup{Kind: ToResumed, Site: most, Ref: index.Ref{Func: math.MaxInt32, Target: most}},
		Fixup{Kind: ToCounting, Site: most, Word: most, Link: arch.LinkGoRecorder, Trailing: 4},
	)
}

func TestJumpsFollowTheOrder(t *testing.T) {
	for _, c := range []struct {
		name  string
		nodes []plan.Node
		want  string
	}{
		{"unchanged", []plan.Node{{Block: 0}, {Block: 1}, {Block: 2}}, branch},
		{"inverted, with a jump back", []plan.Node{{Block: 0}, {Block: 2}, {Block: 1}}, "85ff 7501  c3  ffc0 ebfb"},
		{"aligned", []plan.Node{{Block: 0}, {Block: 1}, {Block: 2, Align: 8, MaxPadding: 2}}, "85ff 7404  ffc0  6690 c3"},
		{"too far from aligned", []plan.Node{{Block: 0}, {Block: 1}, {Block: 2, Align: 8, MaxPadding: 1}}, branch},
	} {
		t.Run(c.name, func(t *testing.T) {
			code := assembleFirst(t, plantest.New(t, branch), plan.Function{Fragments: [][]plan.Node{c.nodes}})
			wantBytes(t, &code.Fragments[0], c.want)
		})
	}
}

func TestJumpIsShortExactlyAsFarAsItReaches(t *testing.T) {
	const cld = "fc"
	nodes := [][]plan.Node{{{Block: 0}, {Block: 1}, {Block: 2}}}
	reach := strings.Repeat(cld, 127)
	code := assembleFirst(t, plantest.New(t, "0f847f000000"+reach+"c3"), plan.Function{Fragments: nodes})
	wantBytes(t, &code.Fragments[0], "747f"+reach+"c3")
	tooFar := "0f8480000000" + reach + cld + "c3"
	code = assembleFirst(t, plantest.New(t, tooFar), plan.Function{Fragments: nodes})
	wantBytes(t, &code.Fragments[0], tooFar)
}

func TestJumpsBetweenFragmentsWaitForAddresses(t *testing.T) {
	code := assembleFirst(t, plantest.New(t, branch), plan.Function{Fragments: [][]plan.Node{{{Block: 0}, {Block: 2}}, {{Block: 1}}}, Align: 64})
	hot, cold := &code.Fragments[0], &code.Fragments[1]
	wantBytes(t, hot, "85ff 0f8500000000  c3")
	wantBytes(t, cold, "ffc0 e900000000")
	wantFixups(t, hot.Fixups, Fixup{Kind: ToFragment, Site: 4, To: Position{1, 0}})
	wantFixups(t, cold.Fixups, Fixup{Kind: ToFragment, Site: 3, To: Position{0, 8}})
	if hot.Align != 64 || cold.Align != 1 {
		t.Errorf("the alignments are %d and %d, want 64 and 1", hot.Align, cold.Align)
	}
}

func TestProbesAndStubs(t *testing.T) {
	entry := plantest.Addr(0)
	code := assembleFirst(t, plantest.New(t, branch), plan.Function{
		Fragments: [][]plan.Node{{{Block: 0}, {Block: 1}, {Block: 2}, {Stub: 1}}},
		Probes:    [][]plan.Probe{1: {{Addr: entry + 4, ProbeCode: arch.ProbeCode{Code: []byte{0xf8}}}}, 2: nil},
		Stubs:     []plan.Stub{{Origin: entry + 2, Next: plan.Node{Block: 2}, Probes: []plan.Probe{{ProbeCode: arch.ProbeCode{Code: []byte{0xf9}}}}}},
		EdgeStubs: []plan.StubID{1, 0, 0},
	})
	wantBytes(t, &code.Fragments[0], "85ff 7404  f8 ffc0  c3  f9 ebfc")
}

func TestInlinedCall(t *testing.T) {
	// push %rax; call; pop %rcx; ret. The callee has a fast path, and then one that needs a frame.
	p := plantest.New(t, "50 e8fa000000 59 c3", "85ff 7403  8b07 c3  53 5b c3")
	call, callee := plantest.Addr(0)+1, plantest.Addr(1)
	body := &plan.Body{Callee: 1, OutOfLine: 2, Cold: 3, Steps: []plan.Step{
		{Kind: plan.CopyAndBranch, Addr: callee, Size: 2, Exit: vaddr.Sized(callee+2, 2), Cond: p.Graphs[1].Blocks[0].Cond, Next: 1, Taken: 2},
		{Kind: plan.Copy, Addr: callee + 4, Size: 2, Next: plan.Return},
		{Kind: plan.CallResume, Addr: callee + 7, Next: plan.Return},
	}}
	code := assembleFirst(t, p, plan.Function{Fragments: [][]plan.Node{{{Block: 0}}}, Inlines: []plan.Inline{{Addr: call, Size: 5, Body: body}}})
	f := &code.Fragments[0]
	wantBytes(t, f, "50  85ff 7404 8b07  59 c3  e800000000 ebf7")
	wantFixups(t, f.Fixups, Fixup{Kind: ToResumed, Site: 10, Ref: index.Ref{Func: 1, Target: callee + 7}})
	want := []addrmap.LocalPiece{
		{Old: call - 1, Offset: 0, OldSize: 1, Size: 1, Kind: addrmap.Copy},
		{Old: call, Offset: 1, OldSize: 5, Size: 6, Kind: addrmap.Inlined},
		{Old: call + 5, Offset: 7, OldSize: 2, Size: 2, Kind: addrmap.Copy},
		{Old: call, Offset: 9, OldSize: 0, Size: 7, Kind: addrmap.InlinedCold},
	}
	copied := []InlinePiece{
		{LocalPiece: addrmap.LocalPiece{Old: callee, Offset: 1, OldSize: 2, Size: 2, Kind: addrmap.Copy}},
		{LocalPiece: addrmap.LocalPiece{Old: callee + 2, Offset: 3, OldSize: 2, Size: 2, Kind: addrmap.Branch}},
		{LocalPiece: addrmap.LocalPiece{Old: callee + 4, Offset: 5, OldSize: 2, Size: 2, Kind: addrmap.Copy}},
	}
	if len(code.Inlines) != 1 || code.Inlines[0].Call != vaddr.Sized(call, 5) || !slices.Equal(code.Inlines[0].Pieces, copied) {
		t.Errorf("the inlined copies are %v, want one with %v", code.Inlines, copied)
	}
	if !slices.Equal(f.Pieces, want) {
		t.Errorf("the pieces are %v, want %v", f.Pieces, want)
	}
}
