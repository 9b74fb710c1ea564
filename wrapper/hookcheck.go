package wrapper

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

const (
	// checkHookOption names a hookPlan. postlink_link_hook runs this before any link.
	checkHookOption = "--check-hook="
	// The hook does not link an output with this ending, and writes probeAnswer there.
	probeSuffix = ".postlink_probe"
	probeAnswer = "the hook ran"
)

// hookPlan is written by rules/private/link_hook.bzl.
type hookPlan struct {
	// Binaries are the listed labels. Query, if set, is a file that describes them.
	Binaries []string `json:"binaries"`
	Query    string   `json:"query"`
	// Flags says of each link_extra_libs flag whether it leads to the hook.
	Flags map[string]bool `json:"flags"`
	Hook  string          `json:"hook"`
	// Link is the toolchain's command with the build's --linkopt. It names the response file Options, and the output Probe.
	Link    []string `json:"link"`
	Options string   `json:"options"`
	Probe   string   `json:"probe"`
}

// checkHook fails if the hook would miss a listed binary. Otherwise it writes the options that start the hook.
func checkHook(ctx context.Context, path string) error {
	var plan hookPlan
	if err := readJSON(path, &plan); err != nil {
		return err
	}
	if plan.Query != "" {
		text, err := os.ReadFile(plan.Query)
		if err != nil {
			return err
		}
		rules, err := parseQuery(text)
		if err != nil {
			return fmt.Errorf("%s: %w", plan.Query, err)
		}
		var misses []error
		for _, label := range plan.Binaries {
			if reason := rules.whyMissed(label, plan.Flags); reason != "" {
				misses = append(misses, fmt.Errorf("%s is listed in the hook but would not be optimized: %s", shortLabel(label), reason))
			}
		}
		if len(misses) > 0 {
			return errors.Join(misses...)
		}
	}
	return plan.findOptions(ctx)
}

// findOptions tries each driver's way to start the hook. A toolchain need not name its compiler, and may hide it in a script.
func (p *hookPlan) findOptions(ctx context.Context) error {
	defer remove(p.Probe)
	var said []byte
	// -B would lose to the toolchain's own.
	for _, options := range [][]string{{"--ld-path=" + p.Hook}, {"-wrapper", p.Hook + "," + toolFollows}} {
		if err := os.WriteFile(p.Options, joinWords(options), 0o666); err != nil {
			return err
		}
		// A driver links nothing without an input.
		output, err := exec.CommandContext(ctx, p.Link[0], append(slices.Clone(p.Link[1:]), "-lc")...).CombinedOutput()
		if answer, _ := os.ReadFile(p.Probe); string(answer) == probeAnswer {
			return nil
		}
		said = fmt.Appendf(said, "\nWith %s it ended with %v:\n%s", options[0], err, bytes.TrimSpace(output))
	}
	remove(p.Options)
	for _, arg := range p.Link[slices.Index(p.Link, "@"+p.Options)+1:] {
		if strings.HasPrefix(arg, "--ld-path=") || arg == "-wrapper" {
			return fmt.Errorf("a later %s overrides the hook; choose the linker with -fuse-ld, or use postlink_binary", arg)
		}
	}
	return fmt.Errorf("%s does not start the hook, as gcc and clang do; use postlink_binary%s", p.Link[0], said)
}

// queriedRule is a rule in the output of bazel query --output=streamed_jsonproto.
type queriedRule struct {
	Name       string   `json:"name"`
	Class      string   `json:"ruleClass"`
	Inputs     []string `json:"ruleInput"`
	Attributes []struct {
		Name  string `json:"name"`
		Value string `json:"stringValue"`
	} `json:"attribute"`
}

// attribute returns "" for one that the rule lacks, or that is a select.
func (r queriedRule) attribute(name string) string {
	for _, a := range r.Attributes {
		if a.Name == name {
			return a.Value
		}
	}
	return ""
}

// queriedRules are keyed by shortLabel.
type queriedRules map[string]queriedRule

func parseQuery(text []byte) (queriedRules, error) {
	rules := queriedRules{}
	for decoder := json.NewDecoder(bytes.NewReader(text)); decoder.More(); {
		var target struct {
			Rule *queriedRule `json:"rule"`
		}
		if err := decoder.Decode(&target); err != nil {
			return nil, err
		}
		if target.Rule != nil {
			rules[shortLabel(target.Rule.Name)] = *target.Rule
		}
	}
	return rules, nil
}

// shortLabel spells a label one way, however many @ the version of Bazel puts before it.
func shortLabel(label string) string {
	if label = strings.TrimLeft(label, "@"); strings.HasPrefix(label, "//") {
		return label
	}
	return "@" + label
}

// whyMissed returns "" for a binary whose link has the hook.
func (rules queriedRules) whyMissed(label string, flags map[string]bool) string {
	rule, isRule := rules[shortLabel(label)]
	switch {
	case !isRule:
		return "it is a file; list the cc_binary that makes it"
	case rule.Class == "alias" && rule.attribute("actual") != "":
		return "it is an alias; list what it stands for, " + shortLabel(rule.attribute("actual"))
	case rule.Class == "alias":
		return "it is an alias; list what it stands for"
	case rule.Class != "cc_binary" && rule.Class != "cc_test":
		return fmt.Sprintf("its rule is %s, not cc_binary; use postlink_binary", rule.Class)
	case rule.attribute("linkshared") == "true":
		return "Bazel leaves link_extra_libs out of shared libraries; use postlink_binary"
	}
	reached := map[string]bool{}
	rules.reach(rule, reached)
	reason := "its link_extra_lib attribute leaves out the link_extra_libs flags; use postlink_binary"
	for _, flag := range slices.Sorted(maps.Keys(flags)) {
		if reached[shortLabel(flag)] && flags[flag] {
			return ""
		} else if reached[shortLabel(flag)] {
			reason = "the flag that it reads does not lead to the hook; set both link_extra_libs flags"
		}
	}
	return reason
}

// reach collects what a rule depends on, as far as the query tells. Another binary is a tool or data, and not linked in.
func (rules queriedRules) reach(rule queriedRule, reached map[string]bool) {
	for _, input := range rule.Inputs {
		if name := shortLabel(input); !reached[name] && rules[name].Class != "cc_binary" {
			reached[name] = true
			rules.reach(rules[name], reached)
		}
	}
}
