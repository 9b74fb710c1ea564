package rules_test

import (
	"path/filepath"
	"slices"
	"strings"
)

// testFeedsClang builds examples/compiler, which goes the whole way.
func testFeedsClang(w workspace) {
	const example = "@postlink//examples/compiler:"
	flags := []string{
		"-c", "opt", "--config=clang", "--fdo_profile=" + example + "fdo", "--copt=-fdebug-info-for-profiling", "--copt=-fsample-profile-use-profi",
		"--copt=-Wno-ignored-optimization-argument", "--copt=-Werror", "--copt=-Rpass=pgo-icall-prom",
	}
	log := w.build(append(flags, example+"fast", example+"fdo.afdo")...)
	// Bazel's versions spell the repository's folder differently.
	fast := must(filepath.Glob(w.path("bazel-bin/external/postlink?/examples/compiler/fast")))[0]
	w.wantOptimized(fast, true)
	w.wantText(run(w.t, w.dir, fast, "6 * 7"), "42\n")
	if got := len(log.only("PostlinkTrain")); got != 2 {
		w.t.Errorf("trained %d times, want once for the compiler and once for postlink", got)
	}
	var fed []bool
	for _, compile := range log.only("CppCompile") {
		fed = append(fed, strings.Contains(strings.Join(compile.CommandArgs, " "), "-fauto-profile="))
	}
	if !slices.Equal(fed, []bool{false, true}) {
		w.t.Errorf("having a profile is %v for the compilations, want only the second to have one", fed)
	}
	// The command of the second, run by hand, shows that clang makes use of the profile.
	argv := slices.Clone(log.only("CppCompile")[1].CommandArgs)
	argv[slices.Index(argv, "-o")+1], argv[slices.Index(argv, "-MF")+1] = w.path("fed.o"), w.path("fed.d")
	root := strings.TrimSpace(w.bazel("info", "--config=clang", "execution_root"))
	w.wantText(run(w.t, root, append([]string{"sh", "-c", `"$@" 2>&1`, "sh"}, argv...)...), "Promote indirect call to")

	off := w.build(append(flags, "--no@postlink//rules:enabled", example+"fast")...)
	w.wantRan(off.only("PostlinkTrain"), "")
	w.wantText(run(w.t, w.dir, fast, "6 * 7"), "42\n")
}

// testFeedsLinker gives a binary an order that comes from training that same binary.
func testFeedsLinker(w workspace) {
	w.bazel("build", "-c", "opt", "--config=clang", "--fission=yes", "//fed:ordered", "//fed:order", "//fed:split.afdo")
	listed := strings.Fields(w.read("bazel-bin/fed/order.order"))
	placed := slices.DeleteFunc(strings.Fields(run(w.t, w.dir, "nm", "-nj", "bazel-bin/fed/ordered")), func(name string) bool {
		return name != "main" && name != "busy" && name != "idle"
	})
	if !slices.Contains(listed, "busy") || slices.Contains(listed, "idle") || slices.Index(placed, "idle") != 2 {
		w.t.Errorf("the order is %v, and the binary has %v", listed, placed)
	}
	w.wantText(run(w.t, w.dir, "llvm-profdata-19", "show", "--sample", "bazel-bin/fed/split.afdo"), "inlined callee: twice", "calls: busy:100")
}

func testFeedsNoGCC(w workspace) {
	w.fails("GCC can't read the format llvm", "build", "--nobuild", "-c", "opt", "//fed:split")
}

// testFeedsGo checks the actions of examples/go:fastest. Running them would build Go's standard library twice more.
func testFeedsGo(w workspace) {
	actions := w.bazel("aquery", "-c", "opt", `outputs(".*/examples/go/.*", mnemonic("GoCompilePkg|PostlinkExport", deps(@postlink//examples/go:fastest)))`)
	fed := map[string]bool{}
	for action := range strings.SplitSeq(actions, "\n\n") {
		if _, target, ok := strings.Cut(action, "//examples/go:"); ok {
			fed[strings.Fields(target)[0]] = strings.Contains(action, "-pgoprofile")
		}
	}
	if plain, trained := fed["words"]; !trained || plain || !fed["words_pgo"] {
		w.t.Errorf("having a profile is %v:\n%s", fed, actions)
	}
	w.wantText(actions, "pgo.export.pprof")
}
