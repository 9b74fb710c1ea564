package verify_test

import (
	"bytes"
	"encoding/binary"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// These tests stand in for a rewriter that overlooks how a program uses its own code. A sample
// hides that use behind some bytes, which are replaced in the input and the output after the rewrite.

type hiddenUse struct {
	name, message string
	reveal        func(*pair)
}

func replace(hidden, plain string) func(*pair) {
	return func(p *pair) {
		for _, file := range []*elffile.File{p.in, p.out} {
			copy(file.Data, bytes.ReplaceAll(file.Data, []byte(hidden), []byte(plain)))
		}
		p.in = must(elffile.Parse(p.in.Data))
	}
}

func TestIntrospection(t *testing.T) {
	const nop = "\x0f\x1f\x00"
	pointAt := func(function string) func(*pair) {
		return func(p *pair) {
			const leaSize = 7
			end := p.old("taker") + leaSize
			put(p.in, end-4, p.old(function)-end)
			put(p.out, end-4, p.old(function)-end)
		}
	}
	checkHiddenUses(t, "gcc", "testdata/introspection.s", []hiddenUse{
		{"read", `in "reader": looks at .* "hashed", which has moved`, replace("\x4c\x31\xc7", nop)},
		{"range", `in "ranger": measures the code .* "inner" has moved`, replace("\x4c\x31\xce", nop)},
		{"inlined", `has the address of "leaf", but a call of it is inlined`, pointAt("leaf")},
		{"bypassed", `has the old address of "framed", but a call of it goes past that`, pointAt("framed")},
		{"table", `in "faulting": has moved, but "fixups" lists it`, replace(".gotup\x00", "fixups\x00")},
	})
}

func TestIntrospectionInTheLargeCodeModel(t *testing.T) {
	checkHiddenUses(t, "gcc", "testdata/introspection_large.s", []hiddenUse{
		{"passed", `in "main": looks at .* "hashed", which has moved`, replace("\x4c\x31\xc7", "\x0f\x1f\x00")},
	}, "-no-pie")
}

func TestARM64Introspection(t *testing.T) {
	const nop = "\x1f\x20\x03\xd5"
	poolLeaf := func(p *pair) {
		replace("no leaf.", string(binary.LittleEndian.AppendUint64(nil, uint64(p.old("leaf")))))(p)
	}
	checkHiddenUses(t, "aarch64-linux-gnu-gcc", "testdata/introspection_arm64.s", []hiddenUse{
		{"assembled", `in "assembler": looks at .* "assembled", which has moved`, replace("\x00\x00\x09\xca", nop)},
		{"pooled", `in "loader": looks at .* "pooled", which has moved`, replace("\x00\x00\x0a\xca", nop)},
		{"literal", `in "loader": looks at .* "literal", which has moved`, replace("\x00\x00\x0b\xca", nop)},
		{"inlined", `has the address of "leaf", but a call of it is inlined`, poolLeaf},
	}, "-no-pie")
}

func checkHiddenUses(t *testing.T, compiler, source string, uses []hiddenUse, flags ...string) {
	in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	if text, err := exec.Command(compiler, append(flags, "-O2", source, "-o", in)...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	must(engine.Optimize(t.Context(), engine.OptimizeOptions{Binary: in, Output: out, Shuffle: 2, Verify: true}))
	sample := load(t, in, out)
	for _, c := range uses {
		t.Run(c.name, func(t *testing.T) {
			p := sample.clone(t)
			c.reveal(p)
			if err := p.check(); err == nil || !regexp.MustCompile(c.message).MatchString(err.Error()) {
				t.Errorf("got %v, want %s", err, c.message)
			}
		})
	}
}
