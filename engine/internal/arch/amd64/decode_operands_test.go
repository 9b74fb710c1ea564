package amd64

import "testing"

// The processor test shows that nothing is missed. This one shows that nothing is added, and covers
// what cannot run there.
func TestExactDetails(t *testing.T) {
	for _, c := range []struct {
		name, text   string
		writes       RegSet
		reads, kills FlagSet
	}{
		{"nop", "90", 0, 0, 0},
		{"mov ah,1", "b4 01", regSet(RAX), 0, 0},
		{"mov spl,1", "40 b4 01", regSet(RSP), 0, 0},
		{"xchg r8,rax", "49 90", regSet(RAX, R8), 0, 0},
		{"add r9,rcx", "49 01 c9", regSet(R9), 0, AllFlags},
		{"add [rcx],rcx", "48 01 09", 0, 0, AllFlags},
		{"cmp eax,1", "3d 01 00 00 00", 0, 0, AllFlags},
		{"sbb ecx,1", "83 d9 01", regSet(RCX), CF, AllFlags},
		{"inc ecx", "ff c1", regSet(RCX), 0, AllFlags &^ CF},
		{"not ecx", "f7 d1", regSet(RCX), 0, 0},
		{"mul cl", "f6 e1", regSet(RAX), 0, AllFlags},
		{"div rcx", "48 f7 f1", regSet(RAX, RDX), 0, AllFlags},
		{"cdqe", "48 98", regSet(RAX), 0, 0},
		{"cqo", "48 99", regSet(RDX), 0, 0},
		{"shl edx,cl", "d3 e2", regSet(RDX), 0, 0},
		{"shl edx,32", "c1 e2 20", regSet(RDX), 0, 0},
		{"shl rdx,32", "48 c1 e2 20", regSet(RDX), 0, AllFlags},
		{"rol edx,1", "d1 c2", regSet(RDX), 0, CF | OF},
		{"bt edx,1", "0f ba e2 01", 0, 0, CF},
		{"adox eax,ecx", "f3 0f 38 f6 c1", regSet(RAX), OF, OF},
		{"cmovg eax,ecx", "0f 4f c1", regSet(RAX), ZF | SF | OF, 0},
		{"cmpsb", "a6", regSet(RSI, RDI), 0, AllFlags},
		{"rep cmpsb", "f3 a6", regSet(RCX, RSI, RDI), 0, 0},
		{"push rbx", "53", regSet(RSP), 0, 0},
		{"pop r12", "41 5c", regSet(RSP, R12), 0, 0},
		{"leave", "c9", regSet(RSP, RBP), 0, 0},
		{"popf", "9d", regSet(RSP), 0, AllFlags},
		{"call", "e8 00 00 00 00", regSet(RSP), 0, 0},
		{"call rax", "ff d0", regSet(RSP), 0, 0},
		{"jmp rax", "ff e0", 0, 0, 0},
		{"ret", "c3", regSet(RSP), 0, 0},
		{"loope", "e1 00", regSet(RCX), ZF, 0},
		{"syscall", "0f 05", regSet(RAX, RCX, R11), AllFlags, 0},
		{"cpuid", "0f a2", regSet(RAX, RBX, RCX, RDX), 0, 0},
		{"rdtsc", "0f 31", regSet(RAX, RDX), 0, 0},
		{"rdrand ecx", "0f c7 f1", regSet(RCX), 0, AllFlags},
		{"rdpid rcx", "f3 0f c7 f9", regSet(RCX), 0, 0},
		{"endbr64", "f3 0f 1e fa", 0, 0, 0},
		{"movq rcx,xmm0", "66 48 0f 7e c1", regSet(RCX), 0, 0},
		{"movq xmm0,xmm1", "f3 0f 7e c1", 0, 0, 0},
		{"ucomisd", "66 0f 2e c1", 0, 0, AllFlags},
	} {
		inst, code := decodeHex(t, c.text)
		if reads, kills := inst.Flags(code); reads != c.reads || kills != c.kills || inst.Writes(code) != c.writes {
			t.Errorf("%s: reads %06b, kills %06b, writes %016b", c.name, reads, kills, inst.Writes(code))
		}
	}
}

// The processor test covers setcc.
func TestCondJumpsReadWhatSetccReads(t *testing.T) {
	for c := range Cond(16) {
		var set, jump Inst
		setCode := []byte{0x0f, 0x90 | byte(c), 0xc0}
		Decode(setCode, &set)
		want, _ := set.Flags(setCode)
		for _, short := range []bool{true, false} {
			code := AppendCondJump(nil, c, 0, short)
			Decode(code, &jump)
			if reads, kills := jump.Flags(code); reads != want || kills != 0 {
				t.Errorf("% x: reads %06b, kills %06b", code, reads, kills)
			}
		}
	}
}

func TestRegSetHas(t *testing.T) {
	if s := regSet(RAX, R15); !s.Has(RAX) || !s.Has(R15) || s.Has(RCX) || allRegs.Has(NoReg) {
		t.Error("wrong membership")
	}
}
