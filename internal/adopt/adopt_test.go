package adopt

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bazelbuild/buildtools/labels"
)

const (
	loadLine = `load("@postlink//rules:defs.bzl", "postlink_binary")` + "\n"
	app      = `cc_binary(name="app")` + "\n"
	added    = `
postlink_binary(
    name = "app_optimized",
    binary = ":app",
    train_args = [],
)
`
)

func appRequest() Request { return Request{Target: labels.Parse("//pkg:app")} }

func TestEditOnlyInserts(t *testing.T) {
	const skylib, rulesCC = `load("@bazel_skylib//:a.bzl", "a")  # why` + "\n", `load("@rules_cc//cc:defs.bzl", "cc_binary")` + "\n"
	for name, c := range map[string]struct{ before, after string }{
		"no loads":         {app, loadLine + "\n" + app + added},
		"no final newline": {strings.TrimSpace(app), loadLine + "\n" + app + added},
		"licence and docstring": {
			"# Licence é\n\n\"\"\"Doc.\"\"\"\n\n# The app.\n" + app,
			"# Licence é\n\n\"\"\"Doc.\"\"\"\n\n" + loadLine + "\n# The app.\n" + app + added,
		},
		"between loads": {skylib + rulesCC + app, skylib + loadLine + rulesCC + app + added},
		"first load":    {rulesCC + app, loadLine + rulesCC + app + added},
		"last load":     {skylib + app, skylib + loadLine + app + added},
		"odd formatting": {
			loadLine + "cc_binary( name='app',\n\tsrcs=['b.c','a.c'] )  # é\nx  =  1\n",
			loadLine + "cc_binary( name='app',\n\tsrcs=['b.c','a.c'] )  # é\n" + added + "x  =  1\n",
		},
		"other rule loaded": {
			`load("@postlink//rules:defs.bzl", "postlink_profile")` + "\n" + app,
			`load("@postlink//rules:defs.bzl", "postlink_binary", "postlink_profile")` + "\n" + app + added,
		},
		"loaded under another name": {
			`load("@postlink//rules:defs.bzl", fast = "postlink_binary")` + "\n" + app,
			`load("@postlink//rules:defs.bzl", fast = "postlink_binary")` + "\n" + app + strings.Replace(added, "postlink_binary", "fast", 1),
		},
		"wrapped by hand": {
			loadLine + app + `postlink_binary(name = "x", binary = "//pkg:app")`,
			loadLine + app + `postlink_binary(name = "x", binary = "//pkg:app")`,
		},
	} {
		for variant, save := range map[string]func(string) string{
			"plain": func(s string) string { return s },
			"BOM":   func(s string) string { return bom + s },
			"CRLF":  func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		} {
			if variant == "CRLF" && !strings.Contains(c.before, "\n") {
				continue
			}
			text := []byte(save(c.before))
			for run := range 2 {
				var err error
				if text, _, err = Edit("BUILD", text, appRequest()); err != nil || string(text) != save(c.after) {
					t.Errorf("%s, %s, run %d: got %v\n%s\nwant\n%s", name, variant, run, err, text, c.after)
				}
			}
		}
	}
}

func TestEditWritesAttributes(t *testing.T) {
	r := appRequest()
	r.Name, r.TrainArgs = "fast", []string{`say "$HOME"`, "$(location a)"}
	text, _, err := Edit("BUILD", []byte(`cc_test(name = "app", tags = ["manual"], visibility = ["//visibility:public"])`), r)
	const want = `postlink_binary(
    name = "fast",
    testonly = True,
    binary = ":app",
    tags = ["manual"],
    train_args = [
        "say \"$$HOME\"",
        "$(location a)",
    ],
    visibility = ["//visibility:public"],
)
`
	if err != nil || !strings.HasSuffix(string(text), want) {
		t.Errorf("got %v\n%s", err, text)
	}
}

func TestEditRefuses(t *testing.T) {
	for text, want := range map[string]string{
		`cc_binary(name = "other")`:               `no rule here has name = "app"`,
		`cc_library(name = "app")`:                "is a cc_library",
		app + `filegroup(name = "app_optimized")`: "--name",
		`cc_binary(name = "app"`:                  "syntax error",
	} {
		if _, _, err := Edit("BUILD", []byte(text), appRequest()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestLocate(t *testing.T) {
	root := t.TempDir()
	if err := os.MkdirAll(filepath.Join(root, "a", "b"), 0o777); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"MODULE.bazel", "BUILD", "a/BUILD", "a/b/BUILD", "a/b/BUILD.bazel"} {
		if err := os.WriteFile(filepath.Join(root, name), nil, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	for label, want := range map[string]string{
		"//:x": "BUILD x", ":x": "a/BUILD x", "x": "a/BUILD x", "b:x": "a/b/BUILD.bazel x", "//a/b": "a/b/BUILD.bazel b",
		"b": "a/b/BUILD.bazel b", "b/x": "a/b/BUILD.bazel x", "c/x": "a/BUILD c/x",
		"@other//a:x": " ", "//a/...": " ", "//missing:x": " ", "//..:x": " ",
	} {
		p, err := Locate(filepath.Join(root, "a"), label)
		if got := p.File + " " + p.Target.Target; got != want || (err != nil) != (want == " ") {
			t.Errorf("%s: got %q, %v; want %q", label, got, err, want)
		}
	}
}

func FuzzEdit(f *testing.F) {
	f.Add([]byte("# c\n" + loadLine + app))
	f.Add([]byte(`load("@a//:a.bzl", "a"); ` + app))
	f.Fuzz(func(t *testing.T, old []byte) {
		text, _, err := Edit("BUILD", old, appRequest())
		if err != nil {
			return
		}
		if again, _, err := Edit("BUILD", text, appRequest()); err != nil || !bytes.Equal(again, text) {
			t.Errorf("a second run changed\n%s\nto\n%s\n%v", text, again, err)
		}
	})
}
