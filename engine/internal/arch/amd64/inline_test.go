package amd64

import (
	"bytes"
	"testing"
)

func TestNeedsNoFrame(t *testing.T) {
	for want, cases := range map[bool]map[string]string{
		true: {
			"mov rax,[rdi]": "48 8b 07", "mov rax,[r12]": "49 8b 04 24", "mov rax,[rdi+rsi]": "48 8b 04 37", "mov rax,fs:[0]": "64 48 8b 04 25 00 00 00 00",
			"and eax,1": "83 e0 01", "shl eax,3": "c1 e0 03", "mul rcx": "48 f7 e1", "mov rax,r12": "4c 89 e0", "mov rax,rbx": "48 89 d8",
			"jmp [rax]": "ff 20", "addsd xmm0,xmm1": "f2 0f 58 c1", "mfence": "0f ae f0",
			"mov r20,[r20]": "d5 58 8b 24 24", "jmp r20": "d5 10 ff e4", "and eax,ebx,1": "62 f4 7c 18 83 e3 01",
		},
		false: {
			"mov rax,[rsp]": "48 8b 04 24", "lea rax,[rsp+8]": "48 8d 44 24 08", "mov eax,[esp]": "67 8b 04 24", "jmp [rsp]": "ff 24 24", "jmp rsp": "ff e4",
			"mov rax,rsp": "48 89 e0", "mov rax,rsp, reversed": "48 8b c4", "cmp rsp,[rax]": "48 3b 20", "test spl,15": "40 f6 c4 0f",
			"vmovups zmm0,[rsp+64]": "62 f1 7c 48 10 44 24 01", "andn rax,rsp,rcx": "c4 e2 d8 f2 c1", "movq xmm0,rsp": "66 48 0f 6e c4",
			"xchg rsp,rax": "48 94", "push rax": "50", "push [rax]": "ff 30", "pop rax": "58", "pushf": "9c", "leave": "c9", "enter": "c8 00 00 00",
			"mov ebx,1": "bb 01 00 00 00", "cpuid": "0f a2", "syscall": "0f 05", "int 0x80": "cd 80", "int3": "cc", "ud2": "0f 0b",
			"rdssp rax": "f3 48 0f 1e c8", "incssp rax": "f3 48 0f ae e8", "call rax": "ff d0", "ret": "c3",
			"add ebx,ecx,edx": "62 f4 64 18 01 d1", "add eax,esp,edx": "62 f4 7c 18 01 d4", "{nf} andn ebx,eax,ecx": "62 f2 7c 0c f2 d9",
			"push2": "62 f4 7c 18 ff f1", "jmpabs": "d5 00 a1 00 00 00 00 00 00 00 00", "movrs rbx,[rax]": "48 0f 38 8b 18", "in eax,dx": "ed",
		},
	} {
		for name, text := range cases {
			var inst Inst
			if code := fromHex(t, text); !Decode(code, &inst) || inst.NeedsNoFrame(code) != want {
				t.Errorf("%s: want %v", name, want)
			}
		}
	}
}

func TestAppendJumpAsCall(t *testing.T) {
	for jump, call := range map[string]string{"ff e0": "ff d0", "d5 7f ff e7": "d5 7f ff d7", "3e 41 ff 63 ff": "3e 41 ff 53 ff", "f2 ff 25 ff ff ff ff": "f2 ff 15 ff ff ff ff"} {
		if got := x86.AppendJumpAsCall([]byte{0xff}, fromHex(t, jump)); !bytes.Equal(got, fromHex(t, "ff"+call)) {
			t.Errorf("%s became % x", jump, got[1:])
		}
	}
}
