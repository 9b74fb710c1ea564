package index

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/memo"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/objfile"
)

// compileSwitches returns an object file, and the program that it is linked into.
func compileSwitches(tb testing.TB) (objectFile, program []byte) {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "app")
	script := `gcc -O2 -fPIC -c testdata/switches.c -o "$0.o" && gcc -pie -Wl,--emit-relocs "$0.o" -o "$0"`
	if output, err := exec.Command("sh", "-c", script, path).CombinedOutput(); err != nil {
		tb.Fatalf("%v\n%s", err, output)
	}
	objectFile, _ = os.ReadFile(path + ".o")
	program, _ = os.ReadFile(path)
	return objectFile, program
}

func precomputed(tb testing.TB, objectFile []byte) []*memo.File {
	tb.Helper()
	recorder := memo.New(nil, true)
	for _, linked := range objfile.Link(objectFile) {
		Precompute(linked, recorder)
	}
	file, err := memo.Open(recorder.Encode())
	if err != nil {
		tb.Fatal(err)
	}
	return []*memo.File{file}
}

// indexWith returns the index file of a program.
func indexWith(tb testing.TB, program []byte, known *memo.Memo) []byte {
	tb.Helper()
	file, err := elffile.Parse(program)
	if err != nil {
		tb.Fatal(err)
	}
	x, err := Build(file, Runtime{}, known, 1)
	if err != nil {
		tb.Fatal(err)
	}
	return bytes.Join(x.Encode(1), nil)
}

// These edits leave each function's name and size as the memo has them.
func TestMemoNeverChangesTheIndex(t *testing.T) {
	objectFile, program := compileSwitches(t)
	files := precomputed(t, objectFile)
	known := memo.New(files, false)
	indexWith(t, program, known)
	// At least three functions are decoded, and the jumps of the two without labels are proved.
	if reused, _ := known.Tally(); reused < 5 {
		t.Fatalf("only %d results were reused", reused)
	}

	check := func(at uint64, value ...byte) {
		edited := slices.Clone(program)
		copy(edited[at:], value)
		if !bytes.Equal(indexWith(t, edited, known), indexWith(t, edited, nil)) {
			t.Fatalf("with % x at offset %#x, the memo changes the index", value, at)
		}
	}
	file, _ := elffile.Parse(program)
	random := rand.New(rand.NewPCG(1, 2))
	for _, section := range []*elffile.Section{file.Section(".text"), file.Section(".rodata")} {
		for at := section.Off; at < section.Off+section.Size; at++ {
			check(at, program[at]^1<<random.IntN(8))
		}
	}
	// Each jump out of a range is led to every byte of its function.
	x, _ := Build(file, Runtime{}, nil, 1)
	for _, ref := range x.Refs {
		if f := &x.Funcs[x.Owner(x.RangeAt(ref.Site))]; ref.Use == Jump && ref.Field.Size() == 4 && f.Size >= minMemoSize {
			for target := f.Addr; target < f.End(); target++ {
				check(uint64(file.Offset(ref.Site)), binary.LittleEndian.AppendUint32(nil, uint32(target-ref.Site-4))...)
			}
		}
	}
}

// FuzzPrecompute checks that no object file makes a memo that changes an index.
func FuzzPrecompute(f *testing.F) {
	objectFile, program := compileSwitches(f)
	want := indexWith(f, program, nil)
	f.Add(objectFile)
	f.Add(objectFile[:len(objectFile)/2])
	f.Fuzz(func(t *testing.T, data []byte) {
		if !bytes.Equal(indexWith(t, program, memo.New(precomputed(t, data), false)), want) {
			t.Fatal("the memo changes the index")
		}
	})
}

// assemble returns the object file of a function f with the given body, and the shared library that it is linked into.
func assemble(t *testing.T, body string) (objectFile, library []byte) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "lib")
	cmd := exec.Command("sh", "-c", `gcc -x assembler -c - -o "$0.o" && gcc -shared -nostdlib "$0.o" -o "$0"`, path)
	cmd.Stdin = strings.NewReader(".text\n.type other, @function\nother: ret\n.size other, 1\n.type f, @function\nf:\n" + body + "\n")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	objectFile, _ = os.ReadFile(path + ".o")
	library, _ = os.ReadFile(path)
	return objectFile, library
}

// With its field cleared, a tail call has the bytes of a jump to the next instruction.
func TestMemoTellsATailCallFromAJumpByZero(t *testing.T) {
	const body = `.fill 64, 1, 0x90; add %%rsi, %%rdi; {disp32} jmp %s; 1: jmp *%%rdi; .size f, .-f`
	tailCall, _ := assemble(t, fmt.Sprintf(body, "other"))
	_, library := assemble(t, fmt.Sprintf(body, "1f"))
	if !bytes.Equal(indexWith(t, library, memo.New(precomputed(t, tailCall), false)), indexWith(t, library, nil)) {
		t.Error("the memo changes the index")
	}
}

func TestPrecomputeAllocatesLittle(t *testing.T) {
	for name, body := range map[string]string{
		// A compiler may copy an interpreter's dispatch into each of its cases.
		"one table with many jumps": `.section .rodata; table: .text
			.rept 2000
			1: lea table(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax
			.section .rodata; .long 1b - table; .text
			.endr; .size f, .-f`,
		"embedded data": `ret; .size f, 1; .section .rodata; .zero 32 << 20`,
	} {
		objectFile, _ := assemble(t, body)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		precomputed(t, objectFile)
		runtime.ReadMemStats(&after)
		if used := (after.TotalAlloc - before.TotalAlloc) >> 20; used > 24 {
			t.Errorf("%s: allocated %d MiB", name, used)
		}
	}
}

// With -fbasic-block-sections, each block is a part.
func TestMemoLeavesOutJumpsOfManyParts(t *testing.T) {
	results := func(parts int) int {
		body := ".fill 64, 1, 0x90; jmp *%rdi; .size f, .-f\n"
		for i := range parts {
			body += fmt.Sprintf(".type f.__part.%d, @function; f.__part.%[1]d: ret; .size f.__part.%[1]d, 1\n", i)
		}
		_, library := assemble(t, body)
		known := memo.New(nil, false)
		indexWith(t, library, known)
		_, computed := known.Tally()
		return computed
	}
	if few, many := results(2), results(100); few != 2 || many != 1 {
		t.Errorf("got %d results with few parts and %d with many, want 2 and 1", few, many)
	}
}

// Decoding from the start takes the byte of data and the load for one instruction.
func TestLoadOfReturnAddressBehindData(t *testing.T) {
	objectFile, library := assemble(t, `jmp 1f; .byte 0xb8; 1: mov (%rsp), %rax; movzbl (%rax), %eax; .fill 64, 1, 0x90; ret; .size f, .-f
		.type caller, @function; caller: call f; ret; .size caller, .-caller`)
	for _, known := range []*memo.Memo{nil, memo.New(precomputed(t, objectFile), false)} {
		file, _ := elffile.Parse(library)
		x, err := Build(file, Runtime{}, known, 1)
		if err != nil {
			t.Fatal(err)
		}
		if why := x.Funcs[x.EntryAt(x.Lookup("caller/1").Addr)].Immovable; why != BytesInspected {
			t.Errorf("the caller's reason to stay is %v", why)
		}
	}
}
