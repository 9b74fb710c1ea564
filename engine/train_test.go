package engine_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
)

// A self-counting program has functions in levels, which call the level below. Each
// labelled block adds one to truth[label before][label], touching no flag.
const (
	levels, functionsPerLevel, labelsPerFunction = 3, 6, 12
	labelCount                                   = levels * functionsPerLevel * labelsPerFunction
	// The row after the labels' stands for main.
	truthRow = 8 * labelCount
)

const selfCountingMain = `
	.section .note.GNU-stack, "", @progbits
	.bss; truth: .zero %[1]d; top: .quad 0
	.text
	.macro roll; imul $1664525, %%r15d; add $1013904223, %%r15d; .endm
	.globl main; .type main, @function
main:	mov %%rsp, top; mov $3000, %%ebp; xor %%r15d, %%r15d
again:	mov $%[2]d, %%r12d; roll; mov %%r15d, %%eax; shr $30, %%eax; and $3, %%eax; call *level0(,%%rax,8)
	dec %%ebp; jg again
	mov $1, %%eax; mov $1, %%edi; mov $truth, %%esi; mov $%[1]d, %%edx; syscall
	xor %%edi, %%edi; call _exit
	.size main, .-main
	# As longjmp does, it leaves every function that is running.
	.type escape, @function
escape:	mov top, %%rsp; jmp again
	.size escape, .-escape
`

// With deadCode, some functions can't be instrumented, and the others pass flags to and from them.
func selfCountingProgram(random *rand.Rand, deadCode bool) string {
	var s strings.Builder
	fmt.Fprintf(&s, selfCountingMain, (labelCount+1)*truthRow, labelCount*truthRow)
	reached := map[int]bool{}
	const pick = "roll; mov %r15d, %eax; shr $30, %eax; and $3, %eax"
	for f := range levels * functionsPerLevel {
		level, first := f/functionsPerLevel, f*labelsPerFunction
		if f%functionsPerLevel == 0 {
			fmt.Fprintf(&s, ".pushsection .data; level%d: .quad f%d, f%d, f%d, f%d; .popsection\n", level, f, f+1, f+2, f+3)
		}
		fmt.Fprintf(&s, ".globl f%d; .type f%[1]d, @function\nf%[1]d:\n", f)
		for label := first; label < first+labelsPerFunction; label++ {
			fmt.Fprintf(&s, ".L%d: .pushsection .rodata.labels; .long .L%[1]d-f%d; .popsection\n", label, f)
			fmt.Fprintf(&s, "mov truth+%d(%%r%d), %%rax; lea 1(%%rax), %%rax; mov %%rax, truth+%[1]d(%%r%[2]d); mov $%d, %%r%[2]dd\n", 8*label, 12+level, label*truthRow)
			left := first + labelsPerFunction - 1 - label
			later := func() int {
				target := label + 1 + random.IntN(left)
				reached[target] = true
				return target
			}
			mayLeave := deadCode || reached[label+1]
			calls := left > 0 && level+1 < levels && random.IntN(4) == 0
			if calls {
				fmt.Fprintf(&s, "mov %%r%d, %%r%d\n", 12+level, 13+level)
				if random.IntN(2) == 0 {
					fmt.Fprintf(&s, "%s; call *level%d(,%%rax,8); roll\n", pick, level+1)
				} else {
					fmt.Fprintf(&s, "call f%d\n", (level+1)*functionsPerLevel+random.IntN(functionsPerLevel))
				}
			}
			switch kind := random.IntN(12); {
			case left == 0 && kind < 2:
				s.WriteString("call escape\n")
			case left == 0 || kind == 0 && mayLeave:
				s.WriteString("ret\n")
			case kind < 3:
				fmt.Fprintf(&s, "roll; js .L%d\n", first+random.IntN(label-first+1))
			case kind < 5:
				fmt.Fprintf(&s, "roll; js .L%d\n", later())
			case kind < 7: // on flags that were set before this block
				fmt.Fprintf(&s, "j%s .L%d\n", []string{"s", "p", "l", "be"}[random.IntN(4)], later())
			case kind == 7 && mayLeave && left > 1: // with only one target, it could be a base for label differences
				reached[label+left-1], reached[label+left] = true, true
				fmt.Fprintf(&s, "%s; jmp *1f(,%%rax,8)\n.pushsection .rodata; 1: .quad .L%d, .L%d, .L%d, .L%d; .popsection\n", pick, later(), later(), label+left-1, label+left)
			case kind == 8 && (f+1)%functionsPerLevel != 0:
				fmt.Fprintf(&s, "roll; js f%d\n", f+1)
			case kind == 9 && mayLeave:
				fmt.Fprintf(&s, "jmp .L%d\n", later())
			case calls: // calls in one block share a count, even if the first never returns
				fmt.Fprintf(&s, "js .L%d\n", later())
			}
		}
		fmt.Fprintf(&s, ".size f%d, .-f%[1]d\n", f)
	}
	return s.String()
}

func succeed[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestTrainingCountsWhatProgramsCountThemselves(t *testing.T) {
	for seed := range uint64(16) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			deadCode := seed%2 == 1
			bytesOf, app := succeed[[]byte](t), filepath.Join(t.TempDir(), "app")
			gcc := exec.Command("gcc", "-no-pie", "-Wl,--emit-relocs,--unique=.rodata.labels", "-o", app, "-x", "assembler", "-")
			gcc.Stdin, gcc.Stderr = strings.NewReader(selfCountingProgram(rand.New(rand.NewPCG(seed, 0)), deadCode)), t.Output()
			bytesOf(gcc.Output())
			truth := bytesOf(exec.Command(app).Output())

			var printed bytes.Buffer
			if err := engine.Train(t.Context(), engine.TrainOptions{Binary: app, Output: app + ".profile", Command: []string{"{}"}, Stdout: &printed}); err != nil {
				t.Fatal(err)
			}
			if !bytes.Equal(printed.Bytes(), truth) {
				t.Fatal("the instrumented program took other paths")
			}
			if deadCode {
				return
			}
			file := succeed[*elf.File](t)(elf.NewFile(bytes.NewReader(bytesOf(os.ReadFile(app)))))
			offsets := bytesOf(file.Section(".rodata.labels").Data())
			stored := succeed[*profile.Profile](t)(profile.Open(bytesOf(os.ReadFile(app + ".profile"))))
			functions := map[string]profile.Function{}
			for _, f := range succeed[[]profile.Function](t)(stored.Functions()) {
				functions[f.Name] = f
			}
			for f := range levels * functionsPerLevel {
				checkCounts(t, f, functions[fmt.Sprint("f", f)], offsets, func(from, to int) uint64 {
					return binary.LittleEndian.Uint64(truth[from*truthRow+8*to:])
				})
			}
		})
	}
}

func checkCounts(t *testing.T, number int, f profile.Function, offsets []byte, truth func(from, to int) uint64) {
	first, end := number*labelsPerFunction, (number+1)*labelsPerFunction
	sum := func(from, end, to int) (total uint64) {
		for ; from < end; from++ {
			total += truth(from, to)
		}
		return total
	}
	labelAt := func(offset vaddr.Offset) (label int) {
		for label = first; label+1 < end && binary.LittleEndian.Uint32(offsets[4*(label+1):]) <= uint32(offset); {
			label++
		}
		return label
	}
	entries := sum(0, first, first) + sum(end, labelCount+1, first)
	if f.Entries != entries || entries > 0 && !f.Bound() {
		t.Errorf("f%d has %d entries and %d blocks, want %d entries", number, f.Entries, len(f.Blocks), entries)
	}
	for _, block := range f.Blocks {
		if want := sum(0, labelCount+1, labelAt(block.Offset)); block.Size > 0 && block.Count != want {
			t.Errorf("f%d+%#x ran %d times, want %d", number, block.Offset, block.Count, want)
		}
	}
	// A jump to the next block is two edges, and a switch goes through a hub.
	edges := map[[2]int]uint64{}
	for _, edge := range f.Edges {
		if from, to := f.Blocks[edge.From], f.Blocks[edge.To]; from.Size > 0 && to.Size > 0 {
			edges[[2]int{labelAt(vaddr.Add(from.Offset, from.Size-1)), labelAt(to.Offset)}] += edge.Count
		}
	}
	for edge, count := range edges {
		if want := truth(edge[0], edge[1]); count != want {
			t.Errorf("f%d: edge %v was taken %d times, want %d", number, edge, count, want)
		}
	}
	calls, want := map[string]uint64{}, map[string]uint64{}
	for _, call := range f.Calls {
		if call.Callee != "escape" {
			calls[call.Callee] += call.Count
		}
	}
	for callee := number + 1; callee < levels*functionsPerLevel; callee++ {
		if count := sum(first, end, callee*labelsPerFunction); count > 0 {
			want[fmt.Sprint("f", callee)] = count
		}
	}
	if !maps.Equal(calls, want) {
		t.Errorf("f%d called %v, want %v", number, calls, want)
	}
}
