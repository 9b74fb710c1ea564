package tests

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postlink/postlink/internal/cross"
)

// These are the values of $ARCH in a script, and its conditions, as in "[aarch64] exec ...".
const x86, aarch64 = "x86_64", "aarch64"

// With one of these lines a script asks to be run for AArch64 as well. The scripts in aarch64Group run only so.
const (
	aarch64Mark     = "# This runs for AArch64 too."
	wideAArch64Mark = "# This runs for AArch64 too, in a wide run."
	aarch64Group    = "arm64"
)

var everyAArch64Script = flag.Bool("every-arm64-script", false, "run all scripts for AArch64, not only those that ask for it")

// emulating makes a command of postlink start its workload through nice, if that may be a program of the script's.
// Go's own exec doesn't use the C library, and env would take a name with "=" for a variable.
func emulating(args []string) []string {
	at := slices.Index(args, "--")
	if os.Getenv("ARCH") != aarch64 || at < 0 || at == len(args)-1 || args[0] != "train" && args[0] != "bench" || !strings.ContainsAny(args[at+1], "{/") {
		return args
	}
	return slices.Insert(slices.Clone(args), at+1, "nice", "-n0")
}

// execProgram is ts.Exec for a command that may be a program of the script's.
func execProgram(ts *testscript.TestScript, command string, args ...string) error {
	if ts.Getenv("ARCH") == aarch64 {
		return ts.Exec("env", append([]string{command}, args...)...)
	}
	return ts.Exec(command, args...)
}

// execOfPath matches an exec of a file that is named by a path or a variable.
var execOfPath = regexp.MustCompile(`(?m)^((?:\[\S+\] )*(?:! )?exec) (\S*[/$])`)

// runForAArch64 runs testdata/GROUP/NAME.txtar as TestScripts/arm64/GROUP-NAME if it asks for that,
// and testdata/arm64/NAME.txtar as TestScripts/arm64/NAME.
func runForAArch64(t *testing.T) { runMatchesForAArch64(t, "testdata/*/*.txtar", setup) }

func runMatchesForAArch64(t *testing.T, pattern string, setup func(*testscript.Env) error) {
	all, _ := filepath.Glob(pattern)
	dir := t.TempDir()
	var scripts []string
	for _, path := range all {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		group, name := filepath.Base(filepath.Dir(path)), filepath.Base(path)
		lines := strings.Split(string(text), "\n")
		if group != aarch64Group {
			if !slices.Contains(lines, aarch64Mark) && (!isWide() || !slices.Contains(lines, wideAArch64Mark)) && !*everyAArch64Script {
				continue
			}
			name = group + "-" + name
		}
		commands, _, _ := strings.Cut(string(text), "\n-- ")
		copied := execOfPath.ReplaceAllString(commands, "$1 env $2") + string(text[len(commands):])
		scripts = append(scripts, filepath.Join(dir, name))
		if err := os.WriteFile(filepath.Join(dir, name), []byte(copied), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	variables := cross.Environment(t)
	runScripts(t, aarch64, scripts, func(env *testscript.Env) error {
		env.Vars = append(env.Vars, variables...)
		return setup(env)
	})
}
