package elffile

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzParse checks what the other stages count on in a file that Parse accepts.
func FuzzParse(f *testing.F) {
	path := filepath.Join(f.TempDir(), "app")
	cmd := exec.Command("gcc", "-xc", "-", "-nostdlib", "-Wl,--emit-relocs,-z,noseparate-code,-z,norelro,-z,pack-relative-relocs", "-o", path)
	cmd.Stdin = strings.NewReader("void _start(void) {} void (*pointer)(void) = _start;")
	if output, err := cmd.CombinedOutput(); err != nil {
		f.Fatalf("%v\n%s", err, output)
	}
	sample, err := os.ReadFile(path)
	if err != nil {
		f.Fatal(err)
	}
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
