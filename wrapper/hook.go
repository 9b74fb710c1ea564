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

// toolFollows is the hook's first argument under gcc's -wrapper, which names the real tool next.
// Under clang's --ld-path, the hook gets only the linker's arguments.
const toolFollows = "--tool"

// hookSettings is written by rules/private/link_hook.bzl.
type hookSettings struct {
	// Profiles maps outputs, by their outputKey, to their profiles.
	Profiles map[string]string `json:"profiles"`
	Flags    []string          `json:"flags"`
}

// outputKey returns an output's path below bazel-bin, which is the same in every configuration.
func outputKey(output string) string {
	_, rest, _ := strings.Cut(output, "bazel-out/")
	switch parts := strings.Split(rest, "/"); {
	case len(parts) > 2 && parts[1] == "bin":
		return strings.Join(parts[2:], "/")
	case len(parts) > 3 && parts[2] == "bin":
		// With --experimental_sibling_repository_layout, the repository comes before the configuration.
		return "external/" + parts[0] + "/" + strings.Join(parts[3:], "/")
	}
	return ""
}

func readJSON(path string, value any) error {
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func loadHook(self string, args []string) (tool, settings, error) {
	var hook hookSettings
	if err := readJSON(self+".json", &hook); err != nil {
		return tool{}, settings{}, err
	}
	options, err := cli.ParseOptimizeFlags(hook.Flags)
	if err != nil {
		return tool{}, settings{}, fmt.Errorf("the flags of postlink_link_hook: %w", err)
	}
	// The .dwo files are no inputs of Bazel's link, and Bazel packs them as they are.
	options.FixedDWO = true
	s := settings{options: options, howToKeepPlain: cli.BazelOffFlag, quiet: isQuiet(hook.Flags), profileFor: func(output string) string {
		return hook.Profiles[outputKey(output)]
	}}

	var name string
	if len(args) > 1 && args[0] == toolFollows {
		name, args = args[1], args[2:]
	} else if name, err = linkerOfParent(); err != nil {
		return tool{}, s, fmt.Errorf("cannot tell which linker clang would run: %w", err)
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
