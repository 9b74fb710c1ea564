package main

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
)

// disassembled is a function that TestUnsafePoint reads from its own file with `go tool objdump`, which sees only .text.
const disassembled = "runtime_test.setGlobalPointer"

// collectorTests are those that also run with GOGC=1, by package.
func collectorTests() map[string]string {
	return map[string]string{
		"runtime":       "^Test(Stack(Growth|Cache|Output)|Defer|Open|NonOpen|Recover|Callers?|Panic[A-Z].*Defer|Chan|Select|Map|Finalizer|Cleanup|Iface|Line)",
		"reflect":       "^Test(Call|MakeFunc|Method|Map|Set|Convert|Select|Embedded)",
		"sync":          "^Test(Once|Cond|WaitGroup|Map|Mutex$)",
		"encoding/json": "^Test(Marshal|Unmarshal|Encode|Decode)",
	}
}

func reportGoStress(ctx context.Context, s *suite) {
	t := table{{"tests", "GOGC", "run", "passed", "same results"}}
	for _, name := range []string{"runtime", "reflect", "sync", "encoding/json", "net/http"} {
		sh := s.newScript(path.Join("go", "tests"))
		original := sh.path(path.Base(name) + ".test")
		sh.run(ctx, "go", "test", "-c", "-o", original, name)
		sh.run(ctx, s.postlink, "optimize", original, "--shuffle=1", "--verify", "--skip-funcs="+disassembled, "-o", original+".shuffled")
		compare := func(gogc, pattern string) {
			want := sh.run(ctx, "env", "GOGC="+gogc, s.source("gotest"), name, original, "-test.run="+pattern)
			got := sh.run(ctx, "env", "GOGC="+gogc, s.source("gotest"), name, original+".shuffled", "-test.run="+pattern)
			logDifferences(want, got)
			passed := strings.Count(got, " PASS\n")
			t.add(name, gogc, fmt.Sprint(strings.Count(got, "\n")), fmt.Sprint(passed), s.verdict(succeeded(sh.err) && passed > 0 && got == want))
		}
		compare("100", "")
		if pattern := collectorTests()[name]; pattern != "" {
			compare("1", pattern)
		}
	}
	t.print("Go's own tests with `-test.short` and only a loopback network, as built and with `--shuffle=1 --verify`. " +
		"One function is skipped, `" + disassembled + "`, since a test disassembles it from the file.")
	packages, same := compareStandardLibrary(ctx, s.newScript(path.Join("go", "library")))
	fmt.Printf("\nA shuffled `cmd/compile` builds the %d packages of the standard library byte for byte as Go's own does: %s.\n", packages, s.verdict(same))
}

func compareStandardLibrary(ctx context.Context, sh *script) (packages int, same bool) {
	original, cache := sh.path("original"), sh.path("cache")
	defer os.RemoveAll(cache)
	sh.run(ctx, "go", "build", "-o", original, "cmd/compile")
	sh.run(ctx, sh.suite.postlink, "optimize", original, "--shuffle=1", "--verify", "-o", sh.path("compile"))
	sh.write("swap", `case $1 in */compile) shift; exec "${0%/*}/compile" "$@" ;; *) exec "$@" ;; esac`)
	sums := func(command ...string) []string {
		archives := strings.Fields(sh.run(ctx, append(command, "-export", "-f", "{{.Export}}", "std")...))
		return strings.Split(sh.run(ctx, append([]string{"sh", "-ec", `for f; do sha256sum <"$f"; done`, "-"}, archives...)...), "\n")
	}
	want, got := sums("go", "list"), sums("env", "GOCACHE="+cache, "go", "list", "-toolexec=sh '"+sh.path("swap")+"'")
	return len(got) - 1, succeeded(sh.err) && len(got) > 1 && slices.Equal(want, got)
}
