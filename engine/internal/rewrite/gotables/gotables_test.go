package gotables

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/golang"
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
	if text, err := exec.Command("go", slices.Concat([]string{"build", "-o", path}, flags, []string{"../../verify/testdata/sample.go"})...).CombinedOutput(); err != nil {
		tb.Fatalf("%v\n%s", err, text)
	}
	return path
}

func TestRunsSurviveEncoding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		var want, got runs
		quantum := uint32(1) << (2 * random.IntN(2))
		for end := vaddr.Offset(0); len(want) == 0 || random.IntN(8) > 0; {
			end = vaddr.Add(end, quantum*(1+random.Uint32N(1<<random.IntN(22))))
			want.extend(end, random.Int32N(3<<random.IntN(28))-2)
		}
		for end, value := range golang.PCValues(want.appendTo([]byte{0}, quantum), 1, quantum) {
			got = append(got, run{end, value})
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func TestRestartsBecomeUnsafeAfterTheirStart(t *testing.T) {
	const safe, unsafe, first, second = golang.UnsafePointSafe, golang.UnsafePointUnsafe, golang.UnsafePointRestart1, golang.UnsafePointRestart2
	old := runs{{8, safe}, {16, first}, {28, second}, {32, unsafe}, {36, first}, {44, safe}}
	want := runs{{12, safe}, {16, unsafe}, {20, safe}, {32, unsafe}, {44, safe}}
	if got := old.withoutRestarts(nil, 4); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestBucketsLeadToEachEntry(t *testing.T) {
	// Two-byte functions overflow a bucket's one-byte steps.
	for _, size := range []uint32{2, 16, 5000} {
		entries := make([]golang.FuncTab, 3000)
		for i := range entries {
			entries[i].EntryOff = 77 + size*uint32(i)
		}
		buckets := newFindFuncTab(entries)
		for want, e := range entries[:len(entries)-1] {
			part := (e.EntryOff - 77) / subbucketSize
			got := int(buckets[part/16].idx) + int(buckets[part/16].subbuckets[part%16])
			if got > want || size >= 16 && want-got > 16 {
				t.Fatalf("with %d bytes each, the search for entry %d starts at %d", size, want, got)
			}
		}
	}
}

// damagedTables returns the offsets in .gopclntab of an element of ftab, an inline mark and a deferreturn.
func damagedTables(file *elffile.File) []uint32 {
	if err := golang.RestoreSymbols(file); err != nil {
		panic(err)
	}
	p, section := must(golang.Read(file)), file.Section(".gopclntab")
	entry, _ := p.Symbol("main.rescue")
	f, _ := p.FuncAt(entry)
	record := bytes.Index(section.Data, flat.Bytes([]golang.FuncRecord{*f.FuncRecord}))
	return []uint32{
		uint32(p.Module.FTab.Addr + 8*(p.Module.FTab.Len/2) - section.Addr),
		uint32(p.Module.GoFunc-section.Addr) + f.FuncData[golang.FuncDataInlTree] + 8,
		uint32(record) + 12,
	}
}

// translateInPlace makes the tables of a function that is copied whole, which must work for any that may move.
func translateInPlace(t *testing.T, p *golang.Program, code vaddr.InRange) {
	f, ok := p.FuncAt(code.Start)
	if !ok {
		t.Fatalf("the function at %#x may move, but is not found", code.Start)
	}
	size := code.Size()
	m := movedFunc{Func: f, quantum: p.Quantum, marks: vaddr.Unmoved(code.End), fragments: []*addrmap.Fragment{
		{Start: vaddr.Unmoved(code.Start), Size: size, Pieces: []addrmap.Piece{{Old: code.Start, New: vaddr.Unmoved(code.Start), OldSize: size, Size: size}}},
	}}
	m.tree, _ = p.InlineTree(f)
	if err := (&translator{oldPCTab: p.PCTab}).translate(&m); err != nil {
		t.Fatal(err)
	}
}

// FuzzRead overwrites a part of a program's module, tables or types.
func FuzzRead(f *testing.F) {
	whole := must(os.ReadFile(sample(f, "-ldflags=-s")))
	for section := range uint8(4) {
		f.Add(section, uint32(104), []byte{0xff, 0xff, 0xff, 0x7f})
	}
	for _, seed := range damagedTables(must(elffile.Parse(whole))) {
		f.Add(uint8(1), seed, []byte{0xff, 0xff, 0xff, 0xff})
	}
	f.Fuzz(func(t *testing.T, section uint8, at uint32, damage []byte) {
		file := must(elffile.Parse(slices.Clone(whole)))
		data := file.Section([]string{".go.module", ".gopclntab", ".rodata", ".itablink"}[section%4]).Data
		copy(data[int(at)%len(data):], damage)
		if golang.RestoreSymbols(file) != nil {
			return
		}
		p := must(golang.Read(file))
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
		for site, target := range p.MethodOffsets() {
			if _, ok := p.FuncAt(target); !ok || len(file.At(site)) < 4 {
				t.Fatalf("a method at %#x that leads to %#x", site, target)
			}
		}
	})
}

// A probe may hold a pointer where the collector does not look, also in a function with no unsafe point of its own.
func TestProbesAreNeverPreempted(t *testing.T) {
	m := movedFunc{quantum: 1, Func: golang.Func{FuncRecord: &golang.FuncRecord{}, Code: vaddr.InRange{Start: 100, End: 120}}, fragments: []*addrmap.Fragment{{Start: 500, Size: 28, Pieces: []addrmap.Piece{
		{Kind: addrmap.Copy, Old: 100, New: 500, OldSize: 5, Size: 5},
		{Kind: addrmap.Added, Old: 105, New: 505, Size: 8},
		{Kind: addrmap.Copy, Old: 105, New: 513, OldSize: 15, Size: 15},
	}}}}
	if err := (&translator{instrumented: true}).translate(&m); err != nil {
		t.Fatal(err)
	}
	var got runs
	got.decode(append([]byte{0}, m.pctab...), m.newPCData[golang.PCDataUnsafePoint], 1)
	if want := (runs{{5, golang.UnsafePointSafe}, {13, golang.UnsafePointUnsafe}, {^vaddr.Offset(0), golang.UnsafePointSafe}}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
