package verify

import (
	"debug/elf"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
)

// compareWithInliner reports an instruction that the inliner takes and verify does not. One of the two is wrong.
func compareWithInliner(t *testing.T, inst *amd64.Inst, code []byte) (inlined int) {
	t.Helper()
	if code = code[:inst.Len]; !inst.NeedsNoFrame(code) {
		return 0
	}
	if !runsWithoutFrame(code) {
		t.Fatalf("the inliner takes % x, and verify does not", code)
	}
	if inst.Flow == amd64.IndirectJump && string(amd64.Arch().AppendJumpAsCall(nil, code)) != string(callThroughSameOperand(code)) {
		t.Fatalf("the inliner and verify make different calls of % x", code)
	}
	return 1
}

func TestAcceptsWhatTheInlinerTakesOfRandomCode(t *testing.T) {
	random, inlined := rand.New(rand.NewPCG(1, 2)), 0
	prefixes := []string{"", "", "", "", "\x66", "\xf2", "\xf3", "\x66\xf3", "\xf2\x66", "\x64\x67"}
	escapes := []string{"", "\x0f", "\x0f\x38", "\x0f\x3a", "\xd5", "\xc4", "\xc5", "\x8f", "\x62", "\x62", "\x62"}
	var inst amd64.Inst
	for range 2_000_000 {
		code := append(make([]byte, 0, 32), prefixes[random.IntN(len(prefixes))]...)
		if random.IntN(3) == 0 {
			code = append(code, 0x40|byte(random.IntN(16)))
		}
		code = append(code, escapes[random.IntN(len(escapes))]...)
		for len(code) < amd64.MaxInstSize {
			code = append(code, byte(random.Uint32()))
		}
		if amd64.Decode(code, &inst) {
			inlined += compareWithInliner(t, &inst, code)
		}
	}
	if inlined < 200_000 {
		t.Errorf("only %d instructions could be inlined", inlined)
	}
}

func TestAcceptsWhatTheInlinerTakesOfBinaries(t *testing.T) {
	paths := filepath.SplitList(os.Getenv("POSTLINK_TEST_BINARIES"))
	for _, name := range []string{"libc.so.6", "libm.so.6", "libstdc++.so.6"} {
		path, err := exec.Command("gcc", "-print-file-name="+name).Output()
		if err != nil {
			t.Fatal(err)
		}
		paths = append(paths, strings.TrimSpace(string(path)))
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			file, err := elf.Open(path)
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			code, err := file.Section(".text").Data()
			if err != nil {
				t.Fatal(err)
			}
			inlined := 0
			for inst := (amd64.Inst{}); len(code) > 0; code = code[inst.Len:] {
				if !amd64.Decode(code, &inst) {
					inst.Len = 1
					continue
				}
				inlined += compareWithInliner(t, &inst, code)
			}
			if t.Logf("%d instructions could be inlined", inlined); inlined < 10_000 {
				t.Error("that is too few")
			}
		})
	}
}
