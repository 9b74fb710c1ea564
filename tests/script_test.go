// Package tests runs postlink as users do: on what real compilers and linkers make.
package tests

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postlink/postlink/internal/cli"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"postlink": func() { os.Exit(cli.Main(emulating(verifying(os.Args[1:])))) }})
}

// verifying makes every optimize in a script prove its rewrite, unless it says --verify=false.
func verifying(args []string) []string {
	if len(args) == 0 || args[0] != "optimize" {
		return args
	}
	return slices.Insert(slices.Clone(args), 1, "--verify")
}

// TestScripts runs testdata/GROUP/NAME.txtar as TestScripts/GROUP/NAME.
func TestScripts(t *testing.T) {
	groups, err := os.ReadDir("testdata")
	if err != nil {
		t.Fatal(err)
	}
	for _, group := range groups {
		scripts, _ := filepath.Glob(filepath.Join("testdata", group.Name(), "*.txtar"))
		if len(scripts) == 0 || group.Name() == aarch64Group {
			continue
		}
		t.Run(group.Name(), func(t *testing.T) { runScripts(t, x86, scripts, setup) })
	}
	runUnderOtherGoReleases(t)
	t.Run(aarch64Group, runForAArch64)
}

func runScripts(t *testing.T, arch string, scripts []string, setup func(*testscript.Env) error) {
	isFor := func(condition string) (bool, error) {
		if condition != x86 && condition != aarch64 {
			return false, errors.New("no such condition")
		}
		return condition == arch, nil
	}
	testscript.Run(t, testscript.Params{Files: scripts, Setup: setup, Condition: isFor, Cmds: map[string]func(*testscript.TestScript, bool, []string){
		"moved":   moved,
		"rewrite": rewrite,
		"same":    same,
		"split":   split,
		"status":  status,
		"trapped": trapped,
		"crowded": crowded,
	}})
}

// llvmTools holds clang, ld.lld and the rest under their plain names.
const llvmTools = "/usr/lib/llvm-19/bin"

func setup(env *testscript.Env) error {
	testdata, err := filepath.Abs("testdata")
	env.Setenv("ARCH", cmp.Or(env.Getenv("ARCH"), x86))
	env.Setenv("TESTDATA", testdata)
	env.Setenv("CPATH", filepath.Join(testdata, "pitfalls"))
	env.Setenv("PLAIN", filepath.Join(testdata, "pitfalls", "plain.c"))
	env.Setenv("TOUR", filepath.Join(testdata, "go", "tour.go"))
	env.Setenv("PATH", env.Getenv("PATH")+":"+llvmTools)
	// rustup finds its toolchains through the home folder, which scripts don't have.
	home, _ := os.UserHomeDir()
	env.Setenv("RUSTUP_HOME", filepath.Join(home, ".rustup"))
	if dir := os.Getenv("RUSTUP_HOME"); dir != "" {
		env.Setenv("RUSTUP_HOME", dir)
	}
	// scripts/setup installs the newer GCC and binutils where scripts/env.sh says.
	tools := filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(home, ".cache")), "postlink-dev")
	env.Setenv("CONDA_GCC", cmp.Or(os.Getenv("CONDA_GCC"), filepath.Join(tools, "conda-gcc")))
	if err != nil {
		return err
	}
	// With a cache of its own, each script would build Go's standard library again.
	cache, err := exec.Command("go", "env", "GOCACHE").Output()
	env.Setenv("GOCACHE", strings.TrimSpace(string(cache)))
	env.Setenv("GOPATH", filepath.Join(env.WorkDir, ".gopath"))
	return err
}

// moved OUT FUNCTION... asserts that each function lies in the new code, and with ! that none does.
func moved(ts *testscript.TestScript, negated bool, args []string) {
	inSections(ts, ".text.postlink", negated, args)
}

// split OUT FUNCTION... asserts that each function has code among the cold fragments, and with ! that none does.
func split(ts *testscript.TestScript, negated bool, args []string) {
	inSections(ts, ".text.postlink.cold", negated, args)
}

func inSections(ts *testscript.TestScript, prefix string, negated bool, args []string) {
	if len(args) < 2 {
		ts.Fatalf("usage: moved|split OUT FUNCTION...")
	}
	file, err := elf.Open(ts.MkAbs(args[0]))
	ts.Check(err)
	defer file.Close()
	symbols, err := file.Symbols()
	ts.Check(err)
	for _, name := range args[1:] {
		named := slices.DeleteFunc(slices.Clone(symbols), func(s elf.Symbol) bool { return s.Name != name })
		if len(named) == 0 {
			ts.Fatalf("%s has no symbol %s", args[0], name)
		}
		isNew := slices.ContainsFunc(named, func(s elf.Symbol) bool {
			return int(s.Section) < len(file.Sections) && strings.HasPrefix(file.Sections[s.Section].Name, prefix)
		})
		if isNew == negated {
			ts.Fatalf("%s in %s: has code in %s is %v", name, args[0], prefix, isNew)
		}
	}
}

// same A B ARG... asserts that both programs succeed and print the same, which must be something.
func same(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: same A B ARG...")
	}
	var outputs [2][]byte
	for i := range outputs {
		ts.Check(execProgram(ts, ts.MkAbs(args[i]), args[2:]...))
		outputs[i] = []byte(ts.ReadFile("stdout"))
	}
	if len(outputs[0]) == 0 || !bytes.Equal(outputs[0], outputs[1]) {
		ts.Fatalf("%s printed:\n%s\n%s printed:\n%s", args[0], outputs[0], args[1], outputs[1])
	}
}

// status N COMMAND... asserts a command's exit status.
func status(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: status N COMMAND...")
	}
	got := "exit status 0"
	if err := execProgram(ts, args[1], args[2:]...); err != nil {
		exit, ok := errors.AsType[*exec.ExitError](err)
		if !ok {
			ts.Fatalf("%v", err)
		}
		got = exit.Error()
	}
	if got != "exit status "+args[0] {
		ts.Fatalf("%s ended with %s, not %s", args[1], got, args[0])
	}
}
