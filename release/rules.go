package main

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bazelbuild/buildtools/build"
)

const (
	moduleFile = "MODULE.bazel"
	// overlay holds the files that only the rules archive has, or has in another form.
	overlay = "release/archive/"
)

// isShipped reports whether a file of the checkout goes into the rules archive.
func isShipped(name string) bool {
	switch top, _, _ := strings.Cut(name, "/"); top {
	case "README.md", "CHANGELOG.md", "docs":
		return true
	case "rules":
		return path.Ext(name) != ".go" && path.Dir(name) != "rules/source" && name != "rules/private/go_modules.bzl"
	}
	return strings.HasPrefix(name, "examples/bazel/")
}

// rulesTree returns the content of the rules archive, whose toolchains download the tools.
func rulesTree(source tree, version string, tools map[host]download) (tree, error) {
	rules := legalFiles(source)
	for name, f := range source {
		if isShipped(name) {
			rules[name] = f
		}
	}
	for name, f := range source {
		if name, ok := strings.CutPrefix(name, overlay); ok {
			rules[name] = f
		}
	}
	text := []byte(`"""Written by scripts/release: the tools for each host, by the name of their repository."""` + "\n\nHOSTS = {\n")
	for _, h := range hosts {
		d := tools[h]
		text = fmt.Appendf(text, `    %q: struct(
        constraints = ["@platforms//os:%s", "@platforms//cpu:%s"],
        url = %q,
        integrity = %q,
        strip_prefix = %q,
    ),
`, h.repository(), h.os, h.cpu, d.URL, d.Integrity, d.StripPrefix)
	}
	rules["rules/prebuilt/hosts.bzl"] = file{content: append(text, "}\n"...)}

	text, err := releasedModule(source[moduleFile].content, version)
	rules[moduleFile] = file{content: text}
	return rules, err
}

// releasedModule keeps the checkout's module and its dependencies, except for those that build Go.
func releasedModule(checkout []byte, version string) ([]byte, error) {
	parsed, err := build.ParseModule(moduleFile, checkout)
	if err != nil {
		return nil, err
	}
	parsed.Stmt = slices.DeleteFunc(parsed.Stmt, func(statement build.Expr) bool {
		call, ok := statement.(*build.CallExpr)
		if !ok {
			return true
		}
		rule := parsed.Rule(call)
		if rule.Kind() == "module" {
			rule.SetAttr("version", &build.StringExpr{Value: version})
			return false
		}
		return rule.Kind() != "bazel_dep" || rule.AttrLiteral("dev_dependency") == "True" || rule.Name() == "rules_go" || rule.Name() == "gazelle"
	})
	text := append(build.Format(parsed), `
register_toolchains("//rules/prebuilt:all")

tools = use_extension("//rules/prebuilt:tools.bzl", "tools")
use_repo(
    tools,
`...)
	for _, h := range hosts {
		text = fmt.Appendf(text, "    %q,\n", h.repository())
	}
	return append(text, ")\n"...), nil
}
