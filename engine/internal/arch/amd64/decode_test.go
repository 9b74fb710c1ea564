package amd64

import (
	"debug/elf"
	"encoding/hex"
	"strings"
	"testing"
)

// decodeHex decodes what must be exactly one instruction.
func decodeHex(t *testing.T, text string) (*Inst, []byte) {
	t.Helper()
	code, inst := fromHex(t, text), new(Inst)
	if !Decode(code, inst) || int(inst.Len) != len(code) {
		t.Fatalf("%s is not one instruction: %+v", text, inst)
	}
	return inst, code
}

func fromHex(t testing.TB, text string) []byte {
	t.Helper()
	code, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return code
}

func TestDecodeRefuses(t *testing.T) {
	for name, text := range map[string]string{
		"sixteen bytes":       strings.Repeat("66", 15) + "90",
		"long by its operand": strings.Repeat("2e", 6) + "48 b8",
		"push es":             "06",
		"unassigned 0F":       "0f 04",
		"two REX":             "48 48 90",
		"REX before a prefix": "48 66 90",
		"REX before VEX":      "48 c5 f8 77",
		"66 before VEX":       "66 c5 f8 77",
		"VEX map 0":           "c4 e0 78 10",
		"VEX map 4":           "c4 e4 78 10",
		"XOP map 11":          "8f eb 78 10",
		"REX before REX2":     "48 d5 10 89 c0",
		"REX2 before 0F":      "d5 10 0f af c0",
		"REX2 before a jump":  "d5 00 eb",
		"REX2 before jcc":     "d5 80 84",
		"jmpabs with W":       "d5 08 a1",
		"call in map 4":       "62 f4 7c 08 ff d0",
		"EVEX map 0":          "62 f0 7c 08 10",
		"lea of a register":   "8d c0",
		"far jump, register":  "ff e8",
		"ff /7":               "ff ff",
	} {
		if code := append(fromHex(t, text), make([]byte, MaxInstSize)...); Decode(code, new(Inst)) {
			t.Errorf("%s (%s) was decoded", name, text)
		}
	}
}

func TestImmediates(t *testing.T) {
	for text, want := range map[string]int64{
		"c3":                            0,
		"83 c0 ff":                      -1,
		"66 b8 fe ff":                   -2,
		"c7 05 01 00 00 00 fd ff ff ff": -3,
		"48 b8 01 00 00 00 02 00 00 00": 2<<32 | 1,
		"c8 10 00 01":                   16,
	} {
		if inst, code := decodeHex(t, text); inst.Imm(code) != want {
			t.Errorf("%s: immediate %d, want %d", text, inst.Imm(code), want)
		}
	}
}

func TestPadding(t *testing.T) {
	for _, c := range []struct {
		text         string
		nop, padding bool
	}{
		{"90", true, true},
		{"66 90", true, true},
		{"66 66 66 2e 0f 1f 84 00 00 00 00 00", true, true},
		{"cc", false, true},
		{"f3 90", false, false},
		{"41 90", false, false},
		{"f3 0f 1e fa", false, false},
		{"0f 90 c0", false, false},
	} {
		if inst, _ := decodeHex(t, c.text); inst.IsNop() != c.nop || inst.IsPadding() != c.padding {
			t.Errorf("%s: IsNop %v, IsPadding %v", c.text, inst.IsNop(), inst.IsPadding())
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"48 8b 05 01 02 03 04", "66 66 48 e8 00 00 00 00", "62 f1 7c 48 10 44 24 01", "c4 e3 79 14 c0 01", "8f e8 78 c2 c0 01", "c1 e0 00", "d5 00 a1", "d5 98 af c0", "62 f4 7d 1c 81 05"} {
		f.Add(append(fromHex(f, seed), make([]byte, MaxInstSize)...))
	}
	f.Fuzz(func(t *testing.T, code []byte) {
		var inst, general Inst
		ok := Decode(code, &inst)
		if ok != decodeAny(code, &general) || ok && inst != general {
			t.Fatalf("the two paths disagree: %+v, %+v", inst, general)
		}
		if !ok {
			return
		}
		if inst.Len == 0 || inst.Len > MaxInstSize || inst.DispOff+inst.DispSize != inst.ImmOff || inst.ImmOff+inst.ImmSize != inst.Len {
			t.Fatalf("fields do not add up: %+v", inst)
		}
		code = code[:inst.Len:inst.Len]
		if Decode(code[:len(code)-1], &general) {
			t.Fatal("decodes when cut short")
		}
		if inst.RIPRelative() && inst.DispSize != 4 || inst.IsDirectBranch() && inst.ImmSize == 0 {
			t.Fatalf("an address has no field: %+v", inst)
		}
		if inst.Shape() == 0 && inst.LooseShape() != 0 {
			t.Fatal("has a loose shape only")
		}
		// These must stay inside the instruction.
		inst.Imm(code)
		inst.Memory(code)
		inst.Writes(code)
		inst.Flags(code)
	})
}

func BenchmarkDecode(b *testing.B) {
	file, err := elf.Open(systemLibrary(b, "libstdc++.so.6"))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = file.Close() })
	text, err := file.Section(".text").Data()
	if err != nil {
		b.Fatal(err)
	}
	for _, then := range []string{"Alone", "Shape", "LooseShape", "Flags"} {
		b.Run(then, func(b *testing.B) {
			var inst Inst
			shape, loose, flags := then == "Shape", then == "LooseShape", then == "Flags"
			count, sum := 0, uint32(0)
			for b.Loop() {
				for code := text; Decode(code, &inst); code = code[inst.Len:] {
					count++
					switch {
					case shape:
						sum += inst.Shape()
					case loose:
						sum += inst.LooseShape()
					case flags:
						reads, kills := inst.Flags(code)
						sum += uint32(reads ^ kills)
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(count), "ns/inst")
		})
	}
}
