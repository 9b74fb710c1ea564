package dwarf_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/internal/cross"
)

// build is a shell command that makes "app" from the files in testdata.
type build struct {
	name, command string
	traits        trait
}

type trait int

const (
	// split builds keep most of their DWARF in other files, which only gdb and llvm-symbolizer read.
	split trait = 1 << iota
	// binutils 2.40 and elfutils 0.188 can't read all that compilers write, also before a rewrite.
	noBinutils
	noElfutils
	// LLVM 19 does not follow references into the file that dwz shares among programs.
	noLLVM
	// gdb 13 crashes on any package of DWARF 5.
	noGDB
	// gdb 13 misreads the location lists in clang's DWARF 5 .dwo files, so the same program unsplit is the reference.
	unsplitReference
	// large builds hold a standard library, of which a sample is compared.
	large
	// arm64 builds are for AArch64. The wide ones among them are tried only under POSTLINK_TEST_WIDE.
	arm64
	wide
)

const both = " app.cc other.cc -o app -Wl,--emit-relocs"

func builds() []build {
	return []build{
		{"gcc-5", "g++ -O2 -g" + both, 0},
		{"gcc-O0", "g++ -O0 -g" + both, 0},
		{"gcc-4-gold-index", "g++ -O2 -gdwarf-4 -fdebug-types-section -fuse-ld=gold -Wl,--gdb-index -no-pie" + both, noElfutils},
		{"gcc-3-gc", "g++ -O2 -gdwarf-3 -ffunction-sections -Wl,--gc-sections" + both, 0},
		{"gcc-64-zlib", "g++ -O2 -g -gdwarf64 -gz" + both, noBinutils},
		{"gcc-lto", "g++ -O2 -g -flto" + both, noBinutils | noElfutils},
		{"gcc-dwz", "g++ -O2 -g3 -gpubnames" + both + " && dwz app && gdb-add-index app", 0},
		{"gcc-dwz-alt", "g++ -O2 -g" + both + " && cp app twin && dwz -m common app twin", noLLVM},
		{"gcc-5-types", "g++ -O2 -g -fdebug-types-section" + both, noBinutils | noElfutils},
		{"gcc-split-5", "g++ -O2 -g -gsplit-dwarf" + both, split},
		{"gcc-split-4-dwp", "g++ -O2 -gdwarf-4 -gsplit-dwarf -fdebug-types-section" + both + " && dwp -e app && rm *.dwo", split},
		{"clang-5-names", "clang++ -O2 -g -gpubnames -fuse-ld=lld" + both, noBinutils | noElfutils},
		{"clang-O0", "clang++ -O0 -g -fuse-ld=lld" + both, noBinutils | noElfutils},
		{"clang-4-zstd", "clang++ -O2 -gdwarf-4 -gdwarf-aranges -fuse-ld=lld -Wl,--compress-debug-sections=zstd" + both, noElfutils},
		{"clang-4-64", "clang++ -O2 -gdwarf-4 -gdwarf64 -fuse-ld=lld" + both, noBinutils | noElfutils},
		{"clang-5-64", "clang++ -O2 -g -gdwarf64 -fuse-ld=lld" + both, noBinutils | noElfutils},
		{"clang-lto-gc", "clang++ -O2 -g -flto -ffunction-sections -fuse-ld=lld -Wl,--gc-sections,--gdb-index" + both, noBinutils | noElfutils},
		{"clang-split-5-dwp", "clang++ -O2 -g -gsplit-dwarf -fuse-ld=lld" + both + " && llvm-dwp -e app -o app.dwp && rm *.dwo", split | noGDB},
		{"clang-split-5", "clang++ -O2 -g -gsplit-dwarf -fdebug-types-section -gz -fuse-ld=lld" + both + " && clang++ -O2 -g -fuse-ld=lld app.cc other.cc -o unsplit", split | unsplitReference},
		{"clang-split-4", "clang++ -O2 -gdwarf-4 -gsplit-dwarf -fsplit-dwarf-inlining -fuse-ld=lld" + both, split},
		{"gcc-debug-frame", "g++ -O2 -g -fno-exceptions -fno-asynchronous-unwind-tables -c other.cc && g++ -O2 -g app.cc other.o -o app -Wl,--emit-relocs", 0},
		{"mixed", "g++ -O2 -gdwarf-4 -c app.cc && clang++ -O2 -g -c other.cc && g++ app.o other.o -o app -Wl,--emit-relocs", noBinutils | noElfutils},
		{"rustc", "rustc -O -g app.rs", large},
		{"gcc-5-arm64", "g++ -O2 -g" + both, arm64},
		{"gcc-split-4-arm64", "g++ -O2 -gdwarf-4 -gsplit-dwarf" + both, arm64 | split},
		{"gcc-O0-arm64", "g++ -O0 -g -no-pie" + both, arm64 | wide},
		{"gcc-debug-frame-arm64", "g++ -O2 -g -mbranch-protection=standard -fno-exceptions -fno-asynchronous-unwind-tables -fno-unwind-tables -c other.cc && g++ -O2 -g -mbranch-protection=standard app.cc other.o -o app -Wl,--emit-relocs", arm64 | wide},
		{"clang-signed-bare-arm64", "clang++ -fuse-ld=lld -O2 -g -mbranch-protection=standard app.cc other.cc -o app", arm64 | noBinutils | noElfutils | wide},
		{"clang-5-arm64", "clang++ -O2 -g -gpubnames -fuse-ld=lld" + both, arm64 | noBinutils | noElfutils},
		{"clang-4-arm64", "clang++ -O2 -gdwarf-4 -mbranch-protection=standard -fuse-ld=mold" + both, arm64 | noElfutils | wide},
		{"clang-split-5-dwp-arm64", "clang++ -O2 -g -gsplit-dwarf -ffunction-sections -fuse-ld=lld" + both + " && llvm-dwp -e app -o app.dwp && rm *.dwo", arm64 | split | noGDB | wide},
		{"rustc-arm64", "rustc -O -g app.rs", arm64 | large | wide},
	}
}

func run(t testing.TB, dir, input, command string, env ...string) string {
	t.Helper()
	cmd := exec.Command("sh", "-c", command)
	var messages strings.Builder
	cmd.Dir, cmd.Stdin, cmd.Stderr = dir, strings.NewReader(input), &messages
	cmd.Env = append(os.Environ(), "PATH=/usr/lib/llvm-19/bin:"+os.Getenv("PATH"), "DEBUGINFOD_URLS=")
	cmd.Env = append(cmd.Env, env...)
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, &messages)
	}
	return string(output)
}

// rewritten is a folder with the programs "app" and "out".
type rewritten struct {
	build
	dir   string
	moves *addrmap.Map
	kept  []vaddr.In
	env   []string
}

func (r rewritten) run(t testing.TB, input, command string) string {
	t.Helper()
	return run(t, r.dir, input, command, r.env...)
}

func (b build) rewrite(t testing.TB, seed uint64) rewritten {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	var env []string
	if b.traits&arm64 != 0 {
		env = cross.Environment(t)
	}
	run(t, dir, "", b.command, env...)
	options := engine.OptimizeOptions{Binary: filepath.Join(dir, "app"), Output: filepath.Join(dir, "out"), Shuffle: seed}
	if _, err := engine.Optimize(t.Context(), options); err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(options.Output)
	if err != nil {
		t.Fatal(err)
	}
	file, err := elffile.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	moves, err := addrmap.Read(file)
	if err != nil {
		t.Fatal(err)
	}
	r := rewritten{build: b, dir: dir, moves: moves, env: env}
	r.kept = r.keptInstructions(t)
	return r
}

// TestToolsAgree shuffles each build, and asks the tools of users about the input and the output.
func TestToolsAgree(t *testing.T) {
	var withKeptCode atomic.Int32
	t.Cleanup(func() {
		if withKeptCode.Load() == 0 {
			t.Error("no build keeps any code in place")
		}
	})
	for i, b := range builds() {
		if b.traits&wide != 0 && os.Getenv("POSTLINK_TEST_WIDE") == "" {
			continue
		}
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			r := b.rewrite(t, uint64(i+1))
			withKeptCode.Add(int32(min(len(r.kept), 1)))
			r.compareComplaints(t)
			r.compareSymbolizers(t)
			if b.traits&noGDB == 0 {
				r.compareSessions(t)
			}
			if b.traits&(split|large|noLLVM) == 0 {
				r.compareLocations(t)
			}
		})
	}
}
