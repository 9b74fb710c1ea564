package verify

import (
	"debug/elf"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch/arm64"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// One of the two is wrong about an instruction that the inliner takes and verify does not.
func TestARM64AcceptsWhatTheInlinerTakes(t *testing.T) {
	for _, name := range []string{"libc.so.6", "libm.so.6", "libstdc++.so.6"} {
		file, err := elf.Open("/usr/aarch64-linux-gnu/lib/" + name)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		code, err := file.Section(".text").Data()
		if err != nil {
			t.Fatal(err)
		}
		inlined := 0
		for ; len(code) >= a64.Size; code = code[a64.Size:] {
			run, ok := arm64.Arch().ScanFrameless(code, 0, a64.Size)
			if word := a64.At(code); ok && run.End > run.Start && word != a64.Nop {
				if inlined++; !arm64RunsWithoutFrame(word) {
					t.Fatalf("the inliner takes %08x, and verify does not", word)
				}
			}
		}
		if inlined < 10_000 {
			t.Errorf("only %d instructions of %s could be inlined", inlined, name)
		}
	}
}
