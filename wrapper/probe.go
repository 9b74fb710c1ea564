package wrapper

import (
	"path/filepath"
	"slices"
	"strings"
)

// isProbe reports whether the link serves the build tool itself: a configure test, or a program
// that Cargo runs while it builds.
func (c *command) isProbe() bool {
	if output, err := filepath.Abs(c.output()); err == nil {
		folder := filepath.Dir(output) + "/"
		for _, part := range []string{"/CMakeFiles/CMakeTmp/", "/CMakeFiles/CMakeScratch/", "/meson-private/"} {
			if strings.Contains(folder, part) {
				return true
			}
		}
		if strings.Contains(folder, "/CMakeFiles/") && strings.HasPrefix(filepath.Base(folder), "CompilerId") {
			return true
		}
	}
	name := filepath.Base(c.output())
	if isConftest(name) || strings.HasPrefix(name, "cmTC_") || strings.HasPrefix(name, "build_script_") {
		return true
	}
	return slices.ContainsFunc(c.inputs, func(input string) bool {
		name := filepath.Base(input)
		// Go's linker tries each flag on this file, and leaves out those that fail, such as -no-pie.
		if input == filepath.Join(filepath.Dir(c.output()), "trivial.c") && filepath.IsAbs(input) && filepath.Base(c.output()) == "a.out" {
			return true
		}
		// Programs that use syn or proc-macro2 link this library too.
		return isConftest(name) || c.shared && strings.HasPrefix(name, "libproc_macro-")
	})
}

func isConftest(name string) bool {
	return strings.TrimSuffix(name, filepath.Ext(name)) == "conftest"
}
