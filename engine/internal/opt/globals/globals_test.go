package globals

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// variables returns assembly for global variables of 8 bytes in .data, in order.
func variables(names ...string) string {
	text := ".data\n.balign 8\n"
	for _, name := range names {
		text += fmt.Sprintf(".globl %[1]s\n.type %[1]s,@object\n%[1]s: .quad 1\n.size %[1]s,8\n", name)
	}
	return text
}

// link indexes a program that has the code and the data.
func link(t *testing.T, code, data string, flags ...string) *index.Index {
	t.Helper()
	path := filepath.Join(t.TempDir(), "app")
	cmd := exec.Command("gcc", append([]string{"-nostdlib", "-static", "-xassembler", "-", "-Wl,--emit-relocs", "-o", path}, flags...)...)
	cmd.Stdin = strings.NewReader(".globl _start\n.type _start,@function\n_start: " + code + "\nud2\n.size _start,.-_start\n" + data)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	file, err := elffile.Parse(content)
	if err != nil {
		t.Fatal(err)
	}
	x, err := index.Build(file, index.Runtime{}, nil, 1)
	if err != nil {
		t.Fatal(err)
	}
	return x
}

// describe plans .data for samples in the hot variables, which get colder from first to last.
// It returns "name@offset" for each variable that moves, and "name: reason" for each hot one that is pinned.
func describe(t *testing.T, x *index.Index, options Options, hot ...string) string {
	t.Helper()
	var samples []profile.Access
	for i, name := range hot {
		samples = append(samples, profile.Access{Symbol: name, SymbolRank: x.Named(name)[0].Rank, Count: uint64(100 - i)})
	}
	options.Sections, options.Order = []string{".data"}, ByCount
	plan, err := Decide(x, nil, samples, options)
	if err != nil {
		t.Fatal(err)
	}
	var facts []string
	for _, s := range plan.Sections {
		for _, m := range s.Moves {
			for i := range x.Names {
				if name := &x.Names[i]; m.From.Has(name.Addr) && x.File.Symbols.List[name.Symbol].Size > 0 {
					facts = append(facts, fmt.Sprint(x.Text(name), "@", m.To+vaddr.OffsetFrom(m.From.Start, name.Addr)))
				}
			}
		}
	}
	_, objects := plan.Uses()
	for _, o := range objects {
		if o.Why != "" {
			facts = append(facts, x.Text(o.Name)+": "+o.Why)
		}
	}
	slices.Sort(facts)
	return strings.Join(facts, "; ")
}

func TestDecide(t *testing.T) {
	const loads = "mov a(%rip), %rax; mov b(%rip), %rax; mov c(%rip), %rax; mov d(%rip), %rax;"
	four := variables("a", "b", "c", "d")
	for _, c := range []struct {
		name, code, data string
		options          Options
		want             string
	}{
		{name: "the hottest comes first", want: "b@8; d@0"},
		{name: "in place the cold make room", options: Options{InPlace: true}, want: "a@16; c@24; d@0"},
		{name: "a biased address takes along what it points into", code: "lea d-8(%rip), %rax", want: "b@0; c@8; d@16"},
		{name: "an address outside the section pins its owner", code: "lea d+4096(%rip), %rax", want: "b@0; d: " + string(farReference)},
		{name: "a marker pins its neighbours", code: "lea mark(%rip), %rax", data: ".globl mark\nmark:\n" + variables("e"), want: "b@0; d: " + string(marked)},
		{name: "a bound keeps the hottest", options: Options{MaxSymbols: 1}, want: "b: " + string(overBudget) + "; d@0"},
		{name: "skip", options: Options{Skip: regexp.MustCompile("^d$")}, want: "b@0; d: " + string(unwanted)},
		{name: "only", options: Options{Only: regexp.MustCompile("^[ab]$")}, want: "a@8; b@0; d: " + string(unwanted)},
	} {
		for _, start := range []string{"0x400000", "0x7e0000000000"} {
			x := link(t, loads+c.code, four+c.data, "-Wl,-Ttext-segment="+start)
			if got := describe(t, x, c.options, "d", "b"); got != c.want {
				t.Errorf("%s, at %s:\n got %s\nwant %s", c.name, start, got, c.want)
			}
		}
	}
}

// TestStatics checks that taking one static's address pins them all, while loading from it pins none.
func TestStatics(t *testing.T) {
	data := strings.NewReplacer(".globl s\n", "", ".globl u\n", "").Replace(variables("s", "u", "g"))
	const loads = "mov u(%rip), %rax; mov g(%rip), %rax;"
	for code, want := range map[string]string{
		"mov s(%rip), %rax": "g@8; u@0",
		"lea s(%rip), %rax": "g@0; u: " + string(maybeStatic),
	} {
		if got := describe(t, link(t, loads+code, data), Options{}, "u", "g"); got != want {
			t.Errorf("%s:\n got %s\nwant %s", code, got, want)
		}
	}
}

func TestPack(t *testing.T) {
	at := func(addr vaddr.In, size, align uint32, used heat) *cluster {
		return &cluster{InRange: vaddr.Sized(addr, size), align: align, heat: used}
	}
	read, written := heat{reads: 5000}, heat{writes: 5000}
	const unplaced = 999
	for _, c := range []struct {
		name     string
		hot      []*cluster
		together bool
		want     []vaddr.Offset
	}{
		{"a hole is filled", []*cluster{at(4, 4, 4, read), at(16, 16, 16, read), at(40, 8, 8, read)}, false, []vaddr.Offset{0, 16, 8}},
		{"a written cluster gets its own line", []*cluster{at(8, 8, 8, written), at(24, 8, 8, read)}, false, []vaddr.Offset{0, LineSize}},
		{"unless both are used together", []*cluster{at(8, 8, 8, written), at(24, 8, 8, read)}, true, []vaddr.Offset{0, 8}},
		{"what does not fit stays", []*cluster{at(8, 512, 8, read), at(600, 8, 8, read)}, false, []vaddr.Offset{unplaced, 0}},
	} {
		p := &planner{affinity: map[[2]*cluster]uint64{}}
		if c.together {
			p.relate(c.hot[0], c.hot[1], 5000)
		}
		p.pack(&section{Section: &elffile.Section{Section64: elf.Section64{Flags: uint64(elf.SHF_WRITE)}}, hot: c.hot}, 256)
		var got []vaddr.Offset
		for _, hot := range c.hot {
			if hot.pinned == noRoom {
				hot.to = unplaced
			}
			got = append(got, hot.to)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}
