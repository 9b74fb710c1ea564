package amd64

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

func TestFreeRegister(t *testing.T) {
	for name, c := range map[string]struct {
		code string
		want Reg
	}{
		"mov (%rdi), %rax":                  {"488b07", RAX},
		"mov (%rax), %rax":                  {"488b00", NoReg},
		"lea (%rdi,%r9), %r9d":              {"468d0c0f", NoReg},
		"movzbl %ah, %eax":                  {"0fb6c4", NoReg},
		"mov %dil, %al":                     {"4088f8", NoReg},
		"mov %di, %ax":                      {"6689f8", NoReg},
		"mov %edi, %ebx":                    {"89fb", NoReg},
		"xor %r10d, %r10d":                  {"4531d2", R10},
		"xor %edx, %ecx":                    {"31d1", NoReg},
		"push %rcx; mov $1, %ecx":           {"51 b901000000", NoReg},
		"push %rbp; mov $1, %r11d":          {"55 41bb01000000", R11},
		"test %dh, %bl; mov %edi, %edx":     {"84f3 89fa", NoReg},
		"mov %rsi, 8(%rdi); mov %ecx, %esi": {"48897708 89ce", NoReg},
		"cmp $1, %rsi; movslq %esi, %rdx":   {"4883fe01 4863d6", RDX},
		"add $1, %al; mov %edi, %eax":       {"0401 89f8", NoReg},
		"mul %rdi; mov %edi, %eax":          {"48f7e7 89f8", NoReg},
		"shl %cl, %rdi; mov %edi, %ecx":     {"48d3e7 89f9", NoReg},
		"call; mov %eax, %edi":              {"e800000000 89c7", NoReg},
		"mov (%eax), %ebx; mov %edi, %eax":  {"678b18 89f8", NoReg},
		"cmove %edi, %eax":                  {"0f44c7", NoReg},
		"endbr64; mov 0(%rip), %r8":         {"f30f1efa 4c8b0500000000", R8},
		"imul %rdx, %rbx; mov %rbx, %rdx":   {"480fafda 4889da", NoReg},
		"movl $1, (%rcx); mov %rdi, %rcx":   {"c70101000000 4889f9", NoReg},
	} {
		code, _ := hex.DecodeString(strings.ReplaceAll(c.code, " ", ""))
		l := Listing{file: &elffile.File{Data: code}}
		for at := 0; at < len(code); at += int(l.Insts[len(l.Insts)-1].Len) {
			l.Insts = append(l.Insts, Located{Addr: vaddr.In(at), Offset: uint32(at)})
			if !Decode(code[at:], &l.Insts[len(l.Insts)-1].Inst) {
				t.Fatalf("%s does not decode", name)
			}
		}
		if got := l.FreeRegister(0, len(l.Insts)); got != c.want {
			t.Errorf("%s: got register %d, want %d", name, got, c.want)
		}
	}
}
