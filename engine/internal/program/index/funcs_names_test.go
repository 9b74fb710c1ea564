package index

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// linkSources assembles each source as an object of its own, and indexes their link.
func linkSources(t *testing.T, sources ...string) *Index {
	t.Helper()
	return linkWith(t, nil, sources...)
}

// linkWith is linkSources with more options for the link.
func linkWith(t *testing.T, options []string, sources ...string) *Index {
	t.Helper()
	dir := t.TempDir()
	command := []string{"-nostdlib", "-static", "-Wl,--emit-relocs", "-o", filepath.Join(dir, "app")}
	for i, source := range append(sources, ".globl _start\n"+asmFunction("_start", "ud2")) {
		path := filepath.Join(dir, fmt.Sprint(i, ".s"))
		if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
		command = append(command, path)
	}
	if out, err := exec.Command("gcc", append(command, options...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return indexFile(t, filepath.Join(dir, "app"), 0)
}

func indexFile(tb testing.TB, path string, workers parallel.Workers) *Index {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	file, err := elffile.Parse(data)
	if err != nil {
		tb.Fatal(err)
	}
	x, err := Build(file, Runtime{}, nil, workers)
	if err != nil {
		tb.Fatal(err)
	}
	return x
}

func asmFunction(name, body string) string {
	return fmt.Sprintf(".type %[1]s,@function\n%[1]s: %s\n.size %[1]s,.-%[1]s\n", name, body)
}

// sized is a function that tests know by its size.
func sized(name string, size int) string {
	return asmFunction(name, strings.Repeat("cld;", size-1)+"ret")
}

func TestLocalNames(t *testing.T) {
	x := linkSources(t,
		".file \"a.c\"\n"+sized("f", 1),
		".file \"b.c\"\n.globl f\n"+sized("f", 2),
		".file \"lib/util.c\"\n"+sized("f", 3),
		".file \"a.c\"\n"+sized("f", 4)+sized("only", 5),
	)
	for spelling, want := range map[string]uint32{
		"f": 2, "f/1": 1, "f/2": 3, "f/3": 4, "f/a.c/1": 1, "f/a.c/2": 4, "f/lib/util.c/1": 3, "only/1": 5, "only/a.c/1": 5,
		"f/0": 0, "f/4": 0, "f/4294967295": 0, "f/b.c/1": 0, "f/a.c/3": 0, "f/util.c/1": 0, "only": 0, "f/": 0, "": 0,
	} {
		size := uint32(0)
		if n := x.Lookup(spelling); n != nil {
			size = x.Funcs[x.EntryAt(n.Addr)].Size
		}
		if size != want {
			t.Errorf("%q is the function of %d bytes, want %d", spelling, size, want)
		}
	}
	for id := range FuncID(len(x.Funcs)) {
		if n := x.Lookup(x.Spell(id)); n == nil || n.Addr != x.Funcs[id].Addr {
			t.Errorf("%s does not lead back to its function", x.Spell(id))
		}
	}
}

func TestColdPartsFindTheirParents(t *testing.T) {
	// Many sameName take another path than a few.
	for _, files := range []int{3, 12} {
		var sources []string
		for i := range files {
			// Only exceptions enter some parts. The second parent is global.
			source, body := ".file \"util.c\"\n", [...]string{"js f.cold; ret", "js f.cold; ret", "ret"}[i%3]
			if i == 1 {
				source += ".globl f\n"
			}
			sources = append(sources, source+asmFunction("f", body)+".section .text.unlikely\n"+sized("f.cold", i+1))
		}
		x := linkSources(t, sources...)
		parents := x.Named("f")
		if len(parents) != files {
			t.Fatalf("%d functions named f, want %d", len(parents), files)
		}
		for i, n := range parents {
			id := x.EntryAt(n.Addr)
			if part := x.Funcs[id].NextPart; part == None || x.Funcs[part].Size != uint32(i+1) || x.Funcs[part].Parent != id || x.Funcs[part].NextPart != None {
				t.Errorf("of %d files, %s has the wrong parts", files, x.Spell(id))
			}
		}
	}
}

func TestCalledColdFunctionIsNoPart(t *testing.T) {
	x := linkSources(t, asmFunction("f", "call f.cold.1; ret")+sized("f.cold.1", 2))
	if x.EntryAt(x.Lookup("f.cold.1/1").Addr) == None {
		t.Error("it was made a part")
	}
}

func TestParentName(t *testing.T) {
	for name, want := range map[string]string{
		"f.cold": "f", "f.cold.12": "f", "f.isra.0.cold": "f.isra.0", "f.eh": "f", "f.__part.3": "f",
		"f": "", "f.part.0": "", "f.colder": "", "f.cold.x": "",
	} {
		if parent, ok := ParentName(name); ok != (want != "") || ok && parent != want {
			t.Errorf("%s: %q, %v", name, parent, ok)
		}
	}
}
