package engine

import (
	"errors"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/importtest"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/profile/ingest"
)

// interpreter has computed gotos, a switch, a cold part, functions to inline, and a
// function that branches within its first five bytes.
const interpreter = `#include <stdlib.h>
#define APART __attribute__((noinline))
volatile unsigned sink;
__attribute__((cold)) APART void complain(void) { sink ^= 1; }
APART static void early(unsigned x) {
  if (__builtin_expect(x != 0, 0))
    sink += x;
  sink *= 3;
}
APART void choose(unsigned x) {
  if (x % 8 != 0)
    complain();
  switch (x % 6) {
  case 0: sink *= 3; break;
  case 1: sink >>= 1; break;
  case 2: sink |= 9; break;
  case 3: early(x & 4); break;
  case 4: sink &= 77; break;
  }
  sink++;
}
APART unsigned partly(unsigned x) {
  if (x % 32 == 5) {
    volatile unsigned local[40];
    local[x % 40] = x;
    return local[x % 40];
  }
  if (x % 4 == 1) {
    complain();
    return 2;
  }
  while (x > 100) x = x / 2 + (sink & 0);
  return x;
}
APART void onward(unsigned x) { if (x % 4 != 2) choose(x); }
APART void run(unsigned n) {
  static void *const operations[] = {&&a, &&b, &&c};
#define NEXT if (!n--) return; goto *operations[n * n % 7 % 3]
  NEXT;
a: choose(n); onward(n); NEXT;
b: early(n & 7); NEXT;
c: sink -= partly(n); NEXT;
}
int main(int argc, char **argv) {
  run(atoi(argv[1]));
  return 0;
}
`

// recordBranches imports a branch recording of a program with that program as the binary.
func recordBranches(t *testing.T, p *importtest.Program) (path string, functions []profile.Function) {
	t.Helper()
	// The whole run fits one stack, so that no count is lost between two.
	recorded := importtest.Write(t, "perf.data", p.BranchRecording(inImage(p, p.Branches(t, "200")), 4000))
	path = filepath.Join(t.TempDir(), "app.profile")
	if warnings, err := WriteProfile(t.Context(), ProfileOptions{Inputs: []string{p.Path, recorded}, Output: path}); err != nil || warnings != nil {
		t.Fatal(warnings, err)
	}
	opened, err := profile.Open(importtest.Read(t, path))
	if err == nil {
		functions, err = opened.Functions()
	}
	if err != nil {
		t.Fatal(err)
	}
	return path, functions
}

func inImage(p *importtest.Program, branches []importtest.Branch) (kept []importtest.Branch) {
	for _, b := range branches {
		if b.From-p.Bias() < p.Image.End || b.To-p.Bias() < p.Image.End {
			kept = append(kept, b)
		}
	}
	return kept
}

func TestBranchesOfAnOptimizedBinaryMapBack(t *testing.T) {
	for i, compiler := range []string{"gcc", "gcc -no-pie -fno-pie", "clang-19 -fuse-ld=lld", "gcc -pie -Wl,--export-dynamic -fcf-protection"} {
		original := importtest.Compile(t, interpreter, strings.Fields(compiler)...)
		checkMapsBack(t, original, uint64(i))
	}
}

// There, jumps out of a fragment pass through trampolines, and switches and addresses get other instructions.
func TestBranchesOfAnOptimizedAArch64BinaryMapBack(t *testing.T) {
	const gcc, clang = "aarch64-linux-gnu-gcc", "clang-19 --target=aarch64-linux-gnu -fuse-ld=lld"
	// So large a variable puts the new code out of the old one's reach.
	const far = "\nchar large[200 << 20];"
	for _, c := range []struct {
		compiler, more string
		shuffle        uint64
	}{
		{gcc, "", 0}, {clang + " -mbranch-protection=standard -no-pie -fno-pie", "", 2}, {clang, far, 0}, {gcc + " -mbranch-protection=standard", far, 4},
	} {
		t.Run(c.compiler, func(t *testing.T) {
			checkMapsBack(t, importtest.Compile(t, interpreter+c.more, strings.Fields(c.compiler)...), c.shuffle)
		})
	}
}

func TestForwardedFunctionsMapBack(t *testing.T) {
	original := importtest.Compile(t, strings.ReplaceAll(interpreter, "goto *operations[n * n % 7 % 3]", "if (n % 3) goto a; if (n % 2) goto b; goto c"), "gcc", "-no-pie", "-fno-pie")
	importtest.Run(t, "objcopy", "--remove-relocations=*.text*", "--remove-relocations=.rodata", "--remove-relocations=.init", "--remove-relocations=.fini", original.Path)
	checkMapsBack(t, importtest.Open(t, original.Path), 0)
}

func TestSamplesInAnInlinedCopyAreTheCallees(t *testing.T) {
	original := importtest.Compile(t, interpreter, "gcc")
	path, _ := recordBranches(t, original)
	fast := filepath.Join(t.TempDir(), "app")
	if _, err := Optimize(t.Context(), OptimizeOptions{Binary: original.Path, Profile: path, Output: fast}); err != nil {
		t.Fatal(err)
	}
	in, inErr := elffile.Parse(importtest.Read(t, original.Path))
	out, outErr := elffile.Parse(importtest.Read(t, fast))
	if err := errors.Join(inErr, outErr); err != nil {
		t.Fatal(err)
	}
	moves, err := addrmap.Read(out)
	if err != nil {
		t.Fatal(err)
	}
	trace := recording.NewTrace()
	for _, fragment := range moves.Fragments {
		for _, piece := range fragment.Pieces {
			if piece.Kind == addrmap.Inlined {
				trace.Samples[vaddr.In(piece.New)] = 1
			}
		}
	}
	if samples := ingest.ToOriginal(trace, moves, in, out).Samples; samples[original.Address("early")] == 0 {
		t.Errorf("none of %#x is at the entry of early", samples)
	}
}

// checkMapsBack wants the same profile from an optimized binary as from its original.
func checkMapsBack(t *testing.T, original *importtest.Program, shuffle uint64) {
	t.Helper()
	path, want := recordBranches(t, original)
	fast := filepath.Join(t.TempDir(), "app")
	if _, err := Optimize(t.Context(), OptimizeOptions{Binary: original.Path, Profile: path, Output: fast, Shuffle: shuffle}); err != nil {
		t.Fatal(err)
	}
	optimized := importtest.Open(t, fast)
	_, got := recordBranches(t, optimized)
	for _, name := range []string{"main", "run", "choose", "early/1", "complain", "partly", "onward"} {
		if symbol := profile.ParseName(name).Name; optimized.Address(symbol) == original.Address(symbol) {
			t.Errorf("%s did not move", name)
		}
		if a, b := importtest.Find(t, got, name), importtest.Find(t, want, name); !reflect.DeepEqual(a, b) || !a.Bound() {
			t.Errorf("%s, shuffle %d:\ngot  %v\nwant %v", name, shuffle, *a, *b)
		}
	}
}
