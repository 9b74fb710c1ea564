package amd64

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
)

// laneHarness fills three vectors and the memory at %rdi with the words 1 to 16. It prints each instruction's bytes, and which
// of the words are then in the first vector and in that memory.
const laneHarness = `#include <stdio.h>
#define WORD(n) ((n) * 0x0101010101010101ul + 0x7060504030201000ul)
static unsigned long w[16];
static void show(unsigned char *code, unsigned char *end) {
  while (code < end) printf("%02x", *code++);
  for (int i = 0; i < 16; i += i == 3 ? 9 : 1) printf(" %lu", w[i] == WORD(w[i] & 255) ? w[i] & 255 : 0);
  puts("");
}
#define TRY(text) { unsigned char *code, *end; for (int i = 0; i < 16; i++) w[i] = WORD(i + 1); \
  __asm__ volatile("vmovdqu -96(%2), %%ymm0; vmovdqu -64(%2), %%ymm1; vmovdqu -32(%2), %%ymm2; 1: " text \
    "; 2: vmovdqu %%ymm0, -96(%2); lea 1b(%%rip), %0; lea 2b(%%rip), %1" : "=r"(code), "=r"(end) : "D"(w + 12) : "memory", "xmm0", "xmm1", "xmm2"); \
  show(code, end); }
int main(void) {
`

func TestWordsMoveAsOnTheProcessor(t *testing.T) {
	var sources []string
	add := func(names, operands string, immediates ...int) {
		for _, name := range strings.Fields(names) {
			if len(immediates) == 0 {
				sources = append(sources, name+" "+operands)
			}
			for _, imm := range immediates {
				sources = append(sources, fmt.Sprintf("%s $%d, %s", name, imm, operands))
			}
		}
	}
	some := []int{0, 1, 2, 3, 6, 9, 0x1b, 0x21, 0x30, 0x44, 0x4e, 0x83, 0xd8, 0xee}
	add("movsd movq movhlps movlhps movddup punpcklqdq punpckhqdq unpcklpd unpckhpd movaps", "%xmm1, %xmm0")
	add("movsd movq movlps movhps movddup movdqu", "(%rdi), %xmm0")
	add("movsd movq movlps movhps", "%xmm0, (%rdi)")
	add("vmovsd vmovhlps vmovlhps", "%xmm2, %xmm1, %xmm0")
	add("vpunpcklqdq vpunpckhqdq", "(%rdi), %ymm1, %ymm0")
	add("vmovddup vpbroadcastq vbroadcastsd vbroadcasti128", "(%rdi), %ymm0")
	add("pshufd shufps shufpd", "%xmm1, %xmm0", some...)
	add("vpshufd vpermilps vpermilpd vpermq", "%ymm1, %ymm0", some...)
	add("vshufps vshufpd vblendpd vperm2i128", "%ymm2, %ymm1, %ymm0", some...)
	add("vpblendd", "%ymm2, %ymm1, %ymm0", 0x03, 0x3c, 0xf0)
	add("vpblendw", "%ymm2, %ymm1, %ymm0", 0x0f, 0xf0)
	add("vpalignr", "%ymm2, %ymm1, %ymm0", 0, 4, 8, 16, 24, 32)
	add("vpsrldq vpslldq", "%ymm1, %ymm0", 4, 8)
	add("psrldq pslldq", "%xmm0", 8)
	add("vinserti128", "%xmm2, %ymm1, %ymm0", 0, 1)
	add("vpinsrq", "(%rdi), %xmm1, %xmm0", 0, 1)
	add("vextracti128", "%ymm1, %xmm0", 0, 1)
	add("vextractf128", "%ymm1, (%rdi)", 0, 1)

	program, text := filepath.Join(t.TempDir(), "lanes"), laneHarness
	for _, source := range sources {
		text += fmt.Sprintf("TRY(%q)\n", strings.ReplaceAll(source, "%", "%%"))
	}
	run := exec.Command("sh", "-c", `gcc -xc - -o "$0" && if grep -qw avx2 /proc/cpuinfo; then "$0"; else qemu-x86_64 -cpu max "$0"; fi`, program)
	run.Stdin = strings.NewReader(text + "}")
	out, err := run.CombinedOutput()
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	if err != nil || len(lines) != len(sources) {
		t.Fatalf("%v: %s", err, out)
	}
	place := func(word int, memory Reg) arch.Path {
		p, _ := arch.Path{}.Behind([...]Reg{arch.FirstVector, arch.FirstVector + 1, arch.FirstVector + 2, memory}[word/4], int64(word%4*pointerSize))
		return p
	}
	for n, line := range lines {
		fields := strings.Fields(line)
		inst, code := decodeHex(t, fields[0])
		// SSE leaves the upper half of a register alone, and a store most of the memory.
		first, count := 0, int(inst.vectorSize()/pointerSize)
		if inst.Access() == Write {
			first, count = 4, int(inst.partSize()/pointerSize)
		}
		for word := range 16 {
			after, effect, stored := inst.follow(code, place(word, RDI), nil)
			for to := range count {
				isThere := slices.Contains(after, place(to, RDI))
				if first != 0 {
					isThere = effect&arch.Escapes != 0 && int(stored.Offsets[0]) == to*pointerSize
				}
				if want := fields[1+first+to] == fmt.Sprint(word+1); isThere != want {
					t.Errorf("%s gives the words %v, but word %d is followed to %+v", sources[n], fields[1:], word+1, after)
				}
			}
		}
	}
}
