package wrapper

import (
	"cmp"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postlink/postlink/internal/cross"
)

// TestScripts runs testdata/*.txtar against the real commands, with testdata/*.c at hand. In aarch64.txtar, the tools are those for AArch64.
func TestScripts(t *testing.T) {
	bin := t.TempDir()
	if out, err := exec.Command("go", "build", "-o", bin+"/", "../cmd/postlink", "../cmd/postlink-cc").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	root, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	goCache, err := exec.Command("go", "env", "GOCACHE").Output()
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", os.Getenv("PATH"))
			if strings.HasSuffix(env.WorkDir, "aarch64") {
				env.Vars = append(env.Vars, cross.Environment(t)...)
			}
			env.Setenv("PATH", bin+":"+env.Getenv("PATH"))
			env.Setenv("BIN", bin)
			env.Setenv("ROOT", root)
			env.Setenv("APP", filepath.Join(root, "wrapper", "testdata", "app.c"))
			env.Setenv("POSTLINK_CACHE_DIR", filepath.Join(env.WorkDir, "cache"))
			if env.Setenv("RUSTUP_HOME", os.Getenv("RUSTUP_HOME")); env.Getenv("RUSTUP_HOME") == "" {
				env.Setenv("RUSTUP_HOME", filepath.Join(os.Getenv("HOME"), ".rustup"))
			}
			// scripts/setup installs the newer binutils where scripts/env.sh says.
			cache, err := os.UserCacheDir()
			env.Setenv("CONDA_GCC", cmp.Or(os.Getenv("CONDA_GCC"), filepath.Join(cache, "postlink-dev", "conda-gcc")))
			env.Setenv("GOCACHE", strings.TrimSpace(string(goCache)))
			env.Setenv("CARGO_HOME", filepath.Join(env.WorkDir, "cargo-home"))
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"section": wantSection,
			// moved checks that a function's code has moved.
			"moved": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(ts.Exec("sh", "-c", `nm "$0" | grep -q " $1.orig$"`, args[0], args[1]))
			},
			"optimized": func(ts *testscript.TestScript, negated bool, args []string) {
				wantSection(ts, negated, append(args, ".note.postlink"))
			},
			// train makes app.o, the trainable app, and app.profile.
			"train": func(ts *testscript.TestScript, _ bool, _ []string) {
				ts.Check(ts.Exec("sh", "-ec", `gcc -O2 -g -fPIC -ffunction-sections -c "$APP"
					postlink-cc gcc app.o -o app
					postlink train app -o app.profile -- {}`))
			},
		},
	})
}

// wantSection is the command `section FILE NAME`.
func wantSection(ts *testscript.TestScript, negated bool, args []string) {
	file, err := elf.Open(ts.MkAbs(args[0]))
	ts.Check(err)
	defer file.Close()
	if has := file.Section(args[1]) != nil; has == negated {
		ts.Fatalf("%s: having %s is %v", args[0], args[1], has)
	}
}
