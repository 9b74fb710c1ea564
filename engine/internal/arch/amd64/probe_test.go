package amd64_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/profile/formats/counters"
)

// probeMacros wrap a probe in code that sets the whole machine state and saves it twice.
const probeMacros = `
	.macro begin_case
	.pushsection .data, 1; .quad 1f; .popsection
1:	.irp r, rbx, rbp, r12, r13, r14, r15; push %\r; .endr
	sub $512, %rsp
	push flags(%rip); popfq
	.set n, 0
	.irp r, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15, rax
	movabs $0x0123456789abcdef + n*0x0101, %\r; mov %\r, -128+8*n(%rsp); .set n, n+1
	.endr
	.endm
	.macro save_state to
	.set n, 0
	.irp r, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15, rsp
	mov %\r, \to+8*n; .set n, n+1
	.endr
	.set n, 0
	.rept 16; mov -128+8*n(%rsp), %rax; mov %rax, \to+128+8*n; .set n, n+1; .endr
	lea -128(%rsp), %rsp; pushfq; pop \to+256; lea 128(%rsp), %rsp
	mov \to, %rax
	.endm
	.macro end_case
	add $512, %rsp
	.irp r, r15, r14, r13, r12, rbp, rbx; pop %\r; .endr
	ret
	.endm
	.globl cases, target
	.pushsection .data; cell: .quad target; .subsection 1; cases: .subsection 2; .quad 0; .popsection
	target: ret
`

func TestProbesKeepStateAndFindTheTarget(t *testing.T) {
	t.Parallel()
	t.Run("careful", func(t *testing.T) { testTargets(t, true) })
	t.Run("quick", func(t *testing.T) { testTargets(t, false) })
}

func testTargets(t *testing.T, careful bool) {
	const flagSettings = 64
	sites := []struct{ name, setUp, branch string }{
		{"call *%rax", "mov $target, %eax", "\xff\xd0"},
		{"jmp *%rcx", "mov $target, %ecx", "\xff\xe1"},
		{"notrack jmp *%rdx", "mov $target, %edx", "\x3e\xff\xe2"},
		{"bnd call *%r12", "mov $target, %r12d", "\xf2\x41\xff\xd4"},
		{"call *16(%rax)", "mov $cell-16, %eax", "\xff\x50\x10"},
		{"call *(%r12)", "mov $cell, %r12d", "\x41\xff\x14\x24"},
		{"call *(%r13)", "mov $cell, %r13d", "\x41\xff\x55\x00"},
		{"call *(%eax)", "movabs $cell+(1<<40), %rax", "\x67\xff\x10"},
		{"jmp *256(,%r9,8)", "mov $cell-256, %r9d; pushfq; shr $3, %r9; popfq", "\x42\xff\x24\xcd\x00\x01\x00\x00"},
		{"call *(%rsp)", "movq $target, (%rsp)", "\xff\x14\x24"},
		{"jmp *-8(%rsp)", "movq $target, -8(%rsp)", "\xff\x64\x24\xf8"},
		{"call *256(%rsp,%r12,8)", "movq $target, 272(%rsp); mov $2, %r12d", "\x42\xff\x94\xe4\x00\x01\x00\x00"},
		{"call *cell(%rip)", "", "\xff\x15\x01\x02\x03\x04"},
		{"padded TLS call", "", "\x66\x48\xff\x15\x01\x02\x03\x04"},
		{"call *%fs:(%rbx)", "mov $thread_target@tpoff, %rbx", "\x64\xff\x13"},
		{"call *4096(%r8,%rax,2)", "mov $cell-4100, %r8d; mov $2, %eax", "\x41\xff\x94\x40\x00\x10\x00\x00"},
		{"call above the image", "mov $-1, %rax", "\xff\xd0"},
		{"call of 0", "mov $0, %eax", "\xff\xd0"},
	}
	const firstOutside = 16
	wrap := func(setUp, probe string) string {
		return fmt.Sprintf("begin_case\n%s\nsave_state before\n%ssave_state after\nend_case\n", setUp, probe)
	}
	text := probeMacros + wrap("", countText(first, true))
	for i, site := range sites {
		probe := recordText(t, site.branch, first+1+i*arch.TargetSiteWords, "cell", careful)
		// A quick probe changes the flags, and as a call may, the first words below the stack pointer.
		if !careful {
			probe += "lea -128(%rsp), %rsp; push before+256; popfq; lea 128(%rsp), %rsp\n"
		}
		if !careful && !strings.Contains(site.name, "jmp") {
			probe += ".irp n, 11, 12, 13, 14, 15; movq before+128+8*\\n, %xmm0; movq %xmm0, -128+8*\\n(%rsp); .endr\n"
		}
		text += wrap(site.setUp, probe)
	}
	layout := counters.Layout{Binary: "probes", Plain: first + 1, Sites: len(sites)}
	im := linkImage(t, arch.RuntimeConfig{}, layout, text, "-no-pie", "-Wl,-e,stub", "testdata/probe_harness.c")
	dir := t.TempDir()
	outputOf(t, countingIn(dir, im.path))

	file := im.counts(t, dir)
	if file.Count(first) != flagSettings {
		t.Errorf("counted %d, want %d", file.Count(first), flagSettings)
	}
	for i, site := range sites {
		want, others := []counters.Target{{Addr: im.symbols["target"], Count: flagSettings}}, uint64(0)
		if i >= firstOutside {
			want, others = nil, flagSettings
		}
		if !careful && site.name == "call of 0" {
			others = 0 // it counts in the free slot, where no reader looks
		}
		if got := file.Targets(i); !slices.Equal(got, want) || slotless(file, i) != others {
			t.Errorf("%s: got %v and %d others, want %v and %d", site.name, got, slotless(file, i), want, others)
		}
	}
}

func TestGoProbesKeepArgumentsAndStack(t *testing.T) {
	t.Parallel()
	const flagSettings = 64
	// A call may change its return address, the flags and the spare registers. What %xmm15 holds spoils the first.
	const undoCall = `movq before+248, %xmm14; paddq %xmm15, %xmm14; movq %xmm14, -8(%rsp)
		lea -128(%rsp), %rsp; push before+256; popfq; lea 128(%rsp), %rsp` + "\n"
	code, links := amd64.GoProbes.AppendCount(nil, nil, true)
	text := probeMacros + "begin_case\nxorps %xmm15, %xmm15\nsave_state before\n" + probeText(code, links, first, "") +
		"movq -8(%rsp), %xmm14; paddq %xmm15, %xmm14; movq %xmm14, -8(%rsp)\nsave_state after\nend_case\n"
	calls := [][2]string{{"rax", "\xff\xd0"}, {"rcx", "\xff\xd1"}, {"rdx", "\xff\xd2"}, {"r12", "\x41\xff\xd4"}, {"r13", "\x41\xff\xd5"}, {"r15", "\x41\xff\xd7"}}
	for i, call := range calls {
		var inst amd64.Inst
		amd64.Decode([]byte(call[1]), &inst)
		code, links, _ := amd64.GoProbes.AppendRecordTarget(nil, nil, &inst, []byte(call[1]), false)
		text += "begin_case\nxorps %xmm15, %xmm15; mov $target, %" + call[0] + "\nsave_state before\n" + probeText(code, links, first+1+i*arch.TargetSiteWords, "") + undoCall
		for spare, offset := range map[string]int{"r12": 88, "r13": 96, "r15": 112} {
			if spare != call[0] {
				text += fmt.Sprintf("mov before+%d, %%%s\n", offset, spare)
			}
		}
		text += "save_state after\nend_case\n"
	}
	layout := counters.Layout{Binary: "probes", Plain: first + 1, Sites: len(calls)}
	im := linkImage(t, arch.RuntimeConfig{}, layout, text, "-no-pie", "-Wl,-e,stub", "testdata/probe_harness.c")
	dir := t.TempDir()
	outputOf(t, countingIn(dir, im.path))

	file := im.counts(t, dir)
	if file.Count(first) != flagSettings {
		t.Errorf("counted %d, want %d", file.Count(first), flagSettings)
	}
	for i, call := range calls {
		if got, want := file.Targets(i), []counters.Target{{Addr: im.symbols["target"], Count: flagSettings}}; !slices.Equal(got, want) {
			t.Errorf("call *%%%s: got %v, want %v", call[0], got, want)
		}
	}
}

func TestRecordTargetRefusesWhatItCannotEvaluate(t *testing.T) {
	for name, branch := range map[string]string{
		"far call": "\xff\x18", "far jump": "\xff\x28", "16-bit call": "\x66\xff\xd0", "jmp *%rsp": "\xff\xe4",
		"direct call": "\xe8\xff\xd0\x00\x00", "displacement overflows": "\xff\x94\x24\xff\xff\xff\x7f",
	} {
		var inst amd64.Inst
		if !amd64.Decode([]byte(branch), &inst) {
			t.Fatalf("%s does not decode", name)
		}
		if code, links, ok := amd64.NativeProbes.AppendRecordTarget([]byte{1}, nil, &inst, []byte(branch), false); ok || len(code) != 1 || links != nil {
			t.Errorf("%s gave % x, %v, %v", name, code, links, ok)
		}
	}
}
