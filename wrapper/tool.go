package wrapper

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// A tool is the compiler driver or linker that does the real work, with the arguments meant for it.
type tool struct {
	path    string
	dialect dialect
	args    []string
}

var inputName = regexp.MustCompile(`\.(o|obj|lo|a|so(\.[0-9.]+)?|c|cc|cpp|cxx|C|s|S)$`)

func isLinkerName(name string) bool {
	return name == "ld" || strings.HasPrefix(name, "ld.") || strings.HasSuffix(name, "-ld") || strings.Contains(name, "-ld.")
}

// findTool picks the tool from the name that the wrapper was started under and its first argument.
func findTool(name string, args []string) (tool, error) {
	if isLinkerName(name) {
		if strings.Contains(name, "postlink") {
			name = "ld"
		}
		path, err := lookPath(cmp.Or(os.Getenv("POSTLINK_LD"), name), "POSTLINK_LD")
		return tool{path, linkerDialect, args}, err
	}
	var launcher []string
	if len(args) > 0 && namesDriver(args[0]) {
		launcher, args = args[:1], args[1:]
	} else if launcher = strings.Fields(os.Getenv("POSTLINK_CC")); len(launcher) == 0 {
		launcher = []string{"cc"}
	}
	path, err := lookPath(launcher[0], "POSTLINK_CC")
	t := tool{path, driverDialect, append(launcher[1:len(launcher):len(launcher)], args...)}
	if isLinkerName(filepath.Base(launcher[0])) {
		t.dialect = linkerDialect
	}
	return t, err
}

// namesDriver tells a program from an option or an input. Shared libraries are executable too.
func namesDriver(arg string) bool {
	if strings.HasPrefix(arg, "-") || strings.HasPrefix(arg, "@") || inputName.MatchString(arg) {
		return false
	}
	_, err := exec.LookPath(arg)
	return err == nil || !isRegularFile(arg)
}

// lookPath searches PATH like the shell, but steps over links to this program.
func lookPath(name, variable string) (string, error) {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		candidates = nil
		for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
			candidates = append(candidates, cmp.Or(folder, ".")+"/"+name)
		}
	}
	for _, path := range candidates {
		if _, err := exec.LookPath(path); err == nil && !sameFile(path, ownPath()) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s: no such program; install it, or set %s to the one to link with", name, variable)
}

// usesGold reports whether the link ends up in gold, by option or as the first ld that the driver finds.
func (t tool) usesGold(c *command) bool {
	linker := cmp.Or(c.linkerPath, c.linkerFlavor)
	if linker == "" {
		linker = t.path
		if !isLinkerName(filepath.Base(linker)) {
			linker = defaultLinker(c.prefixes)
		}
	}
	if sameFile(linker, ownPath()) {
		// The wrapper further down runs this one, and leaves the work to us.
		inner, _ := findTool(filepath.Base(linker), nil)
		linker = inner.path
	}
	if target, err := filepath.EvalSymlinks(linker); err == nil {
		linker = target
	}
	return strings.HasSuffix(linker, "gold")
}

func defaultLinker(prefixes []string) string {
	for _, prefix := range prefixes {
		for _, name := range []string{prefix + "/ld", prefix + "ld"} {
			if isRegularFile(name) {
				return name
			}
		}
	}
	path, _ := lookPath("ld", "")
	return path
}
