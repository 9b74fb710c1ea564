package rules_test

import "regexp"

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
