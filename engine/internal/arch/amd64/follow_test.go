package amd64

import (
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
)

func TestOnlyAWriteOfAVectorRegisterEndsItsValue(t *testing.T) {
	held, _ := arch.Path{}.Behind(arch.FirstVector, 0)
	for _, c := range []struct {
		name, code string
		survives   bool
	}{
		{"movzbl (%rdi), %eax", "0fb607", true},
		{"nopl (%rax)", "0f1f00", true},
		{"sete %cl", "0f94c1", true},
		{"jne .+6", "0f8500000000", true},
		{"movq %xmm0, (%rdi)", "660fd607", true},
		{"vmovups %xmm0, (%rdi)", "c5f81107", true},
		{"pmovmskb %xmm1, %eax", "660fd7c1", true},
		{"pxor %xmm0, %xmm0", "660fefc0", false},
		{"movups (%rdi), %xmm0", "0f1007", false},
		{"cvtsi2sd %eax, %xmm0", "f20f2ac0", false},
		{"vmovups (%rdi), %xmm0", "c5f81007", false},
	} {
		inst, code := decodeHex(t, c.code)
		if after, _, _ := inst.follow(code, held, nil); slices.Contains(after, held) != c.survives {
			t.Errorf("after %s, the value in %%xmm0 is at %+v", c.name, after)
		}
	}
}

func TestAnAddressThatIsRoundedInItsSlotIsStillThere(t *testing.T) {
	slot, _ := arch.Path{}.Behind(RBP, -8)
	rounded, _ := arch.Path{Displaced: true}.Behind(RBP, -8)
	inst, code := decodeHex(t, "488165f800f0ffff") // andq $-4096, -8(%rbp)
	if after, _, _ := inst.follow(code, slot, nil); !slices.Equal(after, []arch.Path{rounded}) {
		t.Errorf("the value is at %+v", after)
	}
}

func TestOnlyAStoreThatCoversASlotEndsItsValue(t *testing.T) {
	slot, _ := arch.Path{}.Behind(RBP, -8)
	for _, c := range []struct {
		name, code string
		survives   bool
	}{
		{"movl $0, -12(%rbp)", "c745f400000000", true},
		{"movb $0, -9(%rbp)", "c645f700", true},
		{"sete -9(%rbp)", "0f9445f7", true},
		{"movsd %xmm0, -16(%rbp)", "f20f1145f0", true},
		{"vmovq %xmm0, -16(%rbp)", "c5f9d645f0", true},
		{"movups %xmm0, -24(%rbp)", "0f1145e8", true},
		{"mov %rax, -8(%rbp)", "488945f8", false},
		{"movsd %xmm0, -8(%rbp)", "f20f1145f8", false},
		{"movups %xmm0, -16(%rbp)", "0f1145f0", false},
		{"vmovdqu %ymm0, -32(%rbp)", "c5fe7f45e0", false},
	} {
		inst, code := decodeHex(t, c.code)
		if after, _, _ := inst.follow(code, slot, nil); slices.Contains(after, slot) != c.survives {
			t.Errorf("after %s, the value in -8(%%rbp) is at %+v", c.name, after)
		}
	}
}
