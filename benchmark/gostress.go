package main

import (
	"context"
	"fmt"
	"os"
	"path"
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
	packages, same := compareStandardLibrary(ctx, s)
	fmt.Printf("\nA shuffled `cmd/compile` builds the %d packages of the standard library byte for byte as Go's own does: %s.\n", packages, s.verdict(same))
}

func compareStandardLibrary(ctx context.Context, s *suite) (packages int, same bool) {
	original, shuffled := s.newScript(path.Join("go", "original")), s.newScript(path.Join("go", "shuffled"))
	original.run(ctx, "go", "build", "-o", original.path("compile"), "cmd/compile")
	shuffled.run(ctx, s.postlink, "optimize", original.path("compile"), "--shuffle=1", "--verify", "-o", shuffled.path("compile"))
	want, got := librarySums(ctx, original), librarySums(ctx, shuffled)
	packages = strings.Count(got, "\n")
	if !succeeded(original.err) || !succeeded(shuffled.err) {
		return packages, false
	}
	logDifferences(want, got)
	return packages, packages > 0 && got == want
}

// librarySums builds the standard library with the compiler in the script's folder, and returns a line for each package.
func librarySums(ctx context.Context, sh *script) string {
	// The cache starts empty: a used one keeps cgo packages that were built with older C headers.
	cache := sh.path("cache")
	defer os.RemoveAll(cache)
	sh.write("swap", `case $1 in */compile) shift; exec "${0%/*}/compile" "$@" ;; *) exec "$@" ;; esac`)
	sh.write("archives", sh.run(ctx, "env", "GOCACHE="+cache, "go", "list", "-toolexec=sh '"+sh.path("swap")+"'",
		"-export", "-f", "{{if .Export}}{{.ImportPath}} {{.Export}}{{end}}", "std"))
	return sh.run(ctx, "sh", "-ec", `while read -r name file; do sum=$(sha256sum <"$file"); echo "$name $sum"; done <"$0"`, sh.path("archives"))
}
