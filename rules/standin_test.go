package rules_test

import (
	"debug/elf"
	"fmt"
	"regexp"
	"strings"
)

// wantLoadsOptimized checks the libraries that a program's output names in lines of NAME=PATH.
func (w workspace) wantLoadsOptimized(output string, names ...string) {
	w.t.Helper()
	for _, name := range names {
		path := regexp.MustCompile(name + `=(/.*)\n`).FindStringSubmatch(output)
		if path == nil {
			w.t.Fatalf("no %s in\n%s", name, output)
		}
		w.wantOptimized(path[1], true)
	}
}

// runInstalled starts a packed program beside its runfiles, and from its path in them. It does so away
// from the output tree, where a run path might find what the package lacks.
func (w workspace) runInstalled(program, inRunfiles string) (outputs []string) {
	w.t.Helper()
	installed := w.t.TempDir()
	run(w.t, w.dir, "cp", "-r", "--no-preserve=mode", "bazel-bin/shipped/"+program+"_packed/.", installed)
	run(w.t, installed, "chmod", "-R", "+x", ".")
	for _, path := range []string{"../../" + program, inRunfiles} {
		outputs = append(outputs, run(w.t, installed+"/"+program+".runfiles/_main", path))
	}
	return outputs
}

func testPackaging(w workspace) {
	w.bazel("build", "-c", "opt", "//shipped:all")
	for program, libraries := range map[string][]string{
		"fast":            {"outer", "inner", "plugin", "helper"},
		"in_dynamic_deps": {"outer", "inner"},
		"in_import":       {"outer"},
		"in_srcs":         {"outer"},
		"with_data":       {"outer", "inner", "plugin", "helper"},
	} {
		w.wantLoadsOptimized(w.bazel("run", "-c", "opt", "//shipped:"+program), libraries...)
		for _, output := range w.runInstalled(program, "shipped/"+program) {
			w.wantLoadsOptimized(output, libraries...)
		}
	}
	for _, output := range w.runInstalled("unoptimized", "shipped/deeper/unoptimized") {
		w.wantText(output, "outer=", "inner=", "plugin=", "helper=")
	}
	w.wantOptimized("bazel-bin/shipped/deeper/unoptimized", false)
	w.wantOptimized("bazel-bin/shipped/symbols/full", true)
	w.wantOptimized("bazel-bin/shipped/symbols/stripped", true)
	w.fails("opens @@//shipped/plugins:libplugin.so by its path", "build", "-c", "opt", "//far:out_of_reach")

	for _, program := range []string{"in_dynamic_deps", "in_srcs"} {
		w.wantText(w.bazel("run", "-c", "opt", "--no@postlink//rules:enabled", "//shipped:"+program), "outer=")
	}
}

// testInterfaceLibraries uses a toolchain that starts a library's link through link_dynamic_library.sh.
func testInterfaceLibraries(w workspace) {
	log := w.build(onPlatform("interface", "//shipped:in_dynamic_deps", "//far/away:solo_fast")...)
	scripted := 0
	for _, link := range log.only("CppLink") {
		if strings.HasSuffix(link.CommandArgs[0], "link_dynamic_library.sh") {
			scripted++
		}
	}
	if scripted == 0 {
		w.t.Error("no link ran the script")
	}
	w.wantLoadsOptimized(run(w.t, w.dir, "bazel-bin/shipped/in_dynamic_deps"), "outer", "inner")
	w.wantOptimized("bazel-bin/far/away/solo_fast", true)
}

// newAddresses returns each address in the moved code of a function.
func (w workspace) newAddresses(name, function string) (addresses []string) {
	file := must(elf.Open(w.path(name)))
	defer file.Close()
	for _, symbol := range must(file.Symbols()) {
		if symbol.Name == function && strings.Contains(file.Sections[symbol.Section].Name, "postlink") {
			for offset := range symbol.Size {
				addresses = append(addresses, fmt.Sprintf("%#x", symbol.Value+offset))
			}
		}
	}
	if addresses == nil {
		w.t.Fatalf("%s: %s has not moved", name, function)
	}
	return addresses
}

// Tools know a function's inlined calls and variables only from the package.
func testFissionWithLibraries(w workspace) {
	// gcc writes DWARF 5, which GNU dwp can't pack.
	w.bazel("build", "-c", "opt", "--fission=yes", "--output_groups=+dwp", "//shipped:all")
	for name, function := range map[string]string{
		"outer_fast": "outer",
		"fast.libraries.postlink/lib/libinner.so":  "inner",
		"fast.libraries.postlink/lib/libplugin.so": "plugin",
		"symbols/full": "main",
	} {
		name = "bazel-bin/shipped/" + name
		argv := append([]string{"llvm-symbolizer-19", "--obj=" + name}, w.newAddresses(name, function)...)
		w.wantText(run(w.t, w.dir, argv...), "\ninlined\n")
	}

	// gdb 13 reads only packages of DWARF 4.
	w.bazel("build", "-c", "dbg", "--fission=yes", "--copt=-gdwarf-4", "//shipped:fast")
	session := run(w.t, w.path("bazel-bin/shipped/fast.runfiles/_main"), "gdb", "-batch", "-nx",
		"-iex", "set debug-file-directory "+w.path("bazel-bin/shipped/fast.libraries.postlink/lib"), "-ex", "set breakpoint pending on",
		"-ex", "break helper", "-ex", "run", "-ex", "up", "-ex", "print visits", "-ex", "backtrace", "shipped/fast")
	w.wantText(session, "{count = 100}", "in plugin () at shipped/part.c:", "in main () at shipped/main.c:")
}
