package rules_test

import (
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
