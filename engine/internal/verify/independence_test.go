package verify_test

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"slices"
	"strings"
	"testing"
)

// TestOnlyTheDecoderIsShared keeps out the encoders, idioms and rules that lie in one package with the decoder.
func TestOnlyTheDecoderIsShared(t *testing.T) {
	// This makes inverted jumps.
	foreign := []string{"Invert"}
	files := token.NewFileSet()
	for _, name := range must(build.ImportDir("../arch/amd64", 0)).GoFiles {
		for _, declaration := range must(parser.ParseFile(files, "../arch/amd64/"+name, nil, 0)).Decls {
			if f, ok := declaration.(*ast.FuncDecl); ok && f.Name.IsExported() && !strings.HasPrefix(name, "decode") && !hasReceiverOtherThanInst(f) {
				foreign = append(foreign, f.Name.Name)
			}
		}
	}
	if !slices.Contains(foreign, "NeedsNoFrame") || !slices.Contains(foreign, "AppendJump") {
		t.Fatalf("the rewriter's functions were not found, only %v", foreign)
	}
	foreign = append(foreign, "Arch", "Listing", "Rel8", "Rel32", "Abs32", "Abs64")
	for _, name := range must(build.ImportDir(".", 0)).GoFiles {
		for node := range ast.Preorder(must(parser.ParseFile(files, name, nil, 0))) {
			// The code for AArch64 has names of its own, and may not use the package at all.
			if imported, ok := node.(*ast.ImportSpec); ok && strings.HasPrefix(name, "arm64") && strings.Contains(imported.Path.Value, "/arch") {
				t.Errorf("%s imports %s", name, imported.Path.Value)
			}
			if use, ok := node.(*ast.SelectorExpr); ok && !strings.HasPrefix(name, "arm64") && slices.Contains(foreign, use.Sel.Name) {
				t.Errorf("%s uses the rewriter's %s", files.Position(use.Pos()), use.Sel.Name)
			}
		}
	}
}

func hasReceiverOtherThanInst(f *ast.FuncDecl) bool {
	if f.Recv == nil {
		return false
	}
	for node := range ast.Preorder(f.Recv.List[0].Type) {
		if name, ok := node.(*ast.Ident); ok && name.Name == "Inst" {
			return false
		}
	}
	return true
}
