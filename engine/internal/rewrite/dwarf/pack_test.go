package dwarf_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine"
)

func pack(t *testing.T, command string) (dir string, err error) {
	dir = t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	run(t, dir, "", command)
	dwos := []string{filepath.Join(dir, "app.dwo"), filepath.Join(dir, "other.dwo")}
	return dir, engine.PackSplitDWARF(t.Context(), dwos, filepath.Join(dir, "ours.dwp"))
}

// TestPack has LLVM read the names and the type units' signatures from the files, and from their package.
func TestPack(t *testing.T) {
	const names = ` | grep -oE 'DW_AT_(linkage_)?name.*|type_signature = \w+|DW_TAG_compile_unit' | sort -u`
	for _, compiler := range []string{
		"g++ -g", "g++ -gdwarf-4 -fdebug-types-section", "g++ -g -fdebug-types-section",
		"clang++ -g -fdebug-types-section -gz", "clang++ -gdwarf-4",
	} {
		t.Run(compiler, func(t *testing.T) {
			t.Parallel()
			dir, err := pack(t, compiler+" -gsplit-dwarf -c app.cc other.cc")
			if err != nil {
				t.Fatal(err)
			}
			want := run(t, dir, "", "llvm-dwarfdump --debug-info --debug-types app.dwo other.dwo"+names)
			got := run(t, dir, "", "llvm-dwarfdump --debug-info --debug-types ours.dwp"+names)
			if got != want || !strings.Contains(got, `"main"`) {
				t.Errorf("the package has\n%.2000s\nthe files have\n%.2000s", got, want)
			}
		})
	}
}

func TestPackRefusesMixedVersions(t *testing.T) {
	dir, err := pack(t, "g++ -gdwarf-4 -gsplit-dwarf -c app.cc && g++ -gdwarf-5 -gsplit-dwarf -c other.cc")
	if err == nil || !strings.Contains(err.Error(), "other.dwo: one package can't hold both") {
		t.Errorf("got %v", err)
	}
	if _, err := os.Stat(filepath.Join(dir, "ours.dwp")); err == nil {
		t.Error("a package was written")
	}
}
