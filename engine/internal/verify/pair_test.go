package verify_test

import (
	"context"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/verify"
)

// pair is a program and its rewrite, both in memory where tests may damage them.
type pair struct {
	testing.TB
	in, out *elffile.File
	claim   *addrmap.Map
}

// shuffled builds the sample with the compiler's command line, and moves all of it.
func shuffled(tb testing.TB, command ...string) *pair {
	tb.Helper()
	in, out := filepath.Join(tb.TempDir(), "in"), filepath.Join(tb.TempDir(), "out")
	arguments := append(command[1:len(command):len(command)], "-O2", "-Wl,--emit-relocs,--build-id", "testdata/sample.cc", "-o", in)
	if text, err := exec.Command(command[0], arguments...).CombinedOutput(); err != nil {
		tb.Fatalf("%v: %v\n%s", command, err, text)
	}
	if _, err := engine.Optimize(tb.Context(), engine.OptimizeOptions{Binary: in, Output: out, Shuffle: 1}); err != nil {
		tb.Fatal(err)
	}
	p := load(tb, in, out)
	if err := p.check(); err != nil {
		tb.Fatalf("false alarm: %v", err)
	}
	return p
}

func load(tb testing.TB, in, out string) *pair {
	p := &pair{TB: tb}
	p.in, p.out = must(elffile.Parse(must(os.ReadFile(in)))), must(elffile.Parse(must(os.ReadFile(out))))
	p.claim = must(addrmap.Read(p.out))
	return p
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// clone returns a copy of its own for a subtest.
func (p *pair) clone(tb testing.TB) *pair {
	out := must(elffile.Parse(slices.Clone(p.out.Data)))
	return &pair{tb, must(elffile.Parse(slices.Clone(p.in.Data))), out, must(addrmap.Read(out))}
}

// check verifies the output's present bytes against p.claim.
func (p *pair) check() error { return p.checkWith(1) }

func (p *pair) checkWith(workers parallel.Workers) error {
	out, err := elffile.Parse(p.out.Data)
	if err == nil {
		_, err = verify.Check(context.Background(), verify.Read(p.in, workers), out, p.claim, workers)
	}
	return err
}

// accepts reports whether data passes as the output, with the address map that it holds.
func (p *pair) accepts(data []byte) bool {
	out, err := elffile.Parse(data)
	if err != nil {
		return false
	}
	claim, err := addrmap.Read(out)
	if err != nil || claim == nil || claim.Instrumented {
		return false
	}
	_, err = verify.Check(context.Background(), verify.Read(p.in, 1), out, claim, 1)
	return err == nil
}

func (p *pair) symbol(file *elffile.File, name string) *elffile.Symbol {
	for i := range file.Symbols.List {
		if file.Symbols.Name(uint32(i)) == name {
			return &file.Symbols.List[i]
		}
	}
	p.Fatalf("no symbol %s", name)
	return nil
}

func (p *pair) old(name string) uint32 { return uint32(p.in.Address(p.symbol(p.in, name).Value)) }

func (p *pair) now(name string) uint32 { return uint32(p.out.Address(p.symbol(p.out, name).Value)) }

// bytesAt takes any kind of address, since the tests work theirs out from raw fields of either file.
func bytesAt[P vaddr.Place](file *elffile.File, addr P) []byte { return file.At(vaddr.In(addr)) }

func put(file *elffile.File, addr, value uint32) {
	binary.LittleEndian.PutUint32(bytesAt(file, addr), value)
}
