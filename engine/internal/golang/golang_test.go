package golang

import (
	"cmp"
	"debug/elf"
	"debug/gosym"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/elffile"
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
		f, ok := p.FuncAt(p.file.Address(want.Entry))
		if !ok || p.nameOf(f) != want.Name {
			t.Fatalf("%s is not found at %#x", want.Name, want.Entry)
		}
		for end, line := range PCValues(p.PCTab, f.PCLn, p.Quantum) {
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
		if got := cmp.Or(restored[name], restored[name+".abi0"]); (isSampled || name == functionValuesSymbol || name == LastModuleSymbol) && (got.Value != want.Value || got.Size != want.Size) {
			t.Errorf("%s: %d bytes at %#x, want %d at %#x", name, got.Size, got.Value, want.Size, want.Value)
		}
	}
}
