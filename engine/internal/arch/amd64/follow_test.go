package amd64

import (
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
)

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
