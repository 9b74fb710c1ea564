package verify_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/flat"
)

const embedding = `package main

import _ "embed"

//go:embed inner
var inner string

func init() { println(inner) }
`

// TestEmbeddedProgramStays gives the verifier a wrong end of the types, as the rewriter might for a stripped program.
func TestEmbeddedProgramStays(t *testing.T) {
	dir := t.TempDir()
	sample, extra, inner := filepath.Join(dir, "sample.go"), filepath.Join(dir, "extra.go"), filepath.Join(dir, "inner")
	for path, content := range map[string][]byte{sample: must(os.ReadFile("testdata/sample.go")), extra: []byte(embedding)} {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if text, err := exec.Command("go", "build", "-ldflags=-s", "-o", inner, sample).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	p := shuffledGoFiles(t, "exe", []string{sample, extra}, nil)
	constants, program := p.in.Section(".rodata"), must(os.ReadFile(inner))
	start := bytes.Index(constants.Data, program)
	before, after := flat.Records[uint32](constants.Data), flat.Records[uint32](p.out.Section(".rodata").Data)

	// One of the host's methods turns up in the embedded program's code, and is rewritten there too.
	// The first word that has changed is the offset of a method's code. These are enough words around it for all of the method.
	const reach = 3
	changed := 0
	for before[changed] == after[changed] {
		changed++
	}
	place := start/4 + 2048
	copy(before[place:], before[changed-reach:changed+reach])
	copy(after[place:], after[changed-reach:changed+reach])
	end := constants.Addr + uint64(4*(place+2*reach))
	for i := range p.in.Symbols.List {
		if sym := &p.in.Symbols.List[i]; constants.Addr < sym.Value && sym.Value < end {
			sym.Value = end
		}
	}
	if err := p.check(); err == nil || !strings.Contains(err.Error(), "part of the program that is embedded") {
		t.Errorf("got %v", err)
	}
}
