package arm64

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
)

// assembleEach returns the code of each source, whose instructions are separated by semicolons.
func assembleEach(t *testing.T, sources []string) [][]byte {
	t.Helper()
	const separator = 0xd4200000 // brk #0
	object := filepath.Join(t.TempDir(), "code.o")
	assemble := exec.Command("aarch64-linux-gnu-as", "-march=armv8.5-a+sve", "-o", object)
	assemble.Stdin = strings.NewReader(strings.Join(sources, "\nbrk #0\n") + "\n")
	if out, err := assemble.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	codes := [][]byte{nil}
	for _, line := range disassemble(t, "aarch64-linux-gnu-objdump", "-d", object) {
		if line.word == separator {
			codes = append(codes, nil)
		} else {
			codes[len(codes)-1] = appendInsts(codes[len(codes)-1], line.word)
		}
	}
	if len(codes) != len(sources) {
		t.Fatalf("%d sources gave %d pieces of code", len(sources), len(codes))
	}
	return codes
}

func TestEachUseOfTheReturnAddressIsSeenInAnyFrame(t *testing.T) {
	var sources []string
	var wanted []bool
	for size := 32; size <= 496; size += 16 {
		for _, f := range []struct {
			prologue, epilogue string
			slot               int
		}{
			{"paciasp; stp x29, x30, [sp, #-N]!; mov x29, sp", "ldp x29, x30, [sp], #N; autiasp", 8},
			{"stp x29, x30, [sp, #-16]!; mov x29, sp; sub sp, sp, #N", "add sp, sp, #N; ldp x29, x30, [sp], #16", size + 8},
			{"sub sp, sp, #N; stp x29, x30, [sp, #N-16]; add x29, sp, #N-16", "ldp x29, x30, [sp, #N-16]; add sp, sp, #N", size - 8},
		} {
			for _, use := range []string{
				"", "mov x0, x30", "ldrb w0, [x30]", "ldrb w0, [x1, x30]", "sub x0, x30, #4", "xpaclri", "xpaci x30", "str x30, [sp, #16]",
				"stp x0, x30, [sp, #16]", "stur x30, [x29, #-8]", "ldr x0, [x29, #8]", "ldp x0, x1, [x29]", "mov x0, x29", "str x29, [sp, #16]",
				fmt.Sprintf("ldr x0, [sp, #%d]", f.slot), fmt.Sprintf("ldp x0, x1, [sp, #%d]", f.slot-8),
			} {
				source := fmt.Sprintf("%s; cbz x0, 1f; ldr x1, [sp]; bl .; %s; ret; 1: %s; %[2]s; ret", f.prologue, f.epilogue, use)
				sources, wanted = append(sources, strings.ReplaceAll(source, "N", fmt.Sprint(size))), append(wanted, use != "")
			}
		}
	}
	for n, code := range assembleEach(t, sources) {
		if d, r := decoderOf(code); d.Scan(r, nil).MayLoadReturnAddress != wanted[n] {
			t.Fatalf("%s\nshould have MayLoadReturnAddress %v", sources[n], wanted[n])
		}
	}
}

func TestAPageThatLeavesTheRangeIsNotSealed(t *testing.T) {
	const take = "adrp x19, .; add x0, x19, #16; "
	sources := []string{take + "mov x19, #0; b .+4096", take + "b .+4096", take + "cbz x1, .+4096; mov x19, #0; ret", take + "mov x1, #0"}
	for n, code := range assembleEach(t, sources) {
		d, r := decoderOf(code)
		refs := d.Scan(r, nil).References
		if i := slices.IndexFunc(refs, func(ref arch.Reference) bool { return ref.IsHalf }); i < 0 || refs[i].IsSealed != (n == 0) {
			t.Errorf("%s has the references %+v", sources[n], refs)
		}
	}
}

func TestOnlyAnInstructionThatOverwritesAValueEndsIt(t *testing.T) {
	inX0 := arch.Path{Reg: 0}
	inSlot, _ := arch.Path{}.Behind(sp, 16)
	inV0, _ := arch.Path{}.Behind(arch.FirstVector, 0)
	cases := []struct {
		source string
		path   arch.Path
		stays  bool
		effect arch.Effect
	}{
		{"str w1, [sp, #12]", inSlot, true, 0},
		{"strb w1, [sp, #15]", inSlot, true, 0},
		{"str d1, [sp, #8]", inSlot, true, 0},
		{"stp w1, w2, [sp, #8]", inSlot, true, 0},
		{"str x1, [sp, #16]", inSlot, false, 0},
		{"stp x1, x2, [sp, #8]", inSlot, false, 0},
		{"stur q1, [sp, #8]", inSlot, false, 0},
		{"fcmp d1, d2", inV0, true, 0},
		{"fccmp d1, d2, #0, ne", inV0, true, 0},
		{"fmov w0, s1", inV0, true, 0},
		{"cbz x1, .", inV0, true, 0},
		{"bl .", inV0, false, 0},
		{"fadd d0, d1, d2", inV0, false, 0},
		{"ptrue p0.b", inX0, true, 0},
		{"whilelo p0.b, xzr, x1", inX0, true, 0},
		{"mov z0.b, #0", inX0, true, 0},
		{"mov z0.d, x1", inX0, true, 0},
		{"incd z0.d", inX0, true, 0},
		{"cntb x0", inX0, false, 0},
		{"rdvl x0, #1", inX0, false, 0},
		{"cntp x0, p1, p2.b", inX0, false, 0},
		{"incp x0, p1.b", inX0, false, 0},
		{"lastb x0, p1, z1.d", inX0, false, 0},
		{"clasta x0, p1, x0, z1.d", inX0, false, 0},
		{"ld1b z0.b, p0/z, [x1]", inX0, true, 0},
		{"ld1b z1.s, p0/z, [x0, x2]", inX0, true, arch.ReadsThrough},
		{"ld1b z1.b, p0/z, [x2, x0]", inX0, true, arch.ReadsThrough},
		{"ldr z1, [x0]", inX0, true, arch.ReadsThrough},
		{"st1w z1.s, p0, [x0]", inX0, true, arch.WritesThrough},
	}
	var sources []string
	for _, c := range cases {
		sources = append(sources, c.source+"; ret")
	}
	for n, code := range assembleEach(t, sources) {
		var step arch.Step
		d, r := decoderOf(code)
		if c := &cases[n]; !(isa{}).Follow(d.file, r.Start, &c.path, 2, &step) || step.Stays != c.stays || step.Effect != c.effect {
			t.Errorf("%s takes %+v to %+v", c.source, c.path, step)
		}
	}
}
