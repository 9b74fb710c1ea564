package rules_test

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// wantEntries checks all the by_ functions and main of a profile in //tested, with their numbers of calls.
func (w workspace) wantEntries(name, want string) {
	w.t.Helper()
	shown := run(w.t, w.dir, "tools/postlink", "profile", "show", "bazel-bin/tested/"+name+".profile")
	var got []string
	for _, row := range regexp.MustCompile(`(?m)% +(\d+) +\S+  ([a-z]\w*)$`).FindAllStringSubmatch(shown, -1) {
		got = append(got, row[2]+"="+row[1])
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		w.t.Errorf("%s has\n%swant %s", name, shown, want)
	}
}

func trainedTests(log spawns) []string {
	tests := map[string]bool{}
	for _, s := range log.only("PostlinkTrain") {
		if name := regexp.MustCompile(`/tested/(\w+)/shard`).FindStringSubmatch(strings.Join(s.CommandArgs, " ")); name != nil {
			tests["//tested:"+name[1]] = true
		}
	}
	return slices.Sorted(maps.Keys(tests))
}

func testTrainingOnTests(w workspace) {
	log := w.build("-c", "opt", "//tested:fast")
	// A suite means what it does to Bazel, less the test that has nothing to do with the program.
	want := strings.Fields(w.bazel("query", "tests(//tested:suite) + //tested:wrapper_test - //tested:unrelated_test"))
	if got := trainedTests(log); !slices.Equal(got, want) || len(log.only("PostlinkTrain")) != len(want)+2 {
		w.t.Errorf("%d runs trained on %v, want %v with two more shards", len(log.only("PostlinkTrain")), got, want)
	}

	// The tests also pass as Bazel runs them, in one build with the rules that depend on them.
	w.bazel("test", "-c", "opt", "//tested:all", "//mixed:all")
	w.wantEntries("fast.training", "by_dynamic=1 by_program=63 by_static=1 by_stripped=1 by_wrapped=1 main=4")
	w.wantEntries("unit_fast.training", "by_dynamic=1 by_static=1 by_stripped=1")
	w.wantEntries("with_args", "by_program=63 main=4")
	var moved []string
	for _, symbol := range regexp.MustCompile(`(?m) (\w+)\.orig$`).FindAllStringSubmatch(run(w.t, w.dir, "nm", "bazel-bin/tested/unit_fast"), -1) {
		moved = append(moved, symbol[1])
	}
	slices.Sort(moved)
	if got := strings.Join(moved, " "); got != "ByWayOfInlined by_dynamic by_static by_stripped" {
		w.t.Errorf("moved %s", got)
	}
	w.wantText(run(w.t, w.dir, "bazel-bin/tested/unit_fast", "-", "-", "-"), "all ran")

	w.wantText(w.read("bazel-testlogs/tested/gate/test.log"), "PASSED //tested:optimized_test with tested/fast\n",
		"PASSED //tested:sharded_test (shard 3 of 3) with tested/fast\n", "LEFT OUT //tested:static_test")
	w.wantText(w.read("bazel-testlogs/tested/libraries_gate/test.log"), "app/libraries_fast", "libplugin.so", "libshared.so")

	script := w.read("tested/program_test.sh")
	w.write("tested/program_test.sh", script+"# edited\n")
	if got := trainedTests(w.build("-c", "opt", "//tested:fast")); !slices.Equal(got, []string{"//tested:program_test"}) {
		w.t.Errorf("after an edit of one test, %v ran", got)
	}
}

func testFailedTraining(w workspace) {
	w.replace("tested/broken/BUILD.bazel", "@ATTEMPTS@", w.t.TempDir())
	// The last two check that the gates' tests can tell a plain binary.
	out := w.failure("test", "-c", "opt", "--keep_going", "--test_output=errors",
		"//tested/broken:all", "//tested:optimized_test", "//tested:libraries_optimized_test")
	w.wantText(out,
		"//tested/broken:failing_test ended with status 3; if that is expected, add it to train_ok_exit. It printed:\nit broke",
		"FAILED //tested/broken:failing_test ended with status 3. It printed:\nit broke",
		"postlink: //tested/broken:premature_test ended before its last test case",
		"FAILED //tested/broken:premature_test ended before its last test case",
		"training never ran the instrumented program",
		"//tested/broken:plain has no profile in this configuration, so there is nothing optimized to test",
		"no test started tested/fast",
		"train_tests: //tested:program is neither a test nor a test_suite",
		"train_tests: //tested:unrelated_test can't run any code of //tested:program",
		"tests: //tested:unrelated_test would test nothing of //tested:fast",
		"tests: none can reach //tested:fast",
		"hang.sh did not end within 1 s, and was stopped; if it needs longer, raise train_timeout. It printed:\nwaiting for ever")
	for test, want := range map[string]string{
		"/broken:failing_gate": "FAILED", "/broken:idle_gate": "FAILED", "/broken:premature_gate": "FAILED", "/broken:flaky_gate": "PASSED",
		"/broken:incompatible_gate": "SKIPPED", "/broken:plain_gate": "FAILED", ":optimized_test": "FAILED", ":libraries_optimized_test": "FAILED",
	} {
		if !regexp.MustCompile(`(?m)^//tested` + test + ` +` + want).MatchString(out) {
			w.t.Errorf("//tested%s: want %s in\n%s", test, want, out)
		}
	}
	// The attempt that failed does not count.
	w.wantEntries("broken/flaky", "by_program=7 main=1")
	w.wantEntries("broken/accepted", "by_program=4 main=2")
}

func testStaleLibrary(w workspace) {
	w.bazel("run", "-c", "opt", "//tested:update")
	tests := []string{"test", "-c", "opt", "--keep_going", "//tested/broken:listed_test", "//tested/broken:unlisted_test", "//app:stale_release"}
	w.bazel(tests...)

	const profile = "tested/broken/libshared.so.profile"
	run(w.t, w.dir, "tools/postlink", "profile", profile, "bazel-bin/tested/fast.training.profile", "-o", "mixed.profile")
	w.write(profile, w.read("mixed.profile"))
	w.wantText(w.failure(tests...), "libshared.so, and --min-match asks for 80%", "2 fail locally")
	for _, test := range []string{"listed_test", "unlisted_test"} {
		w.wantText(w.read("bazel-testlogs/tested/broken/"+test+"/test.log"), "libshared.so, and --min-match asks for 80%", "by_program")
	}
}

func testTrainingWithFission(w workspace) {
	out := run(w.t, w.dir, append([]string{"sh", "-c", `"$@" 2>&1`, "sh"}, w.argv([]string{"test", "-c", "dbg", "--fission=yes", "--copt=-gdwarf-4",
		"//tested:gate", "//tested:libraries_fresh", "//tested:lines", "//tested:lines_fresh"})...)...)
	// Without the split debug information, line counts would be read with a warning.
	if out += w.read("bazel-testlogs/tested/lines_fresh/test.log"); strings.Contains(out, "warning:") {
		w.t.Error(out)
	}
	w.wantEntries("fast.training", "by_dynamic=1 by_program=63 by_static=1 by_stripped=1 by_wrapped=1 main=4")
}
