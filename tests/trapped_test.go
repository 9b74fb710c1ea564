package tests

import (
	"debug/elf"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"syscall"

	"github.com/rogpeppe/go-internal/testscript"
)

// trapped ORIGINAL OPTIMIZED COMMAND... asserts that the command, with a program in place of {}, prints the same for
// ORIGINAL and for a copy of OPTIMIZED whose old bodies are filled with traps. A wide run does so for more
// rewrites of ORIGINAL too, shuffled and by a profile of the command. With !, the copy must hit a trap.
func trapped(ts *testscript.TestScript, negated bool, args []string) {
	if len(args) < 3 || !slices.Contains(args[2:], "{}") {
		ts.Fatalf("usage: trapped ORIGINAL OPTIMIZED COMMAND...")
	}
	original, command := ts.MkAbs(args[0]), args[2:]
	run := func(program string) (string, error) {
		line := slices.Clone(command)
		line[slices.Index(line, "{}")] = program
		err := execProgram(ts, line[0], line[1:]...)
		return ts.ReadFile("stdout"), err
	}
	want, err := run(original)
	ts.Check(err)
	file, err := elf.Open(original)
	ts.Check(err)
	defer file.Close()
	relocations := fmt.Sprint("-relocations=", file.Section(".rela.text") != nil)
	check := func(optimized string) {
		filled := ts.MkAbs(optimized + ".trapped")
		summary, err := exec.Command("go", "run", "../engine/internal/verify/filltraps", relocations, ts.MkAbs(optimized), filled).CombinedOutput()
		ts.Logf("%s", summary)
		ts.Check(err)
		got, err := run(filled)
		if negated {
			if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTRAP {
				ts.Fatalf("%s hit no trap: %v", optimized, err)
			}
			return
		}
		if ts.Check(err); want == "" || got != want {
			ts.Fatalf("%s printed:\n%s\n%s, with traps, printed:\n%s", args[0], want, optimized, got)
		}
	}
	check(args[1])
	if negated || !isWide() {
		return
	}
	ts.Check(ts.Exec("postlink", append([]string{"train", original, "-o", "wide.profile", "--"}, command...)...))
	for _, layout := range []string{"--profile=wide.profile", "--shuffle=11", "--shuffle=12", "--shuffle=13"} {
		ts.Check(ts.Exec("postlink", "optimize", original, layout, "-o", "wide"))
		check("wide")
	}
}
