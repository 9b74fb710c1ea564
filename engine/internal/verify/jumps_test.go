package verify_test

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/postlink/postlink/engine"
)

// TestUnprovedJumps changes an instruction in the input and in all its copies, as if the rewriter had overlooked it.
func TestUnprovedJumps(t *testing.T) {
	in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	if text, err := exec.Command("gcc", "-pie", "-Wl,--emit-relocs", "testdata/jumps.s", "-o", in).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	must(engine.Optimize(t.Context(), engine.OptimizeOptions{Binary: in, Output: out, Shuffle: 1}))
	sample := load(t, in, out)
	if err := sample.check(); err != nil {
		t.Fatalf("false alarm: %v", err)
	}
	for _, c := range []struct{ name, harmless, harmful, message string }{
		{"add %rcx, %rax", "\x48\x85\xc8", "\x48\x01\xc8", `in "jumper": does arithmetic on a label`},
		{"add %rcx, %r8", "\x49\x85\xc8", "\x49\x01\xc8", `in "jumper": jumps to an address that it calculates`},
		{"or %rcx, %r8", "\x49\x85\xc8", "\x49\x09\xc8", `in "jumper": jumps to an address that it calculates`},
		{"cmp %r10, %r9", "\x4d\x85\xd1", "\x4d\x39\xd1", `in "returner": compares a return address with a label`},
		{"mov (%rdi), %r11", "\x49\x89\xc3", "\x4c\x8b\x1f", `in "resumer": jumps to an address from memory`},
		{"mov %rax, %r10", "\x49\x89\xda\x90", "\x49\x89\xc2\x90", `in "asker": jumps to an address that a callee may count`},
		{"test %rcx, 17(%rdx)", "\x48\x85\x4e\x11", "\x48\x85\x4a\x11", `of "switcher" lacks the data beside the original`},
		{"mov $hash, %eax", "\x31\xdb\x31\xed\xf5", "\xb8\xdb\x31\xed\xf5", `in "hash": is the type hash of the next function`},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := sample.clone(t)
			copy(p.in.Data, bytes.ReplaceAll(p.in.Data, []byte(c.harmless), []byte(c.harmful)))
			copy(p.out.Data, bytes.ReplaceAll(p.out.Data, []byte(c.harmless), []byte(c.harmful)))
			for i, o := range p.claim.Overwrites {
				p.claim.Overwrites[i].Bytes = bytes.ReplaceAll(o.Bytes, []byte(c.harmless), []byte(c.harmful))
			}
			if err := p.check(); err == nil || !regexp.MustCompile(c.message).MatchString(err.Error()) {
				t.Errorf("got %v, want %s", err, c.message)
			}
		})
	}
}
