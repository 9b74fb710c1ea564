package rules_test

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
)

func onPlatform(name string, args ...string) []string {
	return append(args, "--platforms=//cross:"+name, "--extra_toolchains=//cross:"+name+"_toolchain")
}

func testOtherPlatforms(w workspace) {
	const everything = "deps(//portable:trained + //portable:release + //portable:library + //portable:measured + //portable:hook)"
	for _, platform := range []struct{ name, suffix, magic string }{
		{"macos", "", "\xcf\xfa\xed\xfe"},
		{"windows", ".exe", "MZ"},
		{"riscv", "", "\x7fELF"},
	} {
		w.bazel(onPlatform(platform.name, "build", "//portable/...", "//portable:trained.stripped", "//portable:trained.dwp")...)
		plain := w.read("bazel-bin/portable/plain" + platform.suffix)
		if !strings.HasPrefix(plain, platform.magic) || w.read("bazel-bin/portable/trained"+platform.suffix) != plain {
			w.t.Errorf("for %s, the output is not that platform's plain binary", platform.name)
		}
		if platform.name == "windows" && w.read("bazel-bin/portable/with_dll.postlink/shared.dll") != w.read("bazel-bin/portable/shared.dll") {
			w.t.Error("the DLL is not beside the program")
		}
		actions := w.bazel(onPlatform(platform.name, "aquery", everything)...)
		if !strings.Contains(actions, "Mnemonic: CppLink") || strings.Contains(actions, "Mnemonic: Postlink") {
			w.t.Errorf("for %s, want only the plain build's actions:\n%s", platform.name, actions)
		}
	}
	if targets := w.bazel(onPlatform("riscv", "cquery", everything)...); strings.Contains(targets, ".tools") {
		w.t.Errorf("the tools are among the dependencies:\n%s", targets)
	}
	w.wantText(w.bazel(onPlatform("riscv", "test", "--skip_incompatible_explicit_targets", "//portable/...")...), "SKIPPED")
}

func testCrossBuild(w workspace) {
	w.bazel(onPlatform("arm", "run", "//emulated:update")...)
	w.wantRan(w.build(onPlatform("arm", "//emulated:release")...).only("PostlinkTrain"), "")
	w.wantSection("bazel-bin/emulated/release", ".text.postlink", true)
	output, err := exec.Command("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", w.path("bazel-bin/emulated/release"), "unseen").CombinedOutput()
	if err != nil {
		w.t.Fatalf("%v: %s", err, output)
	}
	w.wantText(string(output), "118 steps")
	// Where the kernel starts an emulator by itself, training may simply work.
	if _, err := os.Stat("/proc/sys/fs/binfmt_misc/qemu-aarch64"); err != nil && runtime.GOARCH != "arm64" {
		w.fails("is no program for this machine; use a stored profile", onPlatform("arm", "build", "//emulated:trained_here")...)
	}
}

func testSelect(w workspace) {
	w.bazel("test", "-c", "opt", "//selected:all")
	for name, want := range map[string]bool{"trained_set": true, "trained_unset": true, "profile_set": true, "profile_unset": false} {
		w.wantOptimized("bazel-bin/selected/"+name, want)
	}
	output := w.bazel("run", "-c", "opt", "//selected:trained_set")
	w.wantText(output, "[file=app/data.txt]\nMODE= EXTRA=chosen", "/trained_set.libraries.postlink/")
	for _, inherits := range []string{"//selected:trained_unset", "//selected:profile_unset"} {
		w.wantText(w.bazel("run", "-c", "opt", inherits), appOutput)
	}
}
