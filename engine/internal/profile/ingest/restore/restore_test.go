package restore_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile/ingest/restore"
)

// source is compiled twice, which gives namesakes. It also has an alias and a part that the compiler splits off.
const source = `
#include <stdio.h>
#include <stdlib.h>
__attribute__((noipa)) static int work(int n) {
  if (n < 0) { printf("%d\n", n); abort(); }
  for (int i = 0; i < n; i++) if (i % 3) puts("a"); else if (i % 5) printf("%d\n", i);
  return n;
}
int NAME(int n) { if (n > 5) printf("%d\n", work(n + 1)); if (n > 9) exit(2); return work(n) + 1; }
#ifdef ALIAS
__attribute__((weak, alias("other"))) int alias(int);
#endif
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// functions lists the function symbols in the loaded code. The order of namesakes decides their numbers in a profile.
func functions(file *elffile.File) (list []string) {
	for i, sym := range file.Symbols.List {
		if sym.IsFunction() && file.Home(&sym) != nil {
			list = append(list, fmt.Sprintf("%s %#x %d %#x\n", file.Symbols.Name(uint32(i)), sym.Value, sym.Size, sym.Info))
		}
	}
	return list
}

func TestSymbolsAreRestored(t *testing.T) {
	in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	for _, flag := range []string{"-Wl,--emit-relocs", "-pie"} {
		for _, args := range [][]string{{"-DNAME=other", "-DALIAS", "-c", "-o", in + ".o"}, {"-DNAME=main", "-xnone", in + ".o", flag, "-o", in}} {
			cmd := exec.Command("gcc", append([]string{"-O2", "-xc", "-"}, args...)...)
			cmd.Stdin = strings.NewReader(source)
			if text, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, text)
			}
		}
		want := functions(must(elffile.Parse(must(os.ReadFile(in)))))
		for seed := range uint64(4) {
			must(engine.Optimize(t.Context(), engine.OptimizeOptions{Binary: in, Output: out, Shuffle: seed + 1}))
			optimized := must(elffile.Parse(must(os.ReadFile(out))))
			if len(functions(optimized)) <= len(want) {
				t.Fatal("the rewrite added no symbol")
			}
			if got := functions(must(restore.Input(optimized, must(addrmap.Read(optimized)), 1))); !slices.Equal(got, want) {
				t.Errorf("%s, seed %d: got\n%s\nwant\n%s", flag, seed+1, got, want)
			}
		}
	}
}
