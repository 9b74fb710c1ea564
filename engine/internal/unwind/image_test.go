package unwind

import (
	"bytes"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func command(t testing.TB, name string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s%s", name, args, err, out, &stderr)
	}
	return string(out)
}

func writeTemp(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

// image is a linked program or library.
type image struct {
	*elf.File
	path  string
	data  []byte
	table *Table
	// sharedActions says that call-site tables run on into other LSDAs, so that
	// a search from code that can't throw finds nonsense.
	sharedActions bool
}

func openImage(path string) *image {
	m := &image{path: path, data: must(os.ReadFile(path))}
	m.File = must(elf.NewFile(bytes.NewReader(m.data)))
	frames := m.Section(".eh_frame")
	m.table = must(Parse(m.contents(frames), vaddr.In(frames.Addr), Image{Memory: m.memory}))
	m.table.image.PIC = m.Type == elf.ET_DYN
	return m
}

func (m *image) contents(s *elf.Section) []byte { return m.data[s.Offset : s.Offset+s.Size] }

func (m *image) memory(addr vaddr.In) []byte {
	for _, s := range m.Sections {
		if offset := uint64(addr) - s.Addr; s.Flags&elf.SHF_ALLOC != 0 && s.Type != elf.SHT_NOBITS && offset < s.Size {
			return m.contents(s)[offset:]
		}
	}
	return nil
}

// functions returns the ranges of each FDE's function. A split one is known by its symbols, if there are any.
func (m *image) functions() [][]vaddr.InRange {
	names := map[vaddr.In]string{}
	symbols, _ := m.Symbols()
	for _, s := range symbols {
		name, _, _ := strings.Cut(s.Name, ".__part.")
		if s.Size > 0 {
			names[vaddr.In(s.Value)] = strings.TrimSuffix(strings.TrimSuffix(name, ".cold"), ".eh")
		}
	}
	var functions [][]vaddr.InRange
	byName := map[string]int{}
	for _, fde := range m.table.FDEs {
		i, found := byName[names[fde.Start]]
		if !found || names[fde.Start] == "" {
			i, functions = len(functions), append(functions, nil)
			byName[names[fde.Start]] = i
		}
		functions[i] = append(functions[i], vaddr.Between(fde.Start, fde.End))
	}
	return functions
}

// load returns the function's frame, or nil for the kinds of code that are rightly refused.
func (m *image) load(t testing.TB, ranges []vaddr.InRange) *Frame {
	t.Helper()
	frame, err := m.table.Load(ranges)
	if err == nil {
		return frame
	}
	plt := m.Section(".plt")
	if inPLT := plt != nil && uint64(ranges[0].Start)-plt.Addr < plt.Size; !inPLT && !strings.Contains(err.Error(), "signal frame") {
		t.Fatalf("function at %#x: %v", ranges[0].Start, err)
	}
	return nil
}

// assemble links a program of assembly text.
func assemble(t testing.TB, source string) *image {
	t.Helper()
	path := writeTemp(t, "program.s", []byte(source))
	command(t, "gcc", "-nostdlib", "-static", "-fuse-ld=gold", "-Wl,-e,0", path, "-o", path+".out")
	return openImage(path + ".out")
}

func systemLibrary(t testing.TB, name string) *image {
	return openImage(strings.TrimSpace(command(t, "gcc", "-print-file-name="+name)))
}

// compileThrower builds testdata/throw.cc with the given compiler and flags.
func compileThrower(t testing.TB, build string) *image {
	t.Helper()
	words := strings.Fields(build)
	path := filepath.Join(t.TempDir(), "throw")
	command(t, "gcc", "-O2", "-fPIC", "-fexceptions", "-c", "testdata/cleanup.c", "-o", path+".o")
	command(t, words[0], append(words[1:], "-std=c++14", "-w", "-o", path, "testdata/throw.cc", "testdata/room.s", path+".o")...)
	return openImage(path)
}
