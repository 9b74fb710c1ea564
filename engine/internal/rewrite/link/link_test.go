package link

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/plan"
	"github.com/postlink/postlink/engine/internal/plan/plantest"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/asm"
)

const (
	// push %rax; call the next function; pop %rcx; ret
	caller = "50 e8fa000000 59 c3"
	// mov $1, %eax; ret
	callee = "b801000000 c3"

	start vaddr.Out = 0x2000
)

// assemble returns the code of some functions, each as one fragment with its blocks in their old order.
func assemble(p *plantest.Program, ids ...index.FuncID) []*asm.Fragment {
	stream := asm.NewStream(p.Index, 1)
	for _, id := range ids {
		var nodes []plan.Node
		for block := range p.Graphs[id].Hubs() {
			nodes = append(nodes, plan.Node{Block: block})
		}
		stream.Add(0, &plan.Function{Graph: p.Graphs[id], Fragments: [][]plan.Node{nodes}, Align: 16})
	}
	return stream.Text(nil).Hot
}

func layOut(p *plantest.Program, fragments []*asm.Fragment, options Options) (*Layout, Section) {
	section := Place(p.Index, fragments, start)
	return NewLayout(p.Index, section.Fragments, options), section
}

func TestUnalignedFunctionsFillGaps(t *testing.T) {
	p := plantest.New(t, callee, callee, callee+callee, callee, "31c0 c3")
	fragments := assemble(p, 0, 1, 2, 3, 4)
	for _, fragment := range fragments[2:] {
		fragment.Align = 2
	}
	var got [][2]int
	for _, f := range Place(p.Index, fragments, start).Fragments {
		got = append(got, [2]int{int(f.Code.Func), int(f.Addr - start)})
	}
	if want := [][2]int{{0, 0}, {3, 6}, {4, 12}, {1, 16}, {2, 22}}; !slices.Equal(got, want) {
		t.Errorf("the functions and their offsets are %v, want %v", got, want)
	}
}

func TestHotCodeTakesTheFewestLines(t *testing.T) {
	p := plantest.New(t, slices.Repeat([]string{callee}, 5)...)
	fragments := assemble(p, 0, 1, 2, 3, 4)
	for i, c := range []struct{ hot, size vaddr.Offset }{{40, 40}, {40, 120}, {60, 60}, {0, 64}, {16, 16}} {
		fragments[i].Bytes, fragments[i].Align = make([]byte, c.size), 4
		if c.hot > 0 {
			fragments[i].HotRuns = []asm.HotRun{{End: c.hot, Heat: 3}}
		}
	}
	var got []vaddr.Out
	for _, f := range Place(p.Index, fragments, start).Fragments {
		got = append(got, f.Addr-start)
	}
	// The second shares a hot line, and the third and the last are padded past lukewarm ones.
	if want := []vaddr.Out{0, 40, 192, 252, 320}; !slices.Equal(got, want) {
		t.Errorf("the offsets are %v, want %v", got, want)
	}
}

func TestTextOfSeveralRuns(t *testing.T) {
	// One fragment ends where a run would, one is longer than a run, and two have a prefix that starts a run.
	sizes := []int{runSize, 100, 2*runSize + 1, 7, runSize / 2, runSize / 2, 30, 9}
	p := plantest.New(t, slices.Repeat([]string{callee}, len(sizes))...)
	fragments := assemble(p, 0, 1, 2, 3, 4, 5, 6, 7)
	for i, size := range sizes {
		fragments[i].Bytes = bytes.Repeat([]byte{byte(1 + i)}, size)
	}
	fragments[1].PrefixSize, fragments[3].PrefixSize = 2, 1
	l, section := layOut(p, fragments, Options{})
	want := bytes.Repeat([]byte{p.Index.Arch.TrapByte}, int(section.Size()))
	for _, f := range section.Fragments {
		prefix := p.Index.File.At(plantest.Addr(f.Code.Func) - vaddr.In(f.PrefixSize))[:f.PrefixSize]
		copy(want[int(f.Addr-start)-len(prefix):], slices.Concat(prefix, f.Bytes))
	}
	var got []byte
	runs := l.Text(section, l.Tables(0), Probes{})
	for _, run := range runs {
		// The writer's buffer still holds an earlier run.
		out := bytes.Repeat([]byte{0xff}, int(run.Size))
		run.Fill(out)
		got = append(got, out...)
	}
	if len(runs) != 4 || !bytes.Equal(got, want) {
		t.Errorf("%d runs have %d bytes, want 4 that make up the section's %d", len(runs), len(got), len(want))
	}
}

func TestMovedCallerCallsMovedCallee(t *testing.T) {
	p := plantest.New(t, caller, callee)
	p.Index.Funcs[0].Flags |= index.KeepNops // as a function with patch sites has
	fragments := assemble(p, 0, 1)
	l, section := layOut(p, fragments, Options{})
	want := plantest.Bytes(t, "50 e80a000000 59 c3  cccccccccccccccc"+callee)
	got := make([]byte, section.Size())
	l.Text(section, l.Tables(0), Probes{})[0].Fill(got)
	if !bytes.Equal(got, want) {
		t.Errorf("the text is %x, want %x", got, want)
	}
	if got := l.Map(l.Tables(0), 2).Fragments[1]; got.Function != plantest.Addr(1) || got.Start != start+16 || got.Pieces[0].New != start+16 {
		t.Errorf("the callee's fragment is %+v", got)
	}
	if got := l.Site(plantest.Addr(0) + 6); got != start+6 {
		t.Errorf("the pop is now at %#x", got)
	}
	if !reflect.DeepEqual(fragments, assemble(p, 0, 1)) {
		t.Error("linking changed the assembled code")
	}
}

func TestWhereReferencesLead(t *testing.T) {
	old := vaddr.Unmoved(plantest.Addr(1))
	// The old caller's call, and then `jmp start` at the old entry, in two overlapping halves.
	call := Patch{plantest.Addr(0) + 2, uint32(start) - 0x1006}
	forward := []Patch{{plantest.Addr(1), 0x000efbe9}, {plantest.Addr(1) + 1, 0x00000efb}}
	for _, c := range []struct {
		name            string
		flags           index.Flags
		branch, pointer vaddr.Out
		patches         []Patch
	}{
		{"all can be patched", 0, start, start, []Patch{call}},
		{"a branch can't", index.BranchPinned, start, start, append([]Patch{call}, forward...)},
		{"a pointer can't", index.AddressPinned, start, old, append([]Patch{call}, forward...)},
		{"the program may patch the old entry", index.AddressPinned | index.AddressTaken, old, old, forward},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := plantest.New(t, caller, callee)
			p.Index.Funcs[1].Flags = c.flags
			l, _ := layOut(p, assemble(p, 1), Options{})
			if branch, pointer := l.Branch(plantest.Addr(1)), l.Pointer(plantest.Addr(1)); branch != c.branch || pointer != c.pointer {
				t.Errorf("a call leads to %#x and a pointer to %#x, want %#x and %#x", branch, pointer, c.branch, c.pointer)
			}
			if got := slices.Concat(l.Patches(2)...); !slices.Equal(got, c.patches) {
				t.Errorf("the patches are %x, want %x", got, c.patches)
			}
		})
	}
}

func TestRoomAfterAFragment(t *testing.T) {
	for flags, want := range map[index.Flags]uint32{0: 6, index.NeedsByteAfter: 7, index.AddressTaken: 16} {
		p := plantest.New(t, callee)
		p.Index.Funcs[0].Flags = flags
		if got := Place(p.Index, assemble(p, 0), start).Size(); got != want {
			t.Errorf("with flags %#x the section has %d bytes, want %d", flags, got, want)
		}
	}
}

func TestJumpTables(t *testing.T) {
	p := plantest.New(t, caller, callee)
	fragments := assemble(p, 0)
	cases := []asm.Case{{New: asm.Position{Offset: 6}}, {Leaves: true, Exit: plantest.Addr(1)}, {}}
	fragments[0].Code.Extras = &asm.Extras{Tables: []asm.Table{{Table: index.Table{Table: arch.TableOfOffsets(0)}, Cases: cases}, {Table: index.Table{Table: arch.TableOfAddresses(0)}, Cases: cases[:1]}}}
	l, _ := layOut(p, fragments, Options{})
	want := plantest.Bytes(t, "06f0ffff 00e1ffff 00f0ffff  00000000  0620000000000000")
	if got := l.Tables(0x3000).Bytes; !bytes.Equal(got, want) {
		t.Errorf("the tables are %x, want %x", got, want)
	}
}

func TestRelayOnlyWithinReach(t *testing.T) {
	host, tiny := plantest.Addr(0), plantest.Addr(1)
	for deadEnd, want := range map[vaddr.In][]Relay{
		tiny:       {{Entry: tiny, Addr: tiny - 126, Short: []byte{0xeb, 0x80}, Near: []byte{0xe9, 0x89, 0x0f, 0, 0}}},
		tiny - 122: nil,
	} {
		p := plantest.New(t, callee, "c3")
		p.Index.Funcs[0].Flags, p.Index.Funcs[1].Flags = 0, index.AddressPinned
		p.Graphs[0].Forwarding = cfg.Forwarding{Addr: host, Size: 5, Dead: vaddr.Between(host+16, deadEnd)}
		p.Graphs[1].Forwarding = cfg.Forwarding{Addr: tiny, Short: true}
		l, _ := layOut(p, assemble(p, 0, 1), Options{Relays: true})
		if got := l.Relays(); !reflect.DeepEqual(got, want) {
			t.Errorf("with room up to %#x the relays are %x, want %x", deadEnd, got, want)
		}
		// A host's old code is no longer whole, so its entry must be forwarded.
		if got := l.overwrites(); len(got) != len(want) {
			t.Errorf("with room up to %#x the forwarded entries are %x", deadEnd, got)
		}
	}
}
