package verify_test

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// TestIntrospection stands in for a rewriter that overlooks how a program uses its own code. The
// sample hides that use behind some bytes, which are replaced in the input and the output after the rewrite.
func TestIntrospection(t *testing.T) {
	const nop = "\x0f\x1f\x00"
	in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	if text, err := exec.Command("gcc", "-O2", "testdata/introspection.s", "-o", in).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	must(engine.Optimize(t.Context(), engine.OptimizeOptions{Binary: in, Output: out, Shuffle: 2, Verify: true}))
	sample := load(t, in, out)
	replace := func(hidden, plain string) func(*pair) {
		return func(p *pair) {
			for _, file := range []*elffile.File{p.in, p.out} {
				copy(file.Data, bytes.ReplaceAll(file.Data, []byte(hidden), []byte(plain)))
			}
			p.in = must(elffile.Parse(p.in.Data))
		}
	}
	pointAt := func(function string) func(*pair) {
		return func(p *pair) {
			const leaSize = 7
			end := p.old("taker") + leaSize
			put(p.in, end-4, p.old(function)-end)
			put(p.out, end-4, p.old(function)-end)
		}
	}
	for _, c := range []struct {
		name, message string
		reveal        func(*pair)
	}{
		{"read", `in "reader": looks at .* "hashed", which has moved`, replace("\x4c\x31\xc7", nop)},
		{"range", `in "ranger": measures the code .* "inner" has moved`, replace("\x4c\x31\xce", nop)},
		{"inlined", `has the address of "leaf", but a call of it is inlined`, pointAt("leaf")},
		{"bypassed", `has the old address of "framed", but a call of it goes past that`, pointAt("framed")},
		{"table", `in "faulting": has moved, but "fixups" lists it`, replace(".gotup\x00", "fixups\x00")},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := sample.clone(t)
			c.reveal(p)
			if err := p.check(); err == nil || !regexp.MustCompile(c.message).MatchString(err.Error()) {
				t.Errorf("got %v, want %s", err, c.message)
			}
		})
	}
}
