package elffile

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// linkSample returns a small program, and the two files into which objcopy splits it.
func linkSample(f *testing.F) (whole, stripped, debug []byte) {
	cmd := exec.Command("sh", "-ec", `gcc -xc - -g -nostdlib -Wl,--emit-relocs,-z,noseparate-code,-z,norelro,-z,pack-relative-relocs -o whole
		strip whole -o stripped
		objcopy --only-keep-debug whole debug`)
	cmd.Dir, cmd.Stdin = f.TempDir(), strings.NewReader("void _start(void) {} void (*pointer)(void) = _start;")
	if output, err := cmd.CombinedOutput(); err != nil {
		f.Fatalf("%v\n%s", err, output)
	}
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(cmd.Dir, name))
		if err != nil {
			f.Fatal(err)
		}
		return data
	}
	return read("whole"), read("stripped"), read("debug")
}

// FuzzJoin checks that no debug file changes what a program loads, or gives it numbers of sections that it lacks.
func FuzzJoin(f *testing.F) {
	whole, stripped, debug := linkSample(f)
	file, err := Parse(stripped)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(debug)
	f.Add(whole)
	f.Fuzz(func(t *testing.T, data []byte) {
		debug, err := ParseDebugFile(data)
		if err != nil {
			return
		}
		debug.DebugLink()
		joined, err := file.Join(debug)
		if err != nil {
			return
		}
		if !slices.EqualFunc(joined.Loaded, file.Loaded, func(a, b *Section) bool { return a.Section64 == b.Section64 }) {
			t.Fatal("the loaded sections have changed")
		}
		for _, sym := range joined.Symbols.List {
			if sym.InSection() && int(sym.Shndx) >= len(joined.Sections) {
				t.Fatalf("a symbol is in section %d", sym.Shndx)
			}
		}
		if again, err := joined.Reparse(stripped); err != nil || again.Checksum(1) != joined.Checksum(1) {
			t.Fatalf("it is another file when parsed again: %v", err)
		}
	})
}

// FuzzParse checks what the other stages count on in a file that Parse accepts.
func FuzzParse(f *testing.F) {
	sample, _, _ := linkSample(f)
	f.Add(sample)
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := Parse(data)
		if err != nil {
			return
		}
		start, end := file.Extent()
		for _, s := range file.Loaded {
			if s.Start() < start || s.End() > end || file.SectionAt(s.End()-1) != s || len(file.At(s.Start())) != len(s.Data) {
				t.Fatalf("section %d is not where it says", s.Index)
			}
		}
		for i := range file.Symbols.List {
			if home := file.Home(&file.Symbols.List[i]); home != nil && !home.Has(elf.SHF_ALLOC) {
				t.Fatalf("%q is at home in a section that is not loaded", file.Symbols.Name(uint32(i)))
			}
		}
		for i := range file.Sections {
			s := &file.Sections[i]
			if list, _ := s.Relocations(); len(list) > len(s.Data) {
				t.Fatalf("%d relocations from %d bytes", len(list), len(s.Data))
			}
			for note := range s.Notes() {
				if note.Offset+uint64(len(note.Desc)) > s.Size {
					t.Fatal("a note runs past its section")
				}
			}
		}
	})
}
