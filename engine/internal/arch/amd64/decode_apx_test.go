package amd64

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// Few processors run APX, so these tests rest on a disassembler that knows it.

// newTool returns the path of a program of the newer GCC and binutils that scripts/setup installs.
func newTool(t *testing.T, name string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(cmp.Or(os.Getenv("CONDA_GCC"), filepath.Join(cache, "postlink-dev", "conda-gcc")), "bin", name)
}

// sweepAPX is sweepOpcodes for the encodings that APX adds.
func sweepAPX() [][]byte {
	var s sweep
	all, everyDigit, oneDigit := everyOpcode(), []byte{0, 1, 2, 3, 4, 5, 6, 7}, []byte{2}
	for _, prefix := range [][]byte{nil, {0x66}, {0xf3}, {0xf2}} {
		for _, payload := range []byte{0x00, 0x1c, 0x63} {
			s.add(append(prefix, 0xd5, payload), unprefixedOpcodes(), everyDigit)
			s.add(append(prefix, 0xd5, payload|0x80), all, everyDigit)
		}
	}
	for pp := range byte(4) {
		for _, w := range []byte{0, 0x80} {
			for _, ndNF := range []byte{0x00, 0x04, 0x10, 0x14} {
				s.add([]byte{0x62, 0xf4, w | 0x7c | pp, 0x08 | ndNF}, all, oneDigit)
				s.add([]byte{0x62, 0x6c, w | 0x78 | pp, 0x08 | ndNF}, all, oneDigit) // r26, and [r19+r17*2]
				s.add([]byte{0x62, 0xdc, w | 0x34 | pp, ndNF}, all, oneDigit)        // r31, and r25 as the extra operand
				s.add([]byte{0x62, 0xfc, w | 0x7c | pp, 0x08 | ndNF}, []byte("\x80\x81\x83\x8f\xc0\xc1\xd0\xd1\xd2\xd3\xf6\xf7\xfe\xff"), everyDigit)
			}
			for _, m := range []byte{1, 2, 3, 5, 6} {
				s.add([]byte{0x62, 0xe8 | m, w | 0x7c | pp, 0x08}, all, oneDigit)
				s.add([]byte{0x62, 0xf0 | m, w | 0x78 | pp, 0x48}, all, oneDigit)
			}
			for _, nf := range []byte{0, 4} {
				s.add([]byte{0x62, 0xea, w | 0x34 | pp, nf}, all[0xe0:], everyDigit)
			}
			s.add([]byte{0x62, 0xff, w | 0x7c | pp, 0x08}, []byte{0xf6, 0xf8}, []byte{0})
			s.add([]byte{0xc4, 0xe7, w | 0x78 | pp}, []byte{0xf6, 0xf8}, []byte{0})
		}
	}
	return s
}

// The old opcodes are swept again for those that are new to objdump, such as AVX10.2's.
func TestDecodeAgreesWithNewObjdumpOnEveryOpcode(t *testing.T) {
	t.Parallel()
	compareSweepWithObjdump(t, newTool(t, "objdump"), slices.Concat(sweepAPX(), sweepOpcodes()), 140000)
}

func TestDecodeAgreesWithObjdumpOnAssembledAPX(t *testing.T) {
	object := filepath.Join(t.TempDir(), "apx.o")
	toolOutput(t, newTool(t, "as"), "-o", object, "testdata/apx.s")
	if invalid := compareWithObjdump(t, objdumpListing(t, newTool(t, "objdump"), "-d", object), 70); invalid != 0 {
		t.Errorf("objdump could not read %d instructions", invalid)
	}
}

func TestDecodeAgreesWithObjdumpOnCompiledAPX(t *testing.T) {
	for name, command := range map[string][]string{
		"gcc":   {newTool(t, "gcc"), "-march=diamondrapids"},
		"clang": {"clang-19", "-march=sapphirerapids", "-mapxf", "-mapx-features=nf,cf,ccmp,zu"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			object := filepath.Join(t.TempDir(), "apx.o")
			toolOutput(t, command[0], append(command[1:], "-O2", "-c", "-o", object, "testdata/apx.c")...)
			listing := slices.Collect(objdumpListing(t, newTool(t, "objdump"), "-d", object))
			if invalid := compareWithObjdump(t, slices.Values(listing), 1000); invalid != 0 {
				t.Errorf("objdump could not read %d instructions", invalid)
			}
			if !slices.ContainsFunc(listing, func(l listedInst) bool { return bytes.HasPrefix(l.code, []byte{0x62, 0xf4}) }) {
				t.Error("no instruction is promoted")
			}
		})
	}
}

func TestExactDetailsOfAPX(t *testing.T) {
	const r17, r25, r31, tested = R16 + 1, R16 + 9, R16 + 15, CF | ZF | SF | OF
	for _, c := range []struct {
		name, text   string
		writes       RegSet
		reads, kills FlagSet
	}{
		{"mov r16d,eax", "d5 10 89 c0", regSet(R16), 0, 0},
		{"xchg r16,rax", "d5 18 90", regSet(RAX, R16), 0, 0},
		{"popp r31", "d5 19 5f", regSet(RSP, r31), 0, 0},
		{"jmpabs", "d5 00 a1 01 02 03 04 05 06 07 08", 0, 0, 0},
		{"add eax,ecx,edx", "62 f4 7c 18 01 d1", regSet(RAX), 0, AllFlags},
		{"{nf} add ecx,edx", "62 f4 7c 0c 01 d1", regSet(RCX), 0, 0},
		{"{nf} sub r25d,ecx,1", "62 f4 34 14 83 e9 01", regSet(r25), 0, 0},
		{"adc eax,ecx,edx", "62 f4 7c 18 11 d1", regSet(RAX), CF, AllFlags},
		{"inc eax,ecx", "62 f4 7c 18 ff c1", regSet(RAX), 0, AllFlags &^ CF},
		{"shl eax,ecx,0", "62 f4 7c 18 c1 e1 00", regSet(RAX), 0, 0},
		{"{nf} mul rcx", "62 f4 fc 0c f7 e1", regSet(RAX, RDX), 0, 0},
		{"imulzu dx,cx,3", "62 f4 7d 18 6b d1 03", regSet(RDX), 0, AllFlags},
		{"ccmpe ecx,edx", "62 f4 04 04 39 d1", 0, tested, AllFlags},
		{"ctestb ecx,1", "62 f4 04 02 f7 c1 01 00 00 00", 0, tested, AllFlags},
		{"cfcmove edx,ecx", "62 f4 7c 08 44 d1", regSet(RDX), ZF, 0},
		{"cfcmove [rcx],edx", "62 f4 7c 0c 44 11", 0, ZF, 0},
		{"setzub cl", "62 f4 7f 18 42 c1", regSet(RCX), CF, 0},
		{"push2 rbx,rcx", "62 f4 64 18 ff f1", regSet(RSP), 0, 0},
		{"pop2 rbx,r17", "62 fc 64 18 8f c1", regSet(RSP, RBX, r17), 0, 0},
		{"andn r16d,eax,ecx", "62 e2 7c 08 f2 c1", regSet(R16), 0, AllFlags},
		{"{nf} andn ebx,eax,ecx", "62 f2 7c 0c f2 d9", regSet(RBX), 0, 0},
	} {
		inst, code := decodeHex(t, c.text)
		if reads, kills := inst.Flags(code); reads != c.reads || kills != c.kills || inst.Writes(code) != c.writes {
			t.Errorf("%s: reads %06b, kills %06b, writes %032b", c.name, reads, kills, inst.Writes(code))
		}
	}
}

// A stale profile still fits when the compiler has chosen other registers, or the linker has relaxed a load.
func TestAPXKeepsShapes(t *testing.T) {
	for _, pair := range [][2]string{
		{"48 89 c1", "d5 18 89 c1"},
		{"0f af c1", "d5 c0 af c1"},
		{"01 d1", "62 f4 7c 18 01 d1"},
		{"83 e9 01", "62 f4 34 14 83 e9 01"},
		{"c4 e2 78 f2 c1", "62 e2 7c 08 f2 c1"},
		{"d5 48 8b 05 00 00 00 00", "d5 18 c7 c0 00 00 00 00"},
		{"62 f4 f4 10 03 05 00 00 00 00", "62 f4 f4 10 81 c0 00 00 00 00"},
		{"62 f4 f4 10 01 05 00 00 00 00", "62 f4 f4 10 81 c0 00 00 00 00"},
	} {
		a, _ := decodeHex(t, pair[0])
		b, _ := decodeHex(t, pair[1])
		if a.Shape() != b.Shape() || a.LooseShape() != b.LooseShape() {
			t.Errorf("%s and %s differ in shape", pair[0], pair[1])
		}
	}
}

func TestProbePushesTheTargetOfAPX(t *testing.T) {
	for branch, push := range map[string]string{
		"d5 10 ff d0":       "d5 10 ff f0",                // call *%r16
		"3e d5 10 ff e4":    "d5 10 ff f4",                // notrack jmp *%r20, which is not %rsp
		"d5 30 ff 54 cc 08": "d5 30 ff 74 cc 08",          // call *8(%r20,%r17,8)
		"d5 20 ff 54 cc 08": "d5 20 ff b4 cc 88 00 00 00", // call *8(%rsp,%r17,8)
		"d5 66 ff 10":       "d5 66 ff 30",                // a payload that looks like a prefix
	} {
		inst, code := decodeHex(t, branch)
		probe, _, _ := NativeProbes.AppendRecordTarget(nil, nil, inst, code, true)
		if want := probeSkipRedZone + string(fromHex(t, push)) + probeLoadWord; !bytes.HasPrefix(probe, []byte(want)) {
			t.Errorf("%s has the probe % x", branch, probe)
		}
	}
	inst, code := decodeHex(t, "d5 00 a1 ff d0 00 00 00 00 00 00")
	if probe, _, ok := NativeProbes.AppendRecordTarget(nil, nil, inst, code, false); ok {
		t.Errorf("jmpabs has the probe % x", probe)
	}
}
