package verify_test

import (
	"bytes"
	"encoding/hex"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine"
)

// TestInlinedInstructions puts an instruction into a function and into its copy, as an inliner with a wrong rule would.
func TestInlinedInstructions(t *testing.T) {
	in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	if text, err := exec.Command("gcc", "-O2", "-fPIE", "-pie", "-Wl,--emit-relocs", "testdata/inlined.c", "-o", in).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	// A shuffle inlines most calls, so some seed does. Then leaf is there as it was, as moved and as inlined.
	var sample *pair
	room := bytes.Repeat([]byte("\xf8"), 12)
	for seed := uint64(1); sample == nil || bytes.Count(sample.out.Data, room) < 3; seed++ {
		if seed > 20 {
			t.Fatal("leaf is never inlined")
		}
		must(engine.Optimize(t.Context(), engine.OptimizeOptions{Binary: in, Output: out, Shuffle: seed}))
		sample = load(t, in, out)
	}
	check := func(text string) error {
		p, code := sample.clone(t), bytes.Clone(room)
		copy(code, must(hex.DecodeString(strings.ReplaceAll(text, " ", ""))))
		copy(p.in.Data, bytes.ReplaceAll(p.in.Data, room, code))
		copy(p.out.Data, bytes.ReplaceAll(p.out.Data, room, code))
		return p.check()
	}
	for name, text := range map[string]string{
		"mov rax,[r12]": "49 8b 04 24", "mov rax,rbx": "48 89 d8", "and eax,1": "83 e0 01", "mov ch,1": "b5 01", "vzeroupper": "c5 f8 77",
		"mov r20,[r20]": "d5 58 8b 24 24", "add eax,ebx,ebp": "62 f4 7c 18 01 eb", "ccmpe ebx,ebp": "62 f4 04 04 39 eb",
	} {
		if err := check(text); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	for name, text := range map[string]string{
		// The stack pointer in each field.
		"mov rax,rsp": "48 89 e0", "mov rax,rsp, reversed": "48 8b c4", "test spl,15": "40 f6 c4 0f", "xchg rsp,rax": "48 94", "bswap esp": "0f cc",
		"mov rax,[rsp]": "48 8b 04 24", "lea rax,[rsp+rcx+8]": "48 8d 44 0c 08", "mov eax,[esp]": "67 8b 04 24", "fld [rsp]": "d9 04 24",
		"movq xmm0,rsp": "66 48 0f 6e c4", "crc32 eax,esp": "f2 0f 38 f1 c4", "REX2 mov rax,rsp": "d5 08 89 e0", "REX2 mov r16,[rsp]": "d5 48 8b 04 24",
		"andn rax,rsp,rcx": "c4 e2 d8 f2 c1", "vmovq xmm0,rsp": "c4 e1 f9 6e c4", "vmovups xmm0,[rsp]": "c5 f8 10 04 24",
		"vpgatherdd xmm0,[rsp+xmm1],xmm2": "c4 e2 69 90 04 0c", "blcfill eax,esp": "8f e9 78 01 cc",
		"vmovups zmm0,[rsp+64]": "62 f1 7c 48 10 44 24 01", "vpbroadcastq zmm0,rsp": "62 f2 fd 48 7c c4",
		"add eax,esp,edx": "62 f4 7c 18 01 d4", "add esp,ecx,edx": "62 f4 5c 18 01 d1", "ccmpe ecx,esp": "62 f4 04 04 39 e1",
		// The stack, unnamed.
		"push rax": "50", "push 1": "6a 01", "push [rax]": "ff 30", "push fs": "0f a0", "pop rax": "58", "pop [rax]": "8f 00", "pop gs": "0f a9",
		"pushf": "9c", "popf": "9d", "enter": "c8 00 00 00", "leave": "c9", "pushp rax": "d5 08 50", "push2": "62 f4 7c 18 ff f1", "pop2": "62 f4 7c 18 8f c1",
		"call rax": "ff d0", "ret": "c3", "ret 8": "c2 08 00", "retf": "cb", "iretq": "48 cf", "uiret": "f3 0f 01 ec", "far jmp": "ff 28",
		// The kernel.
		"syscall": "0f 05", "sysenter": "0f 34", "int 0x80": "cd 80", "int3": "cc", "int1": "f1", "ud2": "0f 0b", "hlt": "f4", "in": "ed", "vmcall": "0f 01 c1",
		// The shadow stack.
		"rdssp": "f3 48 0f 1e c8", "incssp": "f3 48 0f ae e8", "saveprevssp": "f3 0f 01 ea", "rstorssp": "f3 0f 01 28", "setssbsy": "f3 0f 01 e8",
		"clrssbsy": "f3 0f ae 30", "wrss": "0f 38 f6 08", "wruss": "66 0f 38 f5 08", "promoted wrss": "62 f4 7c 08 66 08",
		// Preserved registers.
		"mov ebx,1": "bb 01 00 00 00", "mov bh,1": "b7 01", "inc r12": "49 ff c4", "lea rbp,[rax]": "48 8d 28", "xchg r15,rax": "49 97", "cpuid": "0f a2",
		"sete bl": "0f 94 c3", "movq rbx,xmm0": "66 48 0f 7e c3", "pextrd ebx,xmm0,1": "66 0f 3a 16 c3 01", "mulx eax,ebx,ecx": "c4 e2 63 f6 c1",
		"kmovw ebx,k1": "c5 f8 93 d9", "add ebx,ecx,edx": "62 f4 64 18 01 d1", "cfcmove ebx,edx": "62 f4 7c 0c 44 d3", "movrs rbx,[rax]": "48 0f 38 8b 18",
	} {
		if err := check(text); err == nil || !strings.Contains(err.Error(), `in the new "main": does not do what the inlined function does`) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
