package main

import (
	"fmt"
	"runtime"
	"strings"
)

// shape is a generated program that repeats one construct, on which a careless pass takes quadratic time.
type shape struct {
	name string
	// size is the smaller number of repeats.
	size int
	// write writes the function subject, which returns a number, and all that it uses.
	write func(a *assembly, n int)
	// link and optimize are further flags.
	link, optimize []string
}

func shapes() []shape {
	inPlace := []string{"--reorder-data", "--reorder-data-inplace"}
	return []shape{
		{name: "calls in one function", size: 10000, write: writeCalls},
		{name: "handlers that each dispatch", size: 4000, write: writeHandlers},
		{name: "offsets to functions", size: 10000, write: writeOffsets},
		{name: "pointers to two large functions", size: 4000, write: writePointers},
		{name: "switches in a chain", size: 2000, write: writeSwitches},
		{name: "probes and patch sites", size: 5000, write: writeProbes},
		{name: "variables packed in place", size: 10000, write: writeVariables, link: []string{"-no-pie"}, optimize: inPlace},
	}
}

// x86Tools starts the names of the tools for the generated programs, which are x86-64's on any host.
const x86Tools = "x86_64-linux-gnu-"

// runX86 returns the command that runs such a program.
func runX86(binary string) []string {
	if runtime.GOARCH == "amd64" {
		return []string{binary}
	}
	return []string{"qemu-x86_64", "-L", "/usr/x86_64-linux-gnu", binary}
}

// assembly is the text of a file for the GNU assembler.
type assembly struct{ strings.Builder }

func (a *assembly) line(format string, args ...any) { fmt.Fprintf(a, format+"\n", args...) }

func (a *assembly) function(name string, body func()) {
	a.line(".text; .globl %[1]s; .type %[1]s,@function; %[1]s: .cfi_startproc", name)
	body()
	a.line(".cfi_endproc; .size %[1]s,.-%[1]s", name)
}

// leaves writes the small functions f0, f1 and so on.
func (a *assembly) leaves(n int) {
	for i := range n {
		a.function(fmt.Sprint("f", i), func() { a.line("add $%d,%%eax; xor $1000,%%eax; ret", i) })
	}
}

// writeCalls is generated registration code: one block that calls many functions.
func writeCalls(a *assembly, n int) {
	a.function("subject", func() {
		a.line("push %%rbx; .cfi_def_cfa_offset 16; xor %%eax,%%eax")
		for i := range n {
			a.line("call f%d", i)
		}
		a.line("pop %%rbx; .cfi_def_cfa_offset 8; ret")
	})
	a.leaves(n)
}

// writeHandlers is an interpreter in which each handler loads the one table's address and jumps through it.
func writeHandlers(a *assembly, n int) {
	dispatch := func() {
		a.line("cmp $%d,%%ecx; ja .Ldone; lea .Ltable(%%rip),%%rdx", n-1)
		a.line("movslq (%%rdx,%%rcx,4),%%rsi; add %%rdx,%%rsi; inc %%ecx; jmp *%%rsi")
	}
	a.function("subject", func() {
		a.line("xor %%eax,%%eax; xor %%ecx,%%ecx")
		dispatch()
		for i := range n {
			a.line(".Lhandler%[1]d: add $%[1]d,%%eax", i)
			dispatch()
		}
		a.line(".Ldone: ret")
	})
	a.line(".section .rodata; .balign 4; .Ltable:")
	for i := range n {
		a.line(".long .Lhandler%d-.Ltable", i)
	}
}

// writeOffsets is a table in which each entry is the distance from itself to a function.
func writeOffsets(a *assembly, n int) {
	a.function("subject", func() { a.line("lea 1000(%%rdi),%%eax; ret") })
	a.leaves(n)
	a.line(".section .rodata; .balign 4")
	for i := range n {
		a.line(".long f%d-.", i)
	}
}

// writePointers is a variable in a custom section that names two functions in turn, each beside a number that might be an offset into it.
func writePointers(a *assembly, n int) {
	a.function("subject", func() { a.line("mov table+8(%%rip),%%eax; ret") })
	for _, name := range []string{"even", "odd"} {
		a.function(name, func() { a.line(".rept %d; add $1000,%%eax; .endr; ret", n) })
	}
	a.line(`.section .registry,"aw"; .balign 8; .type table,@object; table:`)
	a.line(".rept %d; .quad even, 1, odd, 1; .endr; .size table,.-table", n)
}

// writeSwitches is one switch after another, none with a default. The last one's table has its
// address loaded at the function's entry, so the way from there leads through all the others.
func writeSwitches(a *assembly, n int) {
	const cases = 4
	a.function("subject", func() {
		a.line("mov %%edi,%%eax; lea .Ltable%d(%%rip),%%r9", n-1)
		for i := range n {
			base := "%r9"
			if i < n-1 {
				base = "%r8"
				a.line("lea .Ltable%d(%%rip),%%r8", i)
			}
			a.line("mov %%eax,%%ecx; and $%d,%%ecx", cases-1)
			a.line("movslq (%[1]s,%%rcx,4),%%rdx; add %[1]s,%%rdx; jmp *%%rdx", base)
			for c := range cases {
				a.line(".Lcase%[1]d_%[2]d: add $%[3]d,%%eax; jmp .Lnext%[1]d", i, c, i+c)
			}
			a.line(".Lnext%d: inc %%eax", i)
		}
		a.line("ret")
	})
	a.line(".section .rodata; .balign 4")
	for i := range n {
		a.line(".Ltable%d:", i)
		for c := range cases {
			a.line(".long .Lcase%[1]d_%[2]d-.Ltable%[1]d", i, c)
		}
	}
}

// writeProbes is one function of many blocks, each with a USDT probe and a site for a tracer to patch.
func writeProbes(a *assembly, n int) {
	a.function("subject", func() {
		a.line("mov %%edi,%%eax")
		for i := range n {
			a.line("test $%[2]d,%%al; jz .Lskip%[1]d; .Lprobe%[1]d: nop; add $%[1]d,%%eax", i, 1<<(i%7))
			a.line(".Lskip%d: nopl 0(%%rax,%%rax); inc %%eax", i)
		}
		a.line("ret")
	})
	a.line(`.section .stapsdt.base,"a"; .Lbase: .byte 0`)
	a.line(`.section .note.stapsdt,"",@note`)
	for i := range n {
		a.line(`.balign 4; .long 8, 2f-1f, 3; .asciz "stapsdt"`)
		a.line(`1: .quad .Lprobe%d, .Lbase, 0; .asciz "shape", "step", ""; 2: .balign 4`, i)
	}
	a.line(`.section __mcount_loc,"aw"; .balign 8`)
	for i := range n {
		a.line(".quad .Lskip%d", i)
	}
}

// writeVariables is small globals, of which every other one is hot, and small static tables that are read with a bias.
func writeVariables(a *assembly, n int) {
	a.function("subject", func() {
		a.line("xor %%eax,%%eax; xor %%edx,%%edx")
		for i := 0; i < n; i += 2 {
			a.line("lea global%[1]d(%%rip),%%rcx; add (%%rcx),%%eax; add table%[1]d+1(%%rdx),%%al", i)
		}
		a.line("ret")
	})
	for i := range n {
		a.line(".data; .balign 8; .globl global%[1]d; .type global%[1]d,@object; .size global%[1]d,8; global%[1]d: .quad %[1]d", i)
		a.line(".section .rodata; .type table%[1]d,@object; .size table%[1]d,2; table%[1]d: .byte 1, %[2]d", i, i%256)
	}
}
