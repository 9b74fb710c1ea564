package rules_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// appOutput is what testdata/features/app prints for the args and env of its cc_binary.
const appOutput = "[file=app/data.txt][two words][$HOME]\nMODE=inherited EXTRA= work=135 stamped\n"

func newFeatures(t *testing.T) workspace {
	parent := t.TempDir()
	source := copySource(t, parent)
	run(t, parent, "cp", "-r", filepath.Join(source, "rules", "testdata", "features"), ".")
	w := newWorkspace(t, filepath.Join(parent, "features"), "--disk_cache=")
	addTools(t, w.path("tools"))
	return w
}

func TestFeatures(t *testing.T) {
	w := newFeatures(t)
	w.step("stands in for the binary", testStandsIn)
	w.step("profiles", testProfiles)
	w.step("linkers", testLinkers)
	w.step("linker options", testLinkerOptions)
	w.step("shared libraries", testSharedLibraries)
	w.step("training on tests", testTrainingOnTests)
	w.step("training that fails", testFailedTraining)
	w.step("stale profile of a library", testStaleLibrary)
	w.step("packaging", testPackaging)
	w.step("interface libraries", testInterfaceLibraries)
	w.step("execution platform", testExecutionPlatform)
	w.step("remote cache", testRemoteCache)
	w.step("turned off", testTurnedOff)
	w.step("unknown Go", testUnknownGo)
	w.step("other platforms", testOtherPlatforms)
	w.step("cross build", testCrossBuild)
	w.step("select", testSelect)
	w.step("hook with gcc", func(w workspace) { testHook(w, "--config=hook") })
	w.step("hook reaches every listed binary", testHookReaches)
	w.step("hook fails where it would miss", testHookFails)
	w.step("hook with fission", testHookWithFission)
	w.step("path mapping", testPathMapping)
	w.step("fission", testFission)
	w.step("training with fission", testTrainingWithFission)
	w.step("fission with libraries", testFissionWithLibraries)
	w.step("incremental", testIncremental)
	w.step("feeds no GCC", testFeedsNoGCC)
	w.step("hook with clang", func(w workspace) {
		for _, update := range []string{"//app:update", "//elsewhere:update"} {
			w.bazel("run", "-c", "opt", "--config=clang", update)
		}
		testHook(w, "--config=hook", "--config=clang")
		w.wantText(run(w.t, w.dir, "readelf", "-p", ".comment", "bazel-bin/app/mold"), "clang", "mold")
	})
	w.step("ThinLTO", testThinLTO)
	w.step("feeds clang", testFeedsClang)
	w.step("feeds the linker", testFeedsLinker)
}

func testStandsIn(w workspace) {
	w.wantRan(w.build("-c", "opt", "//app:fast"),
		"CppCompile CppCompile CppLinkstampCompile PostlinkIndex PostlinkInstrument PostlinkOptimize "+
			strings.Repeat("PostlinkPrecompute ", 4)+"PostlinkProfile PostlinkRelink PostlinkTrain")
	w.wantOptimized("bazel-bin/app/fast", true)
	w.wantSection("bazel-bin/app/app.postlink/relinked/app", ".rela.text", !w.isByGold("bazel-bin/app/fast"))
	w.wantText(w.read("bazel-bin/app/app.postlink/relinked/app.map"), ".text")
	// The plain binary shares every object file.
	w.wantRan(w.build("-c", "opt", "//app"), "CppLink")
	for _, target := range []string{"//app", "//app:fast"} {
		w.wantText(w.bazel("run", "-c", "opt", target), appOutput)
	}

	w.bazel("build", "-c", "opt", "//app:fast.stripped")
	w.wantOptimized("bazel-bin/app/fast.stripped", true)
	w.wantText(run(w.t, w.dir, "bazel-bin/app/fast.stripped"), "stamped")

	files := w.bazel("cquery", "-c", "opt", "--output=files", "--output_groups=index,profile,report", "//app:fast")
	w.wantText(files, "/app.index\n", "/fast.training.profile\n", "/app.report.json\n")
	w.bazel("build", "-c", "opt", "--output_groups=report", "//app:fast")
	if !json.Valid([]byte(w.read("bazel-bin/app/fast.postlink/app.report.json"))) {
		w.t.Error("the report is not JSON")
	}
	const fields = `[[i.index.basename, i.profile.basename, i.report.basename] for n, i in providers(target).items() if n.endswith("%PostlinkInfo")]`
	w.wantText(w.bazel("cquery", "-c", "opt", "--output=starlark", "--starlark:expr="+fields, "//app:fast"),
		`"app.index", "fast.training.profile", "app.report.json"`)
}

// wantCalls checks how often a profile says that main called work.
func (w workspace) wantCalls(profile, want string) {
	w.t.Helper()
	out := filepath.Join(w.t.TempDir(), "profile.fdata")
	run(w.t, w.dir, "tools/postlink", "profile", "bazel-bin/app/app.postlink/relinked/app", profile, "--format=fdata", "-o", out)
	if text := w.read(out); !regexp.MustCompile(`(?m)^1 main \w+ 1 work 0 0 ` + want + `$`).MatchString(text) {
		w.t.Errorf("%s: want %s calls of work in\n%s", profile, want, text)
	}
}

func testProfiles(w workspace) {
	w.wantText(w.bazel("run", "-c", "opt", "//app:update"), "app/stored/app.profile")
	w.wantCalls("app/stored/app.profile", "3")
	w.bazel("test", "-c", "opt", "//app:fresh")

	run(w.t, w.dir, "tools/postlink", "profile", "bazel-bin/app/app.postlink/relinked/app", "--weight=10:app/stored/app.profile", "--format=fdata", "-o", "app/calls.fdata")
	w.bazel("build", "-c", "opt", "//app:imported", "//app:merged")
	w.wantCalls("bazel-bin/app/imported.profile", "30")
	w.wantCalls("bazel-bin/app/merged.profile", "36")
	optimize := w.build("-c", "opt", "//elsewhere:other_env").only("PostlinkOptimize")[0]
	w.wantText(strings.Join(optimize.CommandArgs, " "), "--verify --min-match=50 --reorder-data=.data,.bss --skip-funcs=odd")
	w.wantText(w.bazel("run", "-c", "opt", "//elsewhere:other_env"), strings.Replace(appOutput, "EXTRA=", "EXTRA=added", 1))
	w.wantText(w.bazel("run", "-c", "opt", "//elsewhere:with_data"), "[file=app/release][own]\n")
	w.wantOptimized("bazel-bin/elsewhere/with_data.runfiles/_main/app/release", true)
	w.wantText(w.read("bazel-bin/elsewhere/with_data.runfiles/_main/app/data.txt"), "data")

	w.fails("ended with status 7; if that is expected, add it to train_ok_exit. It printed:\n[exit=7]", "build", "-c", "opt", "//app:failing")
	w.fails("never ran the instrumented app", "build", "-c", "opt", "//app:idle")
}

func testLinkers(w workspace) {
	// Beside --emit-relocs, gold crashes on the --gc-sections of opt, and mold on the -S of fastbuild.
	for _, mode := range []string{"fastbuild", "opt"} {
		w.bazel("build", "-c", mode, "//app:gold_fast", "//app:mold_fast", "//app:small_fast")
		for _, name := range []string{"gold", "mold", "small"} {
			fast := "bazel-bin/app/" + name + "_fast"
			w.wantOptimized(fast, true)
			// Beside the -S of fastbuild, -s means what the linker makes of the two.
			w.wantSection(fast, ".symtab", name != "small" || mode == "fastbuild" && !w.isByGold(fast))
			w.wantSection("bazel-bin/app/"+name+".postlink/relinked/"+name, ".rela.text", mode != "opt" || !w.isByGold(fast))
			w.wantText(run(w.t, w.dir, fast), "work=135")
		}
	}
	optimize := w.build("-c", "opt", "//elsewhere:not_linked_here").only("PostlinkOptimize")[0]
	w.wantText(strings.Join(optimize.CommandArgs, " "), "--verify=false")
	w.wantText(w.bazel("run", "-c", "opt", "//elsewhere:not_linked_here"), "work=135")
	w.wantOptimized("bazel-bin/elsewhere/not_linked_here", true)
}

func (w workspace) isByGold(name string) bool {
	return strings.Contains(w.read(name), ".note.gnu.gold-version")
}

// testLinkerOptions checks that the relink keeps the meaning of options that conflict with relocations.
func testLinkerOptions(w workspace) {
	argv := w.argv([]string{"build", "-c", "opt", "//app:collected_fast", "//app:nameless_fast", "//app:two_flags_fast"})
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = w.dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		w.t.Fatalf("%v\n%s", err, out)
	}
	w.wantText(string(out), "--reorder-data is skipped")
	for name, unwanted := range map[string]string{"collected": "text of dead code", "nameless": "\x00odd\x00", "two_flags": ".debug_info"} {
		fast := "bazel-bin/app/" + name + "_fast"
		w.wantOptimized(fast, true)
		w.wantSection(fast, ".symtab", true)
		w.wantText(run(w.t, w.dir, fast), "work=135")
		if strings.Contains(w.read(fast), unwanted) {
			w.t.Errorf("%s holds %q", fast, unwanted)
		}
	}
	w.wantText(w.read("bazel-bin/app/two_flags_fast"), "text of dead code", "\x00odd\x00")
}

func testSharedLibraries(w workspace) {
	w.bazel("run", "-c", "opt", "//elsewhere:update")
	w.wantLoadsOptimized(w.bazel("run", "-c", "opt", "//elsewhere:deep/dynamic"), "library")

	// As a packaging rule or a remote machine has it: real files, and no bazel-bin around them.
	shipped := w.t.TempDir()
	run(w.t, w.path("bazel-bin/elsewhere/deep"), "cp", "-rL", "--no-preserve=mode", "dynamic.runfiles", shipped)
	run(w.t, w.path("bazel-bin/elsewhere/deep"), "cp", "dynamic", shipped)
	run(w.t, shipped, "install", "dynamic", "dynamic.runfiles/_main/elsewhere/deep/")
	w.wantLoadsOptimized(run(w.t, shipped, "./dynamic"), "library")
	w.wantLoadsOptimized(run(w.t, shipped, "dynamic.runfiles/_main/elsewhere/deep/dynamic"), "library")
}

func testExecutionPlatform(w workspace) {
	log := w.build("-c", "opt", "//app:placed", "//app:placed_fast")
	link, relink := log.only("CppLink")[0], log.only("PostlinkRelink")[0]
	if len(link.Environment) == 0 || !reflect.DeepEqual(link.Environment, relink.Environment) {
		w.t.Errorf("the relink's environment is %v, the link's %v", relink.Environment, link.Environment)
	}
	if len(link.Platform.Properties) == 0 || !reflect.DeepEqual(link.Platform, relink.Platform) {
		w.t.Errorf("the relink's exec_properties are %v, the link's %v", relink.Platform, link.Platform)
	}
	w.fails("this target needs its exec_properties", "build", "-c", "opt", "//app:misplaced")

	actions := w.bazel("aquery", "-c", "opt", "--extra_execution_platforms=//tools:foreign,//tools:ordinary",
		`mnemonic("CppLink|PostlinkRelink", deps(//app:fast + //app:placed_fast))`)
	w.wantText(actions, "Linking app/app", "Relinking //app:app", "Relinking //app:placed_fast", "Execution platform: //tools:ordinary")
	if strings.Contains(actions, "//tools:foreign") {
		w.t.Errorf("a link is on a platform with no C++ toolchain:\n%s", actions)
	}
}

func testTurnedOff(w workspace) {
	const off = "--no@postlink//rules:enabled"
	for _, s := range w.build("-c", "opt", off, "--config=hook", "//app:fast", "//app:measured", "//elsewhere:all") {
		// The compiler links a program again so that it finds its libraries.
		if strings.HasPrefix(s.Mnemonic, "Postlink") && (s.Mnemonic != "PostlinkRelink" || strings.Contains(s.CommandArgs[0], "postlink-cc")) {
			w.t.Errorf("%s ran for %s", s.Mnemonic, s.TargetLabel)
		}
	}
	w.wantText(w.bazel("run", "-c", "opt", off, "//app:fast"), appOutput)
	w.wantOptimized("bazel-bin/app/fast", false)
}

func testPathMapping(w workspace) {
	log := w.build("-c", "dbg", "--experimental_output_paths=strip", "--modify_execution_info=CppCompile=+supports-path-mapping", "//app:fast")
	w.wantText(strings.Join(log.only("PostlinkOptimize")[0].CommandArgs, " "), "bazel-out/cfg/bin/app/fast")
	w.wantText(run(w.t, w.dir, "bazel-bin/app/fast"), "work=135")
	w.wantOptimized("bazel-bin/app/fast", true)

	w.bazel("build", "-c", "dbg", "--experimental_output_paths=strip", "--modify_execution_info=CppCompile=+supports-path-mapping", "//app:fast.stripped")
	w.wantSection("bazel-bin/app/fast", ".debug_info", true)
	w.wantSection("bazel-bin/app/fast.stripped", ".debug_info", false)
}

func testFission(w workspace) {
	w.bazel("build", "-c", "dbg", "--fission=yes", "--copt=-gdwarf-4", "//app:fast", "//app:fast.dwp", "//app:nameless_fast.dwp")
	w.wantSection("bazel-bin/app/nameless_fast.dwp", ".debug_cu_index", true)
	w.wantOptimized("bazel-bin/app/fast", true)
	w.wantSection("bazel-bin/app/fast.dwp", ".debug_cu_index", true)
	// gdb knows a function's arguments only from the package.
	w.wantText(run(w.t, w.dir, "gdb", "-batch", "-nx", "-ex", "whatis main", "-ex", "info address main", "bazel-bin/app/fast"), "type = int (", "is a function at address")
}

func testIncremental(w workspace) {
	w.build("-c", "opt", "//app:release")
	stored := w.read("app/stored/app.profile")
	run(w.t, w.dir, "tools/postlink", "profile", "--weight=5:app/stored/app.profile", "-o", "heavier.profile")
	w.write("app/stored/app.profile", w.read("heavier.profile"))
	w.wantRan(w.build("-c", "opt", "//app:release"), "PostlinkOptimize PostlinkPrecompute PostlinkProfile")

	code := w.read("app/main.c")
	w.replace("app/main.c", "return 10;", "return 20;")
	log := w.build("-c", "opt", "//app:release")
	w.wantRan(log, "CppCompile CppLinkstampCompile PostlinkIndex PostlinkOptimize PostlinkPrecompute PostlinkRelink")
	w.wantReuse(log.only("PostlinkIndex")[0], log.only("PostlinkOptimize")[0])

	work := w.read("app/work.c")
	w.write("app/work.c", "unsigned work(unsigned rounds) { return rounds; }\n")
	w.fails("//app:fresh  ", "test", "-c", "opt", "//app:fresh")
	w.wantText(w.read("bazel-testlogs/app/fresh/test.log"), "train it again", "work")

	w.write("app/work.c", work)
	w.write("app/main.c", code)
	w.write("app/stored/app.profile", stored)
}

// wantReuse runs actions again by hand: with their memos they reuse results, and without them they write the same file.
func (w workspace) wantReuse(actions ...spawn) {
	w.t.Helper()
	root := strings.TrimSpace(w.bazel("info", "execution_root"))
	for _, action := range actions {
		argv, folder := slices.Clone(action.CommandArgs), w.t.TempDir()
		output := slices.Index(argv, "-o") + 1
		built := w.read(filepath.Join(root, argv[output]))
		argv[output] = filepath.Join(folder, filepath.Base(argv[output]))
		if report := slices.Index(argv, "--report"); report >= 0 {
			argv = slices.Delete(argv, report, report+2)
		}
		if times := run(w.t, root, slices.Concat([]string{"sh", "-c", `"$@" --time 2>&1`, "sh"}, argv)...); !regexp.MustCompile(`reused [1-9]`).MatchString(times) {
			w.t.Errorf("%s reused nothing:\n%s", action.Mnemonic, times)
		}
		for i := slices.Index(argv, "--memo"); i >= 0; i = slices.Index(argv, "--memo") {
			argv = slices.Delete(argv, i, i+2)
		}
		run(w.t, root, argv...)
		if w.read(filepath.Join(folder, filepath.Base(action.CommandArgs[output]))) != built {
			w.t.Errorf("%s writes other bytes without its memos", action.Mnemonic)
		}
	}
}

func testThinLTO(w workspace) {
	log := w.build("-c", "opt", "--config=clang", "--features=thin_lto", "//app", "//app:fast")
	if got := len(log.only("CppLTOIndexing")); got != 1 {
		w.t.Errorf("ThinLTO indexed %d times, want once", got)
	}
	w.wantOptimized("bazel-bin/app/fast", true)
	w.wantText(run(w.t, w.dir, "bazel-bin/app/fast"), "work=135 stamped")
	if _, err := os.Stat(w.path("bazel-bin/app/app.lto")); err != nil {
		w.t.Error(err)
	}
}
