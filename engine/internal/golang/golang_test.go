package golang

import (
	"cmp"
	"debug/elf"
	"debug/gosym"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sample returns the path of a small program.
func sample(tb testing.TB, flags ...string) string {
	path := filepath.Join(tb.TempDir(), "sample")
	if text, err := exec.Command("go", slices.Concat([]string{"build", "-o", path}, flags, []string{"../verify/testdata/sample.go"})...).CombinedOutput(); err != nil {
		tb.Fatalf("%v\n%s", err, text)
	}
	return path
}

func TestLinesAgreeWithGosym(t *testing.T) {
	path := sample(t)
	file := must(elf.Open(path))
	defer file.Close()
	table := must(gosym.NewTable(nil, gosym.NewLineTable(must(file.Section(".gopclntab").Data()), file.Section(".text").Addr)))
	p := must(Read(must(elffile.Parse(must(os.ReadFile(path))))))
	checked := 0
	for _, want := range table.Funcs {
		f, ok := p.functionAt(uint32(want.Entry))
		if !ok || p.nameOf(f) != want.Name {
			t.Fatalf("%s is not found at %#x", want.Name, want.Entry)
		}
		for end, line := range runsOf(p.values, f.lines) {
			if _, wantLine, _ := table.PCToLine(want.Entry + uint64(end) - 1); wantLine != int(line) {
				t.Fatalf("%s+%#x: line %d, want %d", want.Name, end-1, line, wantLine)
			}
			checked++
		}
	}
	if checked < 1000 {
		t.Errorf("only %d lines were read", checked)
	}
}

func TestRestoredSymbolsAreTheLinkers(t *testing.T) {
	named, stripped := must(elffile.Parse(must(os.ReadFile(sample(t))))), must(elffile.Parse(must(os.ReadFile(sample(t, "-ldflags=-s")))))
	if err := RestoreSymbols(stripped); err != nil {
		t.Fatal(err)
	}
	restored := map[string]elffile.Symbol{}
	for i, sym := range stripped.Symbols.List {
		restored[stripped.Symbols.Name(uint32(i))] = sym
	}
	for i, want := range named.Symbols.List {
		name := named.Symbols.Name(uint32(i))
		isSampled := want.IsFunction() && (strings.HasPrefix(name, "main.") || strings.HasPrefix(name, "runtime.m"))
		if got := cmp.Or(restored[name], restored[name+".abi0"]); (isSampled || name == functionValuesSymbol || name == lastModuleSymbol) && (got.Value != want.Value || got.Size != want.Size) {
			t.Errorf("%s: %d bytes at %#x, want %d at %#x", name, got.Size, got.Value, want.Size, want.Value)
		}
	}
}

func TestRunsSurviveEncoding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		var want, got runs
		for end := uint32(0); len(want) == 0 || random.IntN(8) > 0; {
			end += 1 + random.Uint32N(1<<random.IntN(24))
			want.extend(end, random.Int32N(3<<random.IntN(28))-2)
		}
		for end, value := range runsOf(want.appendTo([]byte{0}), 1) {
			got = append(got, run{end, value})
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func TestBucketsLeadToEachEntry(t *testing.T) {
	// Two-byte functions overflow a bucket's one-byte steps.
	for _, size := range []uint32{2, 16, 5000} {
		entries := make([]entry, 3000)
		for i := range entries {
			entries[i].offset = 77 + size*uint32(i)
		}
		buckets := bucketsOf(entries)
		for want, e := range entries[:len(entries)-1] {
			part := (e.offset - 77) / subBucketSize
			got := int(buckets[part/16].first) + int(buckets[part/16].more[part%16])
			if got > want || size >= 16 && want-got > 16 {
				t.Fatalf("with %d bytes each, the search for entry %d starts at %d", size, want, got)
			}
		}
	}
}

// damagedTables returns the places in .gopclntab of an entry, an inline mark and a place to recover at.
func damagedTables(p *Program) []uint32 {
	start := p.file.Section(".gopclntab").Start()
	places := []uint32{uint32(p.module.entries.addr) + 8*uint32(len(p.entries)/2) - start}
	for i, e := range p.entries[:len(p.entries)-1] {
		if f, ok := p.function(i); ok && p.nameOf(f) == "main.rescue" {
			places = append(places, uint32(p.module.funcData)+f.data[inlineTreeData]+8-start, uint32(p.module.records.addr)+e.record+12-start)
		}
	}
	return places
}

// translateInPlace makes the tables of a function that is copied whole, which must work for any that may move.
func translateInPlace(t *testing.T, p *Program, code vaddr.InRange) {
	f, ok := p.functionAt(code.Start)
	if !ok {
		t.Fatalf("the function at %#x may move, but is not found", code.Start)
	}
	size := code.End - code.Start
	m := moved{function: f, marks: code.End, fragments: []*addrmap.Fragment{
		{Start: code.Start, Size: size, Pieces: []addrmap.Piece{{Old: code.Start, New: code.Start, OldSize: size, Size: size}}},
	}}
	m.tree, _ = p.inlineTree(f)
	if err := (&translator{values: p.values}).translate(&m); err != nil {
		t.Fatal(err)
	}
}

// FuzzRead overwrites a part of a program's module, tables or types.
func FuzzRead(f *testing.F) {
	whole := must(os.ReadFile(sample(f, "-ldflags=-s")))
	for section := range uint8(4) {
		f.Add(section, uint32(104), []byte{0xff, 0xff, 0xff, 0x7f})
	}
	for _, seed := range damagedTables(must(Read(must(elffile.Parse(whole))))) {
		f.Add(uint8(1), seed, []byte{0xff, 0xff, 0xff, 0xff})
	}
	f.Fuzz(func(t *testing.T, section uint8, at uint32, damage []byte) {
		file := must(elffile.Parse(slices.Clone(whole)))
		data := file.Section([]string{".go.module", ".gopclntab", ".rodata", ".itablink"}[section%4]).Data
		copy(data[int(at)%len(data):], damage)
		if RestoreSymbols(file) != nil {
			return
		}
		p := must(Read(file))
		runtime := p.Describe(1)
		for _, m := range runtime.Functions {
			if m.Immovable == index.Movable {
				translateInPlace(t, p, m.InRange)
			}
		}
		for _, site := range runtime.Pointers {
			if len(file.At(site)) < 8 {
				t.Fatalf("a pointer at %#x, outside the file", site)
			}
		}
		for site, target := range p.methodCode() {
			if _, ok := p.functionAt(target); !ok || len(file.At(site)) < 4 {
				t.Fatalf("a method at %#x that leads to %#x", site, target)
			}
		}
	})
}

// A probe may hold a pointer where the collector does not look, also in a function with no unsafe point of its own.
func TestProbesAreNeverPreempted(t *testing.T) {
	m := moved{function: function{record: &record{}, addr: 100, end: 120}, fragments: []*addrmap.Fragment{{Start: 500, Size: 28, Pieces: []addrmap.Piece{
		{Kind: addrmap.Copy, Old: 100, New: 500, OldSize: 5, Size: 5},
		{Kind: addrmap.Added, Old: 105, New: 505, Size: 8},
		{Kind: addrmap.Copy, Old: 105, New: 513, OldSize: 15, Size: 15},
	}}}}
	if err := (&translator{instrumented: true}).translate(&m); err != nil {
		t.Fatal(err)
	}
	var got runs
	got.decode(append([]byte{0}, m.encoded...), m.newTables[safetyTable])
	if want := (runs{{5, safe}, {13, unsafeToPreempt}, {^uint32(0), safe}}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
