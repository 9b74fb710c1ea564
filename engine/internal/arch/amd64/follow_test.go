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

func TestAValueIsFollowedThroughVectors(t *testing.T) {
	in := func(reg Reg, offset int64) arch.Path {
		p, _ := arch.Path{}.Behind(reg, offset)
		return p
	}
	const xmm0, xmm1 = arch.FirstVector, arch.FirstVector + 1
	for _, c := range []struct {
		name, code string
		from, to   arch.Path
	}{
		{"vmovq %rax, %xmm0", "c4e1f96ec0", arch.Path{Reg: RAX}, in(xmm0, 0)},
		{"vpinsrq $1, %rax, %xmm1, %xmm0", "c4e3f122c001", arch.Path{Reg: RAX}, in(xmm0, 8)},
		{"vpinsrq $1, %rax, %xmm1, %xmm0", "c4e3f122c001", in(xmm1, 0), in(xmm0, 0)},
		{"pinsrq $1, %rax, %xmm0", "66480f3a22c001", arch.Path{Reg: RAX}, in(xmm0, 8)},
		{"vpunpcklqdq %xmm1, %xmm0, %xmm0", "c5f96cc1", in(xmm1, 0), in(xmm0, 8)},
		{"vinserti128 $1, %xmm1, %ymm0, %ymm0", "c4e37d38c101", in(xmm1, 8), in(xmm0, 24)},
		{"vmovdqu (%rdi), %ymm0", "c5fe6f07", in(RDI, 24), in(xmm0, 24)},
		{"vmovdqu %ymm0, 8(%rsp)", "c5fe7f442408", in(xmm0, 16), in(RSP, 24)},
		{"vmovq %xmm0, 8(%rsp)", "c5f9d6442408", in(xmm0, 0), in(RSP, 8)},
		{"movhps %xmm0, 8(%rsp)", "0f17442408", in(xmm0, 8), in(RSP, 8)},
		{"vpextrq $1, %xmm0, %rcx", "c4e3f916c101", in(xmm0, 8), arch.Path{Reg: RCX}},
		{"vextracti64x4 $1, %zmm1, %ymm0", "62f3fd483bc801", in(xmm1, 40), in(xmm0, 8)},
		{"vextracti64x2 $3, %zmm1, 32(%rsp)", "62f3fd48394c240203", in(xmm1, 56), in(RSP, 40)},
		{"vinserti64x2 $2, 16(%rdi), %zmm1, %zmm0", "62f3f54838470102", in(RDI, 24), in(xmm0, 40)},
		{"vmovdqu64 64(%rdi), %zmm0", "62f1fe486f4701", in(RDI, 120), in(xmm0, 56)},
		{"vmovdqa64 %zmm17, %zmm0", "62b1fd486fc1", in(xmm1+16, 8), in(xmm0, 8)},
		{"vmovdqa64 %zmm1, %zmm0{%k1}", "62f1fd496fc1", in(xmm0, 8), in(xmm0, 8)},
		{"valignq $3, %zmm0, %zmm1, %zmm0", "62f3f54803c003", in(xmm1, 0), in(xmm0, 40)},
		{"vshufi64x2 $0x1b, %zmm1, %zmm0, %zmm0", "62f3fd4843c11b", in(xmm1, 24), in(xmm0, 40)},
		{"vporq 8(%rdi){1to8}, %zmm1, %zmm0", "62f1f558eb4701", in(RDI, 8), in(xmm0, 48)},
		{"vpcmpuq $1, %zmm1, %zmm1, %k0", "62f3f5481ec101", in(xmm0, 8), in(xmm0, 8)},
		{"vpexpandq 8(%rdi), %zmm0{%k1}", "62f2fd49894701", in(RDI, 8), in(xmm0, 16)},
		{"vmovss %xmm16, 4(%rsp)", "62e17e0811442401", in(RSP, 16), in(RSP, 16)},
		{"vpmovqd %zmm0, 32(%rsp)", "62f27e4835442401", in(RSP, 64), in(RSP, 64)},
		{"vpmaskmovq %ymm0, %ymm1, (%rsp)", "c4e2f58e0424", in(RSP, 0), in(RSP, 0)},
		{"vzeroupper", "c5f877", in(xmm0, 8), in(xmm0, 8)},
		{"mov -8(%rdi,%rcx,8), %rax", "488b44cff8", in(RDI, 0), arch.Path{Reg: RAX}},
	} {
		inst, code := decodeHex(t, c.code)
		if after, _, _ := inst.follow(code, c.from, nil); !slices.Contains(after, c.to) {
			t.Errorf("%s takes the value from %+v to %+v, want %+v", c.name, c.from, after, c.to)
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

func TestTheOffsetOfAWideAccessIsScaled(t *testing.T) {
	inst, code := decodeHex(t, "62f1fe486f4702") // vmovdqu64 128(%rdi), %zmm0
	path, step := arch.Path{Reg: RDI}, arch.Step{}
	_, step.Effect, _ = inst.follow(code, path, nil)
	if inst.describeStep(code, 0, 0, &path, &step); step.Effect != arch.ReadsThrough || step.Offset != 128 {
		t.Errorf("the step is %+v", step)
	}
}
