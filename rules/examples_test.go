package rules_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Building Go's standard library takes minutes for each root module and mode. So rules_go builds
// the tools once; elsewhere that toolchain is analyzed, and this one runs.
const prebuilt = "--extra_toolchains=//tools:prebuilt"

// testExamples builds the examples of the repository source, which Bazel knows as label.
func testExamples(w workspace, source, label, bin string, flags ...string) spawns {
	log := w.build(append(flags, "-c", "opt", label+"//examples/cpp:all", label+"//examples/sqlite:all")...)
	for plain, args := range map[string][]string{
		"examples/cpp/calculator": {"--selftest", "6 * 7"},
		"examples/sqlite/sql":     {filepath.Join(source, "examples/sqlite/orders.sql")},
	} {
		fast := filepath.Join(bin, filepath.Dir(plain), "fast")
		w.wantOptimized(fast, true)
		want := run(w.t, w.dir, append([]string{filepath.Join(bin, plain)}, args...)...)
		if got := run(w.t, w.dir, append([]string{fast}, args...)...); got != want || got == "" {
			w.t.Errorf("%s printed\n%swant\n%s", fast, got, want)
		}
	}
	return log
}

func TestRootModule(t *testing.T) {
	w := newWorkspace(t, copySource(t, t.TempDir()))
	addTools(t, w.path("tools"))
	w.step("examples", func(w workspace) { testExamples(w, w.dir, "", "bazel-bin", prebuilt) })
	w.step("turned off, the tools are not even analyzed", func(w workspace) {
		const query = "kind(go_binary, deps(//examples/cpp:fast))"
		w.wantText(w.bazel("cquery", "-c", "opt", query), "//cmd/postlink:postlink")
		if got := w.bazel("cquery", "-c", "opt", "--no//rules:enabled", query); got != "" {
			w.t.Errorf("still depends on %s", got)
		}
	})
	w.step("WORKSPACE", func(w workspace) {
		w.bazel("build", "--config=workspace", "--nobuild", "//examples/...")
	})
}

func TestOutsideModule(t *testing.T) {
	parent := t.TempDir()
	source := copySource(t, parent)
	w := newWorkspace(t, filepath.Join(source, "examples", "bazel"))
	runsOptimized := func(w workspace, target string, flags ...string) {
		w.t.Helper()
		w.wantText(w.bazel(append(append([]string{"run", "-c", "opt"}, flags...), target, "--", "1000")...), "168\n")
		w.wantOptimized("bazel-bin/"+target, true)
	}

	w.step("tools built by rules_go", func(w workspace) {
		var built []string
		for _, s := range testExamples(w, source, "@postlink", "bazel-bin/external/postlink~").only("GoLink") {
			built = append(built, s.TargetLabel)
		}
		w.wantText(strings.Join(built, " "), "//cmd/postlink:", "//cmd/postlink-cc:")
	})
	w.step("a go_binary", func(w workspace) { testGoBinary(w, source, "@postlink", "bazel-bin/external/postlink~") })
	w.step("feeds Go", testFeedsGo)
	w.step("as it is committed", func(w workspace) {
		runsOptimized(w, "fast")
		runsOptimized(w, "release")
		w.bazel("run", "-c", "opt", "update_profile")
		w.bazel("test", "-c", "opt", "//...")
		runsOptimized(w, "primes", "--config=release")
	})

	addTools(t, w.path("tools"))
	w.step("adopt", func(w workspace) {
		run(w.t, w.dir, "tools/postlink", "adopt", "--name=adopted", "//:primes", "--", "100")
		runsOptimized(w, "adopted")
	})
	w.step("WORKSPACE", func(w workspace) {
		w.bazel("build", "--config=workspace", "--nobuild", "-c", "opt", "//:all")
		runsOptimized(w, "fast", "--config=workspace", prebuilt)
		runsOptimized(w, "primes", "--config=workspace", "--config=release", prebuilt)
	})

	module := w.read("MODULE.bazel")
	overrideWith := func(w workspace, call string) {
		w.write("MODULE.bazel", regexp.MustCompile(`(?s)local_path_override\(.*\)`).ReplaceAllLiteralString(module, call))
		w.bazel("build", "--nobuild", "-c", "opt", "fast")
		runsOptimized(w, "fast", prebuilt)
	}
	parent = t.TempDir()
	source = copySource(t, parent)
	w.step("source archive", func(w workspace) {
		run(w.t, parent, "tar", "-czf", "postlink.tar.gz", "postlink")
		overrideWith(w, fmt.Sprintf(`archive_override(module_name = "postlink", strip_prefix = "postlink", urls = ["file://%s/postlink.tar.gz"])`, parent))
	})
	w.step("git URL", func(w workspace) {
		commit := run(w.t, source, "sh", "-ec", `git init -q; git add -A
			git -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false commit -qm source
			printf %s "$(git rev-parse HEAD)"`)
		overrideWith(w, fmt.Sprintf(`git_override(module_name = "postlink", commit = %q, remote = "file://%s")`, commit, source))
	})
}
