package a64

import (
	"encoding/binary"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	listedRegister = regexp.MustCompile(`\b(?:[xw](\d+)|w?sp)\b`)
	listedAddress  = regexp.MustCompile(`(?:^|, )([0-9a-f]+) <`)
)

// The C library has SVE, LSE, tags and signatures besides the usual instructions.
func TestReadsWhatObjdumpDoes(t *testing.T) {
	listing, err := exec.Command("aarch64-linux-gnu-objdump", "-d", "/usr/aarch64-linux-gnu/lib/libc.so.6").Output()
	if err != nil {
		t.Fatal(err)
	}
	seen, reported := map[Word]bool{}, map[string]bool{}
	for line := range strings.Lines(string(listing)) {
		fields := strings.Split(strings.TrimSpace(line), "\t")
		if len(fields) < 4 || fields[2][0] == '.' {
			continue
		}
		addr, _ := strconv.ParseUint(strings.TrimSuffix(fields[0], ":"), 16, 32)
		bits, _ := strconv.ParseUint(strings.TrimSpace(fields[1]), 16, 32)
		w, mnemonic := Word(bits), fields[2]
		if seen[w] || reported[mnemonic] {
			continue
		}
		seen[w] = true
		operands, _, _ := strings.Cut(fields[3], "<")
		var named Set
		for _, match := range listedRegister.FindAllStringSubmatch(operands, -1) {
			number, err := strconv.Atoi(match[1])
			if err != nil {
				number = int(SP)
			}
			named |= 1 << number
		}
		reads, writes := w.Registers()
		if w.Flow().IsCall() {
			named |= 1 << LR
		}
		target := listedAddress.FindStringSubmatch(fields[3])
		if w.Flow() == Odd || named != reads|writes && mnemonic != "svc" || w.IsRelative() != (target != nil) ||
			target != nil && target[1] != strconv.FormatUint(uint64(Target(w, uint32(addr))), 16) {
			reported[mnemonic] = true
			t.Errorf("%s: reads %#x, writes %#x, flow %d", strings.TrimSpace(line), reads, writes, w.Flow())
		}
	}
	if len(seen) < 50_000 {
		t.Errorf("only %d words were listed", len(seen))
	}
}

func codeOf(words ...Word) []byte {
	code, _ := binary.Append(nil, binary.LittleEndian, words)
	return code
}

func graphOf(code []byte) *Graph {
	g := &Graph{Returns: func(callee uint32) bool { return callee%8 == 0 }}
	g.Add(0x1000, code)
	g.Finish()
	return g
}

func positions(meetings []Meeting) (at []int) {
	for _, m := range meetings {
		if !m.IsPassing {
			at = append(at, m.At)
		}
	}
	slices.Sort(at)
	return at
}

var spilled = codeOf(
	0x90000013, // 0: adrp x19
	0xf90007f3, // 1: str x19, [sp, #8]
	0xb4000060, // 2: cbz x0, 5
	0xf90007e9, // 3: str x9, [sp, #8]
	0x94000100, // 4: bl, which may not return
	0xf94007e1, // 5: ldr x1, [sp, #8]
	0xaa0103e2, // 6: mov x2, x1
	0x91002040, // 7: add x0, x2, #8
	PlainReturn,
)

func TestWalksGoThroughMovesAndSlots(t *testing.T) {
	g := graphOf(spilled)
	if got := positions(g.Readers([]Value{{At: 0, Reg: 19}}, Sure, AlwaysLost)); !slices.Equal(got, []int{7}) {
		t.Errorf("the readers are %v", got)
	}
	for least, want := range map[Certainty][]int{Sure: {0}, Likely: {Outside, 0}, Doubtful: {Outside, 0}} {
		if got := positions(g.Writers([]Value{{At: 7, Reg: 2}}, least)); !slices.Equal(got, want) {
			t.Errorf("with certainty %d, the writers are %v", least, got)
		}
	}
}

func TestDispatchReadsEntries(t *testing.T) {
	const origin = 0x10000062
	for _, c := range []struct {
		load, sum Word
		want      int64
	}{
		{0x38604861, 0x8b218841, -8},         // ldrb; sxtb #2
		{0x38606861, 0x8b010841, 0xfe << 2},  // ldrb; lsl #2
		{0x78605861, 0x8b21a841, -0x102 * 4}, // ldrh; sxth #2
		{0xb8a07861, 0x8b010041, -0x1010102}, // ldrsw
	} {
		d, ok := ReadDispatch(c.load, origin, c.sum)
		if got, _ := d.Distance([]byte("\x00\x00\x00\x00\xfe\xfe\xfe\xfe"), 4/d.EntrySize()); !ok || got != c.want {
			t.Errorf("%08x and %08x give %d, %v", c.load, c.sum, got, ok)
		}
	}
}

// FuzzWalks wants the two directions to agree: whatever reads an instruction's result has that among its writers.
func FuzzWalks(f *testing.F) {
	f.Add(spilled)
	f.Add(codeOf(0x90000003, 0x38604861, 0x10000062, 0x8b218841, 0xd61f0020))
	f.Fuzz(func(t *testing.T, code []byte) {
		g := graphOf(code[:min(len(code), 256)])
		for i, w := range g.Words {
			if d, ok := DispatchAt(code[i*Size:]); ok {
				d.Distance(code, d.Bound(g.Words[:i]))
			}
			if !w.IsADRP() || w.Rd() >= FP {
				continue
			}
			g.Readers([]Value{{At: i, Reg: w.Rd()}}, Straight, AlwaysLost)
			for _, m := range g.Readers([]Value{{At: i, Reg: w.Rd()}}, Sure, AlwaysLost) {
				// A pair may name one register twice, and then has no one result.
				if !slices.ContainsFunc(g.Words, loadsOneRegisterTwice) && !slices.Contains(positions(g.Writers([]Value{{At: m.At, Reg: m.Reg}}, Sure)), i) {
					t.Errorf("%d reads the result of %d, which is none of its writers", m.At, i)
				}
			}
		}
	})
}

func loadsOneRegisterTwice(w Word) bool {
	a, _ := w.Access()
	return a.Count == 2 && a.Data[0] == a.Data[1]
}
