package rules_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/postlink/postlink/internal/goroots"
)

// testUnknownGo follows the advice for a program that a later Go has built.
func testUnknownGo(w workspace) {
	run(w.t, w.dir, "mkdir", "future")
	w.write("future/main.go", "package main\n\nimport \"os\"\n\nfunc main() { os.Stdout.WriteString(\"plain\") }\n")
	run(w.t, w.dir, "go", "build", "-ldflags=-X=runtime.buildVersion=go1.99", "-o", "future/built", "future/main.go")
	w.write("future/BUILD.bazel", `load("@postlink//rules:defs.bzl", "postlink_binary")
genrule(name = "copy", srcs = ["built"], outs = ["app"], cmd = "cp $< $@", executable = True)
postlink_binary(name = "fast", binary = ":copy")
`)
	said := w.failure("build", "-c", "opt", "//future:fast")
	advice := regexp.MustCompile(`was built by "go1.99", .* ship the plain binary meanwhile with (\S+)`).FindStringSubmatch(said)
	if advice == nil {
		w.t.Fatalf("no advice in:\n%s", said)
	}
	w.wantText(w.bazel("run", "-c", "opt", advice[1], "//future:fast"), "plain")
	run(w.t, w.dir, "rm", "-r", "future")
}

// TestEachReleaseOfGo has rules_go build its standard library once for each, which takes minutes.
func TestEachReleaseOfGo(t *testing.T) {
	if os.Getenv("POSTLINK_TEST_WIDE") == "" {
		t.Skip("only in a wide run")
	}
	source := copySource(t, t.TempDir())
	addTools(t, filepath.Join(source, "tools"))
	w := newWorkspace(t, source)
	module := w.read("MODULE.bazel")
	for _, root := range must(goroots.All()) {
		w.step(root.Release, func(w workspace) {
			version := strings.Fields(w.read(filepath.Join(root.Dir, "VERSION")))[0]
			w.write("MODULE.bazel", regexp.MustCompile(`(go_sdk.download\(version = ")[^"]*`).ReplaceAllString(module, "${1}"+version[len("go"):]))
			w.flags = []string{prebuilt, "--repo_env=GOROOT=" + must(filepath.EvalSymlinks(root.Dir))}
			testGoBinary(w, source, "", "bazel-bin")
			w.wantText(run(w.t, w.dir, "go", "version", "bazel-bin/examples/go/fast"), ": "+version)
		})
	}
}

// testGoBinary runs the Go example of the repository source, which Bazel knows as label.
func testGoBinary(w workspace, source, label, bin string) {
	output := func(target string) string {
		return w.bazel("run", "-c", "opt", label+"//examples/go:"+target, "--", filepath.Join(source, "README.md"))
	}
	want := output("words")
	if got := output("fast"); got != want || got == "" {
		w.t.Errorf("printed\n%swant\n%s", got, want)
	}
	w.wantSection(bin+"/examples/go/fast", ".gopclntab.postlink", true)
}
