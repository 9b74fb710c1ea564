package ingest

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/golang"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats"
	"github.com/postlink/postlink/engine/internal/profile/formats/fdata"
	"github.com/postlink/postlink/engine/internal/profile/formats/importtest"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/profile/ingest/sourcelines"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// source has a switch, a cold part, an indirect call, recursion, a tail call and inlining.
const source = `#include <stdlib.h>
#define APART __attribute__((noinline))
volatile unsigned sink;
__attribute__((cold)) APART void complain(void) { sink ^= 1; }
APART void even(unsigned x) { sink += x; }
APART void odd(unsigned x) { sink -= x; }
void (*volatile handlers[2])(unsigned) = {even, odd};
APART static void descend(unsigned n) {
  if (n)
    descend(n - 1);
  sink++;
}
static inline void often(unsigned x) {
  if (x % 8 != 0)
    even(x);
  else
    complain();
}
APART void step(unsigned x) {
  often(x);
  switch (x % 7) {
  case 0: sink *= 3; break;
  case 1: sink >>= 1; break;
  case 2: sink |= 9; break;
  case 3: descend(3); break;
  case 4: sink &= 77; break;
  case 5: odd(x); return;
  }
  handlers[x % 4 == 1](x);
  sink++;
}
int main(int argc, char **argv) {
  for (unsigned i = 0, n = atoi(argv[1]); i < n; i++)
    step(i);
  return 0;
}
`

const rounds = "560"

type subject struct {
	*importtest.Program
	program  *cfg.Input
	branches []importtest.Branch
}

func open(t *testing.T, p *importtest.Program) *subject {
	t.Helper()
	file, err := elffile.Parse(importtest.Read(t, p.Path))
	if err != nil {
		t.Fatal(err)
	}
	return &subject{Program: p, program: load(t, file, index.Runtime{})}
}

func load(t *testing.T, file *elffile.File, runtime index.Runtime) *cfg.Input {
	t.Helper()
	x, err := index.Build(file, runtime, nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	frames, err := cfg.ReadUnwind(file)
	if err != nil {
		t.Fatal(err)
	}
	return &cfg.Input{Index: x, Unwind: frames}
}

func traced(t *testing.T, compiler ...string) *subject {
	t.Helper()
	s := open(t, importtest.Compile(t, source, compiler...))
	s.branches = s.Branches(t, rounds)
	return s
}

// ran is how often the tracer saw an instruction run.
func (s *subject) ran(addr vaddr.In) (count uint64) {
	for i := 1; i < len(s.branches); i++ {
		if at := s.Bias() + uint64(addr); s.branches[i-1].To <= at && at <= s.branches[i].From {
			count++
		}
	}
	return count
}

func (s *subject) lines(t *testing.T) LineReader {
	return func(wanted func(vaddr.In) bool) sourcelines.Table {
		table, err := sourcelines.Read(nil, &program.Binary{Mapping: &files.Mapping{Path: s.Path}, File: s.program.Index.File}, nil, wanted)
		if err != nil {
			t.Fatal(err)
		}
		return table
	}
}

func (s *subject) bind(t *testing.T, data []byte) ([]profile.Function, Fit) {
	t.Helper()
	r, err := formats.Read(data, len(data), s.Image)
	if err != nil {
		t.Fatal(err)
	}
	if r.Trace != nil {
		r.Functions = Symbolize(s.program.Index, r.Trace)
	}
	return Bind(s.program, golang.BranchModel(), r.Functions, r.Names, s.lines(t), 0)
}

func (s *subject) graph(spelled string) (*cfg.Builder, *cfg.Graph) {
	x, builder := s.program.Index, &s.program.Builders(1)[0]
	graph, _ := builder.Build(x.StartingAt(x.Lookup(spelled).Addr))
	return builder, graph
}

// check compares the count of every block of the busy functions with the tracer's.
func (s *subject) check(t *testing.T, functions []profile.Function, tolerance float64) {
	t.Helper()
	for _, name := range []string{"step", "descend/1", "even", "odd"} {
		f := importtest.Find(t, functions, name)
		_, graph := s.graph(name)
		for id, block := range graph.Blocks[:graph.Hubs()] {
			if got, want := f.Blocks[id].Count, s.ran(block.Addr); math.Abs(float64(got)-float64(want)) > tolerance*float64(want) {
				t.Errorf("%s, block %d at %#x: count %d, want %d", name, id, block.Addr, got, want)
			}
		}
	}
}

func calls(f *profile.Function, callee string) (count uint64) {
	for _, call := range f.Calls {
		if call.Callee == callee {
			count += call.Count
		}
	}
	return count
}

// recording is a perf.data in which few runs are lost between stacks.
func (s *subject) recording() []byte { return s.BranchRecording(s.branches, 1000) }

func (s *subject) preaggregated() []byte {
	var text []byte
	for i, b := range s.branches[:len(s.branches)-1] {
		text = fmt.Appendf(text, "T %x %x %x 1\n", b.From-s.Bias(), b.To-s.Bias(), s.branches[i+1].From-s.Bias())
	}
	return text
}

func TestEverySourceGivesTheTrueCounts(t *testing.T) {
	for _, compiler := range []string{"gcc", "gcc -fno-reorder-blocks-and-partition", "clang-19 -no-pie -fno-pie"} {
		s := traced(t, strings.Fields(compiler)...)
		counted := s.BoltInstrumented(t, rounds)
		yaml := filepath.Join(t.TempDir(), "app.yaml")
		importtest.Run(t, "llvm-bolt-22", s.Path, "-o", "out", "-data", counted, "-w", yaml)
		preaggregated := importtest.Write(t, "app.preagg", s.preaggregated())
		for name, data := range map[string][]byte{
			"instrumented":   importtest.Read(t, counted),
			"yaml":           importtest.Read(t, yaml),
			"perf.data":      s.recording(),
			"pre-aggregated": s.preaggregated(),
			"perf2bolt":      importtest.Read(t, s.Perf2bolt(t, preaggregated, "--pa")),
		} {
			// BOLT's instrumentation miscounts a function that has a cold part.
			if compiler == "gcc" && (name == "instrumented" || name == "yaml") {
				continue
			}
			t.Run(compiler+"/"+name, func(t *testing.T) {
				functions, fit := s.bind(t, data)
				if fit.Placed < 0.999*fit.Total() {
					t.Errorf("%+v", fit)
				}
				tolerance := 0.0
				if name == "perf.data" {
					tolerance = 0.03
				}
				s.check(t, functions, tolerance)
				// 80 direct calls, and 120 of the 480 through the pointer.
				if step := importtest.Find(t, functions, "step"); calls(step, "odd") != 200 || step.Entries < 558 || step.Entries > 560 {
					t.Errorf("%d entries, calls %+v", step.Entries, step.Calls)
				}
			})
		}
	}
}

func TestReplayGivesTheSameCountsBack(t *testing.T) { traced(t, "gcc").checkReplay(t) }

// checkReplay writes the counts as fdata, and reads them again.
func (s *subject) checkReplay(t *testing.T) {
	t.Helper()
	functions, _ := s.bind(t, s.preaggregated())
	trace := recording.NewTrace()
	for _, f := range functions {
		if f.Bound() {
			builder, graph := s.graph(f.Spelled())
			Replay(builder, graph, countsOf(s.program.Index, &f, graph), trace)
		}
	}
	text, err := fdata.Write(Symbolize(s.program.Index, trace))
	if err != nil {
		t.Fatal(err)
	}
	again, _ := s.bind(t, text)
	s.check(t, again, 0)
}

func countsOf(x *index.Index, f *profile.Function, graph *cfg.Graph) *cfg.Counts {
	counts := &cfg.Counts{Edges: make([]uint64, len(graph.Edges))}
	for _, block := range f.Blocks {
		counts.Blocks = append(counts.Blocks, block.Count)
	}
	edges := f.Edges
	for i, edge := range graph.Edges {
		if edge.To != cfg.Exit {
			counts.Edges[i], edges = edges[0].Count, edges[1:]
		}
	}
	for _, call := range f.Calls {
		addr := vaddr.At(graph.Blocks[call.Block].Addr, call.Offset)
		if i := slices.IndexFunc(graph.Calls, func(c cfg.Call) bool { return c.Addr == addr }); graph.Calls[i].Callee == index.None || graph.Calls[i].Edge >= 0 {
			counts.Indirect = append(counts.Indirect, cfg.CallCount{Addr: addr, Callee: x.StartingAt(x.Ranked(call.Callee, call.CalleeRank).Addr), Count: call.Count})
		}
	}
	return counts
}

func TestSourceLines(t *testing.T) { checkSourceLines(t, "--target=x86_64-linux-gnu") }

func checkSourceLines(t *testing.T, target string) {
	s := traced(t, "clang-19", target, "-gdwarf-4", "-fdebug-info-for-profiling", "-no-pie", "-fno-pie")
	recorded := importtest.Write(t, "perf.data", s.recording())
	script := importtest.Write(t, "script", importtest.Run(t, "perf", "script", "-i", recorded, "--show-mmap-events", "-F", "ip,brstack"))
	for _, form := range []string{"--format=text", "--format=extbinary --use-md5"} {
		out := importtest.Write(t, "app.prof", nil)
		importtest.Run(t, append([]string{"llvm-profgen-19", "--binary=" + s.Path, "--perfscript=" + script, "--output=" + out}, strings.Fields(form)...)...)
		functions, _ := s.bind(t, importtest.Read(t, out))
		// The first two are called from an inlined function.
		step := importtest.Find(t, functions, "step")
		for callee, want := range map[string]float64{"complain": 70, "even": 490, "descend": 80} {
			if got := float64(calls(step, callee)); math.Abs(got-want) > 0.3*want || !step.Sampled {
				t.Errorf("%s: %.0f calls of %s, want about %.0f", form, got, callee, want)
			}
		}
	}
}

func TestSamplesFindTheHotPath(t *testing.T) {
	s := traced(t, "gcc")
	// A perfect clock: one tick for each instruction that ran.
	text := []byte("no_lbr\n")
	builder, graph := s.graph("step")
	for _, inst := range builder.Listing.Insts {
		part := s.program.Index.RangeAt(inst.Addr)
		text = fmt.Appendf(text, "1 %s %x %d\n", s.program.Index.Spell(part), inst.Addr-s.program.Index.Funcs[part].Addr, s.ran(inst.Addr))
	}
	functions, fit := s.bind(t, text)
	step := importtest.Find(t, functions, "step")
	for a, first := range graph.Blocks[:graph.Hubs()] {
		for b, second := range graph.Blocks[:graph.Hubs()] {
			if s.ran(first.Addr) > 3*s.ran(second.Addr) && step.Blocks[a].Count <= step.Blocks[b].Count {
				t.Errorf("block %d is not hotter than block %d: %+v", a, b, step.Blocks)
			}
		}
	}
	if !step.Sampled || fit.Rough > 0 {
		t.Errorf("%+v", fit)
	}
}

func TestRecordsOfAnotherBuildSayOnlyWhatIsHot(t *testing.T) {
	old := importtest.Compile(t, source, "gcc", "-Og")
	s := open(t, importtest.Compile(t, source, "gcc", "-Dodd=renamed"))
	functions, fit := s.bind(t, importtest.Read(t, old.BoltInstrumented(t, rounds)))
	if step := importtest.Find(t, functions, "step"); !step.Bound() || !step.Sampled || step.Blocks[0].Count == 0 {
		t.Errorf("step %+v", step)
	}
	if importtest.Find(t, functions, "odd").Bound() || fit.Absent == 0 || fit.Rough < fit.Placed {
		t.Errorf("%+v", fit)
	}
}

func TestOtherSpellingsOfAName(t *testing.T) {
	s := open(t, importtest.Compile(t, `
		void promoted(void) asm("promoted.llvm.123"); void promoted(void) {}
		void first(void) asm("twin.lto_priv.0"); void first(void) {}
		void second(void) asm("twin.lto_priv.1"); void second(void) {}
		__attribute__((used)) static void local(void) {}
		int main(void) {}`, "gcc", "-fno-ipa-icf"))
	for name, want := range map[string]string{
		"promoted": "promoted.llvm.123", "promoted.llvm.9": "promoted.llvm.123", "local": "local/1", "local/app.c/1": "local/1",
		fmt.Sprint(nametable.GUID("local")): "local/1", "twin": "",
	} {
		named := profile.ParseName(name)
		named.Entries = 1
		if functions, _ := Bind(s.program, golang.BranchModel(), []profile.Function{named}, nil, nil, 1); functions[0].Bound() != (want != "") || want != "" && functions[0].Spelled() != want {
			t.Errorf("%s became %+v", name, functions[0])
		}
	}
}

func TestStoredTreeFindsTheSameSymbols(t *testing.T) {
	s := open(t, importtest.Compile(t, `void promoted(void) asm("promoted.llvm.123"); void promoted(void) {} int main(void) {}`, "gcc"))
	for name, usesTree := range map[string]bool{fmt.Sprint(nametable.GUID("promoted")): true, "promoted": true, "promoted.llvm.9": false} {
		unbound := []profile.Function{{Name: name, Entries: 1}}
		p, err := profile.Open(profile.Encode(unbound))
		if err != nil {
			t.Fatal(err)
		}
		names := StoredNames(p)
		if bound, _ := Bind(s.program, golang.BranchModel(), unbound, names, nil, 1); (names != nil) != usesTree || !bound[0].Bound() || bound[0].Name != "promoted.llvm.123" {
			t.Errorf("%s became %+v, with the table %v", name, bound[0], names)
		}
	}
}

func TestSamplesAtHighAddresses(t *testing.T) {
	p := importtest.Compile(t, source, "gcc", "-g", "-mcmodel=large", "-no-pie", "-nostartfiles", "-Wl,-emain,-Ttext-segment=0x100000000")
	s := open(t, p)
	x := s.program.Index
	step := vaddr.Virtual(x.File.Base, p.Address("step"))
	if step>>32 == 0 {
		t.Fatalf("step is at %#x", step)
	}
	for name, data := range map[string][]byte{
		// The second sample is 4 GiB away, in some other mapping.
		"pre-aggregated": fmt.Appendf(nil, "S %x 7\nS %x 9\n", step, vaddr.Virtual(x.File.Base, p.Address("odd"))+1<<32),
		"perf.data":      p.StackRecording(0, []importtest.Sample{{IP: step}, {IP: step + 1<<32}}),
	} {
		if functions, fit := s.bind(t, data); len(functions) != 1 || functions[0].Name != "step" || fit.Placed != fit.Total() {
			t.Errorf("%s: %+v, %+v", name, functions, fit)
		}
	}
	withLines := importedPart{&profile.Function{Lines: []profile.Line{{Line: 1, Count: 1}}}, x.StartingAt(p.Address("step"))}
	if rows := s.lines(t).of(x, []importedPart{withLines}); len(rows.Within(p.Address("step"), p.Address("step")+1)) == 0 {
		t.Errorf("no line starts at step: %+v", rows)
	}
}
