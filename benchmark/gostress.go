package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/postlink/postlink/internal/goroots"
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
	roots, err := goroots.All()
	if !succeeded(err) {
		fmt.Printf("The releases of Go are installed: %s.\n", s.verdict(false))
	}
	for _, root := range roots {
		fmt.Printf("\n### %s\n\n", root.Release)
		stressRelease(ctx, s, root)
	}
}

// withGo returns a command for which a release is the go on PATH. It runs outside our module, which an older release would refuse.
func withGo(root goroots.Root, command ...string) []string {
	return append([]string{"env", "--chdir=/", "GOTOOLCHAIN=local", "PATH=" + root.Bin() + ":" + os.Getenv("PATH")}, command...)
}

func stressRelease(ctx context.Context, s *suite, root goroots.Root) {
	t := table{{"tests", "GOGC", "run", "passed", "same results"}}
	for _, name := range []string{"runtime", "reflect", "sync", "encoding/json", "net/http"} {
		sh := s.newScript(path.Join(root.Release, "tests"))
		original := sh.path(path.Base(name) + ".test")
		sh.run(ctx, withGo(root, "go", "test", "-c", "-o", original, name)...)
		sh.run(ctx, s.postlink, "optimize", original, "--shuffle=1", "--verify", "--skip-funcs="+disassembled, "-o", original+".shuffled")
		compare := func(gogc, pattern string) {
			want := sh.run(ctx, withGo(root, "GOGC="+gogc, s.source("gotest"), name, original, "-test.run="+pattern)...)
			got := sh.run(ctx, withGo(root, "GOGC="+gogc, s.source("gotest"), name, original+".shuffled", "-test.run="+pattern)...)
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
	packages, same := compareStandardLibrary(ctx, s.newScript(path.Join(root.Release, "library")), root)
	fmt.Printf("\nA shuffled `cmd/compile` builds the %d packages of the standard library byte for byte as Go's own does: %s.\n", packages, s.verdict(same))
}

func compareStandardLibrary(ctx context.Context, sh *script, root goroots.Root) (packages int, same bool) {
	sh.run(ctx, withGo(root, "go", "build", "-o", sh.path("original"), "cmd/compile")...)
	sh.run(ctx, sh.suite.postlink, "optimize", sh.path("original"), "--shuffle=1", "--verify", "-o", sh.path("compile"))
	sh.write("swap", `case $1 in */compile) shift; exec "${0%/*}/compile" "$@" ;; *) exec "$@" ;; esac`)
	want, got := librarySums(ctx, sh, root, ""), librarySums(ctx, sh, root, "sh '"+sh.path("swap")+"'")
	logDifferences(want, got)
	packages = strings.Count(got, "\n")
	return packages, succeeded(sh.err) && packages > 0 && got == want
}

// librarySums builds the standard library and returns a line for each package. An empty toolexec means Go's own tools.
func librarySums(ctx context.Context, sh *script, root goroots.Root, toolexec string) string {
	// The cache starts empty: a used one keeps cgo packages that were built with older C headers.
	cache := sh.path("cache")
	defer os.RemoveAll(cache)
	archives := sh.run(ctx, withGo(root, "GOCACHE="+cache, "go", "list", "-toolexec="+toolexec,
		"-export", "-f", "{{if .Export}}{{.ImportPath}} {{.Export}}{{end}}", "std")...)
	var sums strings.Builder
	for line := range strings.Lines(archives) {
		name, archive, _ := strings.Cut(strings.TrimSpace(line), " "+sh.dir)
		fmt.Fprintf(&sums, "%s %x\n", name, sha256.Sum256([]byte(sh.read(archive))))
	}
	return sums.String()
}
