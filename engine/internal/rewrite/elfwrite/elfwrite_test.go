package elfwrite

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/link"
)

// exit42 is `mov $60, %eax; mov $42, %edi; syscall`.
const exit42 = "\xb8\x3c\x00\x00\x00\xbf\x2a\x00\x00\x00\x0f\x05"

// source is a program that exits with 1. Its data is longer than a chunk.
const source = `
	.globl _start
	.type _start, @function
_start:	mov $60, %eax
	mov $1, %edi
	syscall
	ud2
	.size _start, . - _start
	.data
words:	.fill 70000, 4, 0x11111111
	.section .note.GNU-stack, "", @progbits
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// build indexes source, with more of it appended.
func build(t *testing.T, more string, flags ...string) *index.Index {
	t.Helper()
	path := filepath.Join(t.TempDir(), "app")
	cmd := exec.Command("gcc", append([]string{"-nostdlib", "-xassembler", "-", "-Wl,--build-id", "-o", path}, flags...)...)
	cmd.Stdin = strings.NewReader(source + more)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return must(index.Build(must(elffile.Parse(must(os.ReadFile(path)))), index.Runtime{}, nil, 1))
}

// moveStart gives _start new code in two fragments, which exits with 42.
func moveStart(x *index.Index, workers parallel.Workers, patches ...[]link.Patch) (*Image, *addrmap.Map) {
	layout := New(x, workers)
	layout.StartSegment(elf.PF_R | elf.PF_X)
	at, old := layout.Add(".text.new", 16, []byte(exit42)).Start(), x.File.Address(x.File.Header.Entry)
	moves := &addrmap.Map{Fragments: []addrmap.Fragment{
		{Function: old, Start: at, Size: 10, Pieces: []addrmap.Piece{{Old: old, New: at, OldSize: 10, Size: 10}}},
		{Function: old, Start: at + 10, Size: 2, Pieces: []addrmap.Piece{{Old: old + 10, New: at + 10, OldSize: 2, Size: 2}}},
	}}
	return layout.Patch(patches, func(vaddr.In) vaddr.Out { return at }), moves
}

// write stores the image, and its debug file beside it if it links to one.
func write(t *testing.T, image *Image, moves *addrmap.Map) (string, *elffile.File) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "out")
	out := must(os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o700))
	defer out.Close()
	written := must(must(image.Finish(moves)).Write(t.Context(), out))
	if image.debugLink != nil {
		var debug bytes.Buffer
		if err := errors.Join(written.WriteDebugFile(&debug, out), os.WriteFile(path+".debug", debug.Bytes(), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return path, must(elffile.Parse(must(os.ReadFile(path))))
}

func expectNewCodeRuns(t *testing.T, path string) {
	t.Helper()
	if err := exec.Command(path).Run(); err == nil || err.Error() != "exit status 42" {
		t.Errorf("the output ended with %v, want exit status 42", err)
	}
}

// TestProgramHeaders checks each place that the longer table can get, at a low and at a high address.
func TestProgramHeaders(t *testing.T) {
	// A note of the program's own can't be evicted.
	const ownNote = ".section .note.own, \"a\", @note\n.long 4, 0, 1\n.asciz \"own\"\n"
	const largeBSS = ".bss\n.zero 9 << 20\n"
	for _, c := range []struct {
		name, more, flag string
		place            func(in, out *elffile.File) bool
	}{
		{"in place", "", "-zseparate-code", func(_, out *elffile.File) bool { return out.Header.Phoff == elffile.HeaderSize }},
		{"in a gap", ownNote, "-zseparate-code", func(in, out *elffile.File) bool { return out.Section(".phdr").Addr < in.Header.Entry }},
		{"at the end", ownNote + largeBSS + ".text\n.balign 4096\n", "-znoseparate-code", func(_, out *elffile.File) bool {
			return out.Section(".phdr").Addr > out.Section(".text.new").Addr
		}},
	} {
		for _, start := range []string{"0x400000", "0x7e0000400000"} {
			t.Run(c.name+"/"+start, func(t *testing.T) {
				x := build(t, c.more, "-static", c.flag, "-Wl,-Ttext-segment="+start)
				image, moves := moveStart(x, 1)
				path, out := write(t, image, moves)
				if !c.place(x.File, out) {
					t.Errorf("the table is at the offset %#x", out.Header.Phoff)
				}
				header, _ := out.HeaderAddress()
				if table := out.Section(".phdr"); table != nil && table.Addr != header+out.Header.Phoff {
					t.Errorf("the table is at %#x, but e_phoff leads to %#x", table.Addr, header+out.Header.Phoff)
				}
				expectNewCodeRuns(t, path)
			})
		}
	}
}

func TestSymbolsFollow(t *testing.T) {
	for _, start := range []string{"0x400000", "0x100000000"} {
		x := build(t, "", "-static", "-Wl,-Ttext-segment="+start)
		image, moves := moveStart(x, 1)
		_, out := write(t, image, moves)
		type place struct {
			section     string
			value, size uint64
		}
		got := map[string][]place{}
		for i, sym := range out.Symbols.List {
			if sym.IsFunction() {
				name := out.Symbols.Name(uint32(i))
				got[name] = append(got[name], place{out.Sections[sym.Shndx].Name, sym.Value, sym.Size})
			}
		}
		now := out.Section(".text.new").Addr
		// Without relocations the old entry stays in use, and here it has no jump.
		entry := place{".text.new", now, 10}
		want := map[string][]place{"_start": {entry, {".text", x.File.Header.Entry, 14}, {".text.new", now + 9, 3}, entry}}
		if !maps.EqualFunc(got, want, slices.Equal) {
			t.Errorf("got %x, want %x", got, want)
		}
		if stored := must(addrmap.Read(out)); !reflect.DeepEqual(stored, moves) {
			t.Errorf("the note holds %+v, want %+v", stored, moves)
		}
	}
}

// TestPatches has one patch across the border of two chunks, and two that overlap.
func TestPatches(t *testing.T) {
	x := build(t, "", "-static")
	data := x.File.Section(".data")
	patches := [][]link.Patch{
		{{Addr: data.Start(), Value: 0x04030201}, {Addr: data.Start() + chunkSize - 1, Value: 0x08070605}},
		{{Addr: data.Start() + 2, Value: 0x0d0c0b0a}},
	}
	want := slices.Clone(data.Data)
	copy(want, "\x01\x02\x0a\x0b\x0c\x0d")
	copy(want[chunkSize-1:], "\x05\x06\x07\x08")

	image, moves := moveStart(x, 1, patches...)
	_, streamed := write(t, image, moves)
	if !bytes.Equal(streamed.Section(".data").Data, want) {
		t.Error("the written section lacks its patches")
	}
	image, moves = moveStart(x, 4, patches...)
	if !bytes.Equal(image.Edit(data), want) {
		t.Error("Edit shows the section without its patches")
	}
	if _, edited := write(t, image, moves); !bytes.Equal(edited.Data, streamed.Data) {
		t.Error("the file depends on the workers, or on an Edit that changed nothing")
	}

	image, moves = moveStart(x, 1)
	_, unpatched := write(t, image, moves)
	a, _ := streamed.BuildID()
	if b, _ := unpatched.BuildID(); bytes.Equal(a.Desc, b.Desc) {
		t.Error("two different files have one build ID")
	}
}

func TestDebugFile(t *testing.T) {
	image, moves := moveStart(build(t, "", "-static"), 1)
	image.StripSymbols()
	image.LinkDebugFile("out.debug")
	path, out := write(t, image, moves)
	expectNewCodeRuns(t, path)
	if out.Symbols.Section != nil {
		t.Error("the output has symbols")
	}
	debug := must(os.ReadFile(path + ".debug"))
	want := binary.LittleEndian.AppendUint32([]byte("out.debug\x00\x00\x00"), crc32.ChecksumIEEE(debug))
	if got := out.Section(".gnu_debuglink").Data; !bytes.Equal(got, want) {
		t.Errorf("the link is %q, want %q", got, want)
	}
	symbols := must(must(elf.NewFile(bytes.NewReader(debug))).Symbols())
	if !slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == "_start" && s.Value == out.Header.Entry }) {
		t.Errorf("the debug file lacks the new _start: %v", symbols)
	}
}

func TestSetPointers(t *testing.T) {
	x := build(t, ".data\n.quad words\n", "-pie")
	image, moves := moveStart(x, 1)
	data, code := x.File.Section(".data"), moves.Fragments[0].Start
	if err := image.SetPointers([]Pointer{{Place: vaddr.Unmoved(data.Start()), Target: code}}); err != nil {
		t.Fatal(err)
	}
	path, out := write(t, image, moves)
	expectNewCodeRuns(t, path)
	addr, _ := out.DynamicValue(elf.DT_RELA)
	got := must(out.SectionAt(out.Address(addr)).Relocations())
	want := append(slices.Clone(must(x.File.Section(".rela.dyn").Relocations())), amd64.Arch().RelativeRelocation(data.Addr, out.Header.Entry))
	if size, _ := out.DynamicValue(elf.DT_RELASZ); !slices.Equal(got, want) || size != 2*elffile.RelocationSize {
		t.Errorf("got %x in %d bytes, want %x", got, size, want)
	}
}

func TestFits(t *testing.T) {
	for _, c := range []struct {
		start string
		size  uint32
		want  string
	}{
		{"0x400000", 1 << 30, "<nil>"},
		{"0x400000", 1<<31 - 1<<20, "above 2 GiB"},
		{"0x7e0000000000", 1 << 30, "<nil>"},
		{"0x7e0000000000", 1<<31 - 1<<20, "span more than 2 GiB"},
		{"0xfff00000", 1 << 20, "4 GiB"},
	} {
		layout := New(build(t, "", "-static", "-Wl,-Ttext-segment="+c.start), 1)
		layout.StartSegment(elf.PF_R | elf.PF_W)
		layout.Reserve(".large", elf.SHT_NOBITS, 8, c.size)
		if got := fmt.Sprint(layout.Fits()); !strings.Contains(got, c.want) {
			t.Errorf("%d more bytes at %s: got %s, want %s", c.size, c.start, got, c.want)
		}
	}
}
