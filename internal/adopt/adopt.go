// Package adopt adds a postlink_binary to a BUILD file. It only inserts text, at places that the
// parser finds, so every byte of the user's comments and formatting stays.
package adopt

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bazelbuild/buildtools/build"
	"github.com/bazelbuild/buildtools/labels"
)

const (
	rulesFile = "@postlink//rules:defs.bzl"
	ruleName  = "postlink_binary"
	bom       = "\ufeff"
)

// A Request says which rule to add.
type Request struct {
	Target    labels.Label
	Name      string // of the new target; by default the binary's, with _optimized
	Profile   string // a label; without it the binary is trained
	TrainArgs []string
}

type insertion struct {
	offset int
	text   string
}

// Edit returns the BUILD file's new text, and the name of the postlink_binary for the target.
// If the file has one already, the text is the old one.
func Edit(path string, old []byte, r Request) (text []byte, name string, err error) {
	source := bytes.TrimPrefix(old, []byte(bom))
	file, err := build.ParseBuild(path, source)
	if err != nil {
		return nil, "", err
	}
	function, load := findLoad(file)
	name = cmp.Or(r.Name, r.Target.Target+"_optimized")

	var binary *build.Rule
	taken := false
	for _, statement := range file.Stmt {
		call, ok := statement.(*build.CallExpr)
		if !ok {
			continue
		}
		rule := file.Rule(call)
		wraps := function != "" && rule.Kind() == function && rule.AttrString("binary") != "" &&
			labels.ParseRelative(rule.AttrString("binary"), r.Target.Package) == r.Target
		switch {
		case wraps && (r.Name == "" || r.Name == rule.ExplicitName()):
			return old, rule.ExplicitName(), nil
		case rule.ExplicitName() == r.Target.Target:
			binary = rule
		}
		taken = taken || rule.ExplicitName() == name
	}
	switch {
	case binary == nil:
		return nil, "", fmt.Errorf("%s: no rule here has name = %q; if a macro or a loop makes it, add the %s by hand", path, r.Target.Target, ruleName)
	case binary.Kind() == function || isNoProgram(binary.Kind()):
		return nil, "", fmt.Errorf("%s: %s is a %s; name the program to optimize", path, r.Target.Target, binary.Kind())
	case taken:
		return nil, "", fmt.Errorf("%s: there is a target %q already; choose another with --name", path, name)
	}

	_, end := binary.Call.Span()
	edits := []insertion{appendAfter(source, end.Byte, "\n"+formatRule(cmp.Or(function, ruleName), name, binary, r))}
	if function == "" {
		edits = append(edits, addLoad(source, file, load, binary))
	}
	text = slices.Clone(source)
	for _, edit := range edits { // The later place comes first, so the other stays valid.
		if bytes.Contains(source, []byte("\r\n")) {
			edit.text = strings.ReplaceAll(edit.text, "\n", "\r\n")
		}
		text = slices.Insert(text, edit.offset, []byte(edit.text)...)
	}
	if _, err := build.ParseBuild(path, text); err != nil {
		return nil, "", fmt.Errorf("%s: cannot find a place for the rule; add the %s by hand", path, ruleName)
	}
	return slices.Concat(old[:len(old)-len(source)], text), name, nil
}

func isNoProgram(kind string) bool {
	return strings.HasSuffix(kind, "_library") && kind != "cc_shared_library" ||
		slices.Contains([]string{"sh_binary", "sh_test", "py_binary", "py_test", "java_binary", "java_test", "test_suite"}, kind)
}

// findLoad returns the local name of postlink_binary, if it is loaded, and any load of its file.
func findLoad(file *build.File) (function string, load *build.LoadStmt) {
	for _, statement := range file.Stmt {
		if l, ok := statement.(*build.LoadStmt); ok {
			for i, from := range l.From {
				if from.Name == ruleName {
					return l.To[i].Name, l
				}
			}
			if load == nil && l.Module.Value == rulesFile {
				load = l
			}
		}
	}
	return "", load
}

// addLoad returns an insertion that lies before the binary's rule.
func addLoad(source []byte, file *build.File, load *build.LoadStmt, binary *build.Rule) insertion {
	ruleStart, _ := binary.Call.Span()
	if load != nil && load.Load.Byte < ruleStart.Byte {
		return insertion{load.Module.End.Byte, fmt.Sprintf(", %q", ruleName)}
	}

	// Among the loads at the top, in buildifier's order: by repository, and the main one last.
	line := fmt.Sprintf("load(%q, %q)\n", rulesFile, ruleName)
	var previous *build.LoadStmt
	for _, statement := range file.Stmt {
		switch s := statement.(type) {
		case *build.CommentBlock, *build.StringExpr:
			continue
		case *build.LoadStmt:
			if strings.HasPrefix(s.Module.Value, "@") && s.Module.Value < rulesFile {
				previous = s
				continue
			}
			if previous == nil {
				return insertion{lineStart(source, s.Load.Byte, s), line}
			}
		}
		if previous == nil {
			start, _ := statement.Span()
			return insertion{lineStart(source, start.Byte, statement), line + "\n"}
		}
		break
	}
	return appendAfter(source, previous.Rparen.Pos.Byte, line)
}

// lineStart returns where a statement's first line begins, with the comments that belong to it.
func lineStart(source []byte, offset int, statement build.Expr) int {
	if before := statement.Comment().Before; len(before) > 0 {
		offset = before[0].Start.Byte
	}
	return bytes.LastIndexByte(source[:offset], '\n') + 1
}

// appendAfter inserts text after the line that holds offset.
func appendAfter(source []byte, offset int, text string) insertion {
	if rest := bytes.IndexByte(source[offset:], '\n'); rest >= 0 {
		return insertion{offset + rest + 1, text}
	}
	return insertion{len(source), "\n" + text}
}

func formatRule(function, name string, binary *build.Rule, r Request) string {
	rule := build.NewRule(&build.CallExpr{X: &build.Ident{Name: function}, ForceMultiLine: true})
	rule.SetAttr("name", &build.StringExpr{Value: name})
	rule.SetAttr("binary", &build.StringExpr{Value: ":" + r.Target.Target})
	if r.Profile != "" {
		rule.SetAttr("profile", &build.StringExpr{Value: r.Profile})
	} else {
		args := &build.ListExpr{}
		for _, arg := range r.TrainArgs {
			args.List = append(args.List, &build.StringExpr{Value: escapeDollars(arg)})
		}
		rule.SetAttr("train_args", args)
	}
	if strings.HasSuffix(binary.Kind(), "_test") {
		rule.SetAttr("testonly", &build.Ident{Name: "True"})
	}
	for _, attribute := range []string{"exec_compatible_with", "exec_group_compatible_with", "exec_properties", "tags", "testonly", "visibility"} {
		if value := binary.Attr(attribute); value != nil {
			rule.SetAttr(attribute, value)
		}
	}
	return string(build.Format(&build.File{Type: build.TypeBuild, Stmt: []build.Expr{rule.Call}}))
}

// escapeDollars keeps an argument literal, but for expansions such as $(location ...).
func escapeDollars(arg string) string {
	return strings.NewReplacer("$(", "$(", "$", "$$").Replace(arg)
}
