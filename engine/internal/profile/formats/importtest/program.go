// Package importtest builds a program whose counts are known, and records it
// with real tools, for the tests of the profile readers.
package importtest

import (
	"bytes"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

// Source calls step N times, for an argument N, and step calls rare on every
// fourth. Then it touches 16 pages of table, and with a second argument does
// its work in a child.
const Source = `#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
volatile char table[17 * 4096];
volatile unsigned sink;
__attribute__((noinline)) void rare(unsigned x) { sink += x * x; }
__attribute__((noinline)) static void step(unsigned x) {
  if (x % 4 == 0)
    rare(x);
  sink = sink * 31 + x;
}
__attribute__((noinline)) void touch(void) {
  for (int page = 1; page <= 16; page++)
    table[page * 4096] = 1;
}
int main(int argc, char **argv) {
  if (argc > 2 && fork())
    return wait(0) < 0;
  for (unsigned i = 0, n = atoi(argv[1]); i < n; i++)
    step(i);
  touch();
  return 0;
}
`

// Program is a linked binary.
type Program struct {
	Path  string
	Image *recording.Image
	// PageSize is that of the machine which its recordings pretend to be from.
	PageSize uint64
	file     *elffile.File
	symbols  []elf.Symbol
}

// Run runs a tool and returns its standard output.
func Run(t testing.TB, command ...string) []byte {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = t.TempDir(), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", command, err, out, &stderr)
	}
	return out
}

// Write makes a temporary file and returns its path.
func Write(t testing.TB, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Read returns a file's content.
func Read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Build compiles Source with gcc.
func Build(t testing.TB, flags ...string) *Program {
	t.Helper()
	return Compile(t, Source, append([]string{"gcc"}, flags...)...)
}

// Compile compiles a C program with a compiler and its flags.
func Compile(t testing.TB, source string, compiler ...string) *Program {
	t.Helper()
	file := Write(t, "app.c", []byte(source))
	path := filepath.Join(filepath.Dir(file), "app")
	Run(t, append([]string{compiler[0], file, "-o", path, "-O2", "-Wl,--emit-relocs,--build-id"}, compiler[1:]...)...)
	return Open(t, path)
}

// Open describes the binary at path.
func Open(t testing.TB, path string) *Program {
	t.Helper()
	data := Read(t, path)
	file, err := elffile.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	standard, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	symbols, err := standard.Symbols()
	if err != nil {
		t.Fatal(err)
	}
	return &Program{path, recording.ImageOf(path, file), elffile.PageSize, file, symbols}
}

// Address returns a symbol's address, or 0.
func (p *Program) Address(name string) vaddr.In {
	for _, s := range p.symbols {
		if s.Name == name {
			return p.file.Address(s.Value)
		}
	}
	return 0
}

// SymbolAt names the symbol that holds an address.
func (p *Program) SymbolAt(address vaddr.In) string {
	for _, s := range p.symbols {
		if vaddr.Virtual(p.file.Base, address)-s.Value < s.Size {
			return s.Name
		}
	}
	return ""
}

// Perf runs `perf record` with arguments, and returns the recording's path.
func Perf(t testing.TB, arguments ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "perf.data")
	Run(t, append([]string{"perf", "record", "--no-bpf-event", "--no-buildid-cache", "-o", path}, arguments...)...)
	return path
}

// BoltInstrumented counts a run with BOLT's instrumentation, and returns the path of the .fdata file.
func (p *Program) BoltInstrumented(t testing.TB, arguments ...string) string {
	t.Helper()
	dir := t.TempDir()
	binary, counts := filepath.Join(dir, "instrumented"), filepath.Join(dir, "app.fdata")
	Run(t, "llvm-bolt-22", p.Path, "-o", binary, "-instrument", "-instrumentation-file="+counts,
		"-runtime-instrumentation-lib=/usr/lib/llvm-22/lib/libbolt_rt_instr.a")
	Run(t, append([]string{binary}, arguments...)...)
	return counts
}

// Perf2bolt converts a recording, and returns the result's path.
func (p *Program) Perf2bolt(t testing.TB, recording string, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "converted")
	Run(t, append([]string{"perf2bolt-22", p.Path, "-p", recording, "-o", path}, flags...)...)
	return path
}

// Find returns the function that is spelled so.
func Find(t testing.TB, functions []profile.Function, spelled string) *profile.Function {
	t.Helper()
	for i := range functions {
		if functions[i].Spelled() == spelled {
			return &functions[i]
		}
	}
	t.Fatalf("%s is not among %+v", spelled, functions)
	return nil
}

// Total adds up a function's records of one kind and target.
func Total(f *profile.Function, kind profile.RecordKind, target string) (total uint64) {
	for _, r := range f.Records {
		if r.Kind == kind && r.Target == target {
			total += r.Count
		}
	}
	return total
}
