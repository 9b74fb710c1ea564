package rules_test

import "slices"

// withHook returns the command that builds in transparent mode, without the aspect.
func withHook(hook string, args ...string) []string {
	return append([]string{"build", "-c", "opt", "--@bazel_tools//tools/cpp:link_extra_libs=" + hook, "--@rules_cc//:link_extra_libs=" + hook}, args...)
}

// fileOf returns the output of a target that a command has built.
func (w workspace) fileOf(target string, command []string) string {
	w.t.Helper()
	path := w.bazel(slices.Concat([]string{"cquery", "--output=files", target}, command[1:])...)
	return path[:len(path)-1]
}

func testHook(w workspace, flags ...string) {
	w.bazel(append([]string{"build", "-c", "opt", "//app", "//app:mold", "//app:small", "//hook:plain_dynamic", "//app:gold"}, flags...)...)
	for _, name := range []string{"app/app", "app/mold", "app/small", "hook/plain_dynamic"} {
		w.wantOptimized("bazel-bin/"+name, true)
		w.wantText(run(w.t, w.dir, "bazel-bin/"+name), "work=135")
	}
	w.wantSection("bazel-bin/app/small", ".symtab", false)
	w.wantOptimized("bazel-bin/app/gold", false)
	w.wantSection("bazel-bin/app/gold", ".rela.text", false)
	w.wantSection("bazel-bin/app/gold", ".note.gnu.gold-version", true)
}

func testHookReaches(w workspace) {
	w.bazel(withHook("//hook", "//hook:reconfigured", "//hook:no_flag_of_bazel", "//hook:bin/app", "@other//:bin/app")...)
	for _, name := range []string{"bazel-bin/hook/reconfigured", "bazel-bin/hook/no_flag_of_bazel", w.fileOf("@other//:bin/app", withHook("//hook"))} {
		w.wantOptimized(name, true)
	}
	w.wantOptimized("bazel-bin/hook/bin/app", false)

	// This toolchain hides clang in a script, names no compiler, and calls programs NAME.exe.
	w.bazel(withHook("//hook", "--extra_toolchains=//hook/unnamed", "//app:small")...)
	w.wantOptimized("bazel-bin/app/small.exe", true)
	w.wantText(run(w.t, w.dir, "bazel-bin/app/small.exe"), "work=135")
}

func testHookFails(w workspace) {
	w.wantText(w.failure("build", "-c", "opt", "--keep_going", "//hook:no_target", "//hook:no_package"), "no such target '//app:apq'", "no such package 'apq'")
	w.wantText(w.failure(withHook("//hook:not_reached", "//app")...),
		"//hook:alias is listed in the hook but would not be optimized: it is an alias; list what it stands for, //app:app",
		"its rule is reconfigured, not cc_binary", "Bazel leaves link_extra_libs out of shared libraries", "it is a file")
	w.fails("//hook:no_flag_of_bazel is listed in the hook but would not be optimized: the flag that it reads",
		"build", "-c", "opt", "--@bazel_tools//tools/cpp:link_extra_libs=//hook", "//app")
	w.fails("a later --ld-path=/usr/bin/mold overrides the hook",
		withHook("//hook", "--extra_toolchains=//hook/unnamed", "--linkopt=--ld-path=/usr/bin/mold", "//app:small")...)

	// The aspect sees each link itself, also if the flags name a library around the hook.
	w.fails("//app:libplugin.so is listed in",
		withHook("//hook:around_unchecked", "--aspects=@postlink//rules:defs.bzl%postlink_link_check", "//hook:package")...)
}

func testHookWithFission(w workspace) {
	w.bazel("build", "-c", "opt", "--config=hook", "--fission=yes", "--copt=-g", "--copt=-gdwarf-4", "//app", "//app:app.dwp")
	w.wantOptimized("bazel-bin/app/app", true)
	// Away from the .dwo files, gdb knows the variable only from Bazel's own package.
	shipped := w.t.TempDir()
	run(w.t, w.dir, "cp", "bazel-bin/app/app", "bazel-bin/app/app.dwp", shipped)
	w.wantText(run(w.t, shipped, "gdb", "-batch", "-nx", "-ex", "break work", "-ex", "run", "-ex", "backtrace", "-ex", "whatis state", "-ex", "print state", "./app"),
		"work () at app/work.c:7\n", "main () at app/main.c:40\n", "type = volatile unsigned int\n", "$1 = 1\n")
}
