package wrapper

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/postlink/postlink/internal/cli"
)

// hookSuffix ends the name under which postlink_link_hook starts the wrapper. Its settings lie
// beside that name, so that no private option has to pass through the compiler driver.
const hookSuffix = ".postlink_hook"

// hookSettings is written by rules/private/link_hook.bzl.
type hookSettings struct {
	// Profiles maps outputs, relative to bazel-bin, to their profiles.
	Profiles map[string]string `json:"profiles"`
	Flags    []string          `json:"flags"`
	// AsLinker is set for clang's --ld-path. gcc's -wrapper names the real tool first instead.
	AsLinker bool `json:"as_linker"`
}

func loadHook(self string, args []string) (tool, settings, error) {
	var hook hookSettings
	text, err := os.ReadFile(self + ".json")
	if err == nil {
		err = json.Unmarshal(text, &hook)
	}
	if err != nil {
		return tool{}, settings{}, fmt.Errorf("%s.json: %w", self, err)
	}
	options, err := cli.ParseOptimizeFlags(hook.Flags)
	if err != nil {
		return tool{}, settings{}, fmt.Errorf("the flags of postlink_link_hook: %w", err)
	}
	s := settings{options: options, quiet: isQuiet(hook.Flags), profileFor: func(output string) string {
		_, inBin, _ := strings.Cut(output, "/bin/")
		return hook.Profiles[inBin]
	}}

	var name string
	switch {
	case hook.AsLinker:
		if name, err = linkerOfParent(); err != nil {
			return tool{}, s, fmt.Errorf("cannot tell which linker clang would run: %w", err)
		}
	case len(args) > 0:
		name, args = args[0], args[1:]
	}
	path, err := lookPath(name, "-fuse-ld")
	return tool{path, linkerDialect, args}, s, err
}

// linkerOfParent names the linker that clang would have run without the hook. Only its command
// line tells: a target's own linkopts are hidden from the rule that makes the hook.
func linkerOfParent() (string, error) {
	clang, args, err := commandOf(os.Getppid())
	if err != nil {
		return "", err
	}
	args, err = expandResponseFiles(args, 0)
	if err != nil {
		return "", err
	}
	args = slices.DeleteFunc(args, func(arg string) bool { return strings.HasSuffix(arg, hookSuffix) })
	c, err := parseCommand(driverDialect, args)
	if err != nil {
		return "", err
	}
	name := cmp.Or(c.linkerPath, c.linkerFlavor, "ld")
	if strings.Contains(name, "/") {
		return name, nil
	}
	if c.linkerPath == "" && name != "ld" {
		name = "ld." + name
	}

	query := []string{"-print-prog-name=" + name}
	for i, arg := range args {
		if strings.HasPrefix(arg, "-B") || strings.HasPrefix(arg, "--target=") || arg == "-target" ||
			i > 0 && (args[i-1] == "-B" || args[i-1] == "-target") {
			query = append(query, arg)
		}
	}
	path, err := exec.Command(clang, query...).Output()
	return strings.TrimSpace(string(path)), err
}
