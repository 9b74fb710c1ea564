package arm64

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
)

// textOf returns a probe's instructions as objdump prints them, without the operands that are addresses.
func textOf(t *testing.T, code []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "probe")
	if err := os.WriteFile(path, code, 0o666); err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, l := range disassemble(t, "aarch64-linux-gnu-objdump", "-D", "-bbinary", "-maarch64", path) {
		lines = append(lines, strings.TrimSpace(l.mnemonic+" "+codeAddress.ReplaceAllString(l.operands, "")))
	}
	return strings.Join(lines, "; ")
}

func TestProbesAreWhatTheyAreMeantToBe(t *testing.T) {
	const count = "adrp x9; add x9, x9, #0x0; ldrb w2, [x9]; add x2, x2, #0x1; strb w2, [x9]; tbz w2, #7; ldxr x2, [x9]; add x2, x2, #0x80; stxr wzr, x2, [x9]; "
	const call = "adrp x30; add x30, x30, #0x0; blr x30; "
	live := borrowable &^ (1<<9 | 1<<2)
	gate := func(part arch.GatePart) arch.ProbeCode {
		code, _ := prober{}.AppendGate(arch.ProbeCode{}, arch.NativeProbes, part, arch.GatePlace{Live: live})
		return code
	}
	const checkingCall = 0xd73f0864 // blraa x3, x4
	record, _ := prober{}.AppendRecordTarget(arch.ProbeCode{}, arch.NativeProbes, &decoder{words: []Inst{checkingCall}}, 0, false)
	for want, probe := range map[string]arch.ProbeCode{
		count + "nop": prober{}.AppendCount(arch.ProbeCode{}, arch.NativeProbes, live),

		"adrp x2; ldrb w2, [x2]":      gate(arch.GateTest),
		count + "and x2, x2, #0xff00": gate(arch.GateCount),
		"mov x2, sp; ubfx x2, x2, #14, #14; adrp x9; add x9, x9, #0x0; add x9, x9, x2, lsl #6; ldr w2, [x9]; sub w2, w2, #0x80, lsl #12; str w2, [x9]": gate(arch.GateWait),

		"add w2, w2, #0x80, lsl #12": gate(arch.GateTurn),
		"mov x2, #0x1":               gate(arch.GateAsk),
		"adrp x9; add x9, x9, #0x0; add x2, x9, x2; stp x30, x2, [sp, #-16]!; " + call + "ldp x30, x2, [sp], #16": gate(arch.GateTick),

		"stp x30, x3, [sp, #-32]!; mov x30, x3; xpaclri; str x30, [sp, #8]; adrp x30; add x30, x30, #0x0; str x30, [sp, #16]; " + call + "ldr x30, [sp], #32": record,
	} {
		if got := textOf(t, probe.Code); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
		for _, link := range probe.Links {
			if !instAt(probe.Code[link.Offset:]).isADRP() {
				t.Errorf("%s has a link at %d", want, link.Offset)
			}
		}
	}
}

func TestCountSavesWhenOnlyOneRegisterIsFree(t *testing.T) {
	code := prober{}.AppendCount(arch.ProbeCode{}, arch.NativeProbes, borrowable&^(1<<5)).Code
	want := []arch.StackStep{{Offset: 104, Depth: 16, Saved: "\x10\x11"}, {Offset: 148}}
	if got := (prober{}).AppendStackSteps(nil, code, 100); !slices.Equal(got, want) {
		t.Errorf("got the steps %v, want %v", got, want)
	}
}

var mayWriteSecond = regexp.MustCompile(`^(ld|swp|rcw|mrrs)`)

// unseenRead reports whether a probe could take a register for dead that the instruction needs. Only
// the first operand may be just written, or in a load of a pair or a swap the second.
func (l *listed) unseenRead() bool {
	reads, kills := l.word.effect()
	results, named := 1, arch.RegSet(0)
	if mayWriteSecond.MatchString(l.mnemonic) {
		results = 2
	}
	for n, operand := range strings.Split(l.operands, ", ") {
		name := generalRegister.FindString(operand)
		if name == "" {
			continue
		}
		r := registerOf(name)
		isResult := n < results && name == operand && (n > 0 || strings.HasPrefix(l.mnemonic, "ldtr") || !readsFirst.MatchString(l.mnemonic))
		if named |= only(r); !isResult && !reads.Has(r) {
			return true
		}
	}
	return kills&^named != 0
}
