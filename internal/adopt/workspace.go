package adopt

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/bazelbuild/buildtools/labels"

	"github.com/postlink/postlink/internal/attributes"
)

// A Package is the BUILD file that holds a target.
type Package struct {
	Root   string // of the workspace
	File   string // relative to Root
	Target labels.Label
}

func workspaceFiles() []string {
	return []string{"MODULE.bazel", "WORKSPACE.bazel", "WORKSPACE", "REPO.bazel"}
}

// Locate resolves a label as Bazel would, if it were run in the absolute folder dir.
func Locate(dir, label string) (Package, error) {
	root := dir
	for firstFile(root, workspaceFiles()...) == "" {
		if root == filepath.Dir(root) {
			return Package{}, fmt.Errorf("%s is in no Bazel workspace; run this below a MODULE.bazel or WORKSPACE file", dir)
		}
		root = filepath.Dir(root)
	}
	here, err := filepath.Rel(root, dir)
	if err != nil {
		return Package{}, err
	}
	if !strings.HasPrefix(label, "//") && !strings.HasPrefix(label, "@") {
		pkg, name, found := strings.Cut(label, ":")
		pkg = path.Join(here, pkg)
		if !found {
			pkg, name = splitAtPackage(root, pkg)
		}
		label = "//" + strings.TrimPrefix(path.Join("/", pkg), "/") + ":" + name
	}
	target := labels.Parse(label)
	if target.Repository != "" || target.Target == "" || strings.Contains(label, "...") || !filepath.IsLocal("./"+target.Package) {
		return Package{}, fmt.Errorf("%s: name one target of this workspace, such as //pkg:app", label)
	}
	name := buildFile(root, target.Package)
	if name == "" {
		return Package{}, fmt.Errorf("%s: there is no BUILD file in %s", label, filepath.Join(root, target.Package))
	}
	return Package{Root: root, File: filepath.Join(target.Package, name), Target: target}, nil
}

// splitAtPackage reads a path as a package's own target, or else as a target of the deepest package above it.
func splitAtPackage(root, target string) (pkg, name string) {
	pkg = target
	for pkg != path.Dir(pkg) && buildFile(root, pkg) == "" {
		pkg = path.Dir(pkg)
	}
	if pkg == target {
		return pkg, path.Base(pkg)
	}
	return pkg, strings.TrimPrefix(target, pkg+"/")
}

func buildFile(root, pkg string) string {
	return firstFile(filepath.Join(root, pkg), "BUILD.bazel", "BUILD")
}

func firstFile(dir string, names ...string) string {
	for _, name := range names {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && !info.IsDir() {
			return name
		}
	}
	return ""
}

// DeclaresPostlink reports whether the workspace seems to depend on the rules.
func (p Package) DeclaresPostlink() bool {
	for _, name := range workspaceFiles() {
		if text, err := os.ReadFile(filepath.Join(p.Root, name)); err == nil && bytes.Contains(text, []byte("postlink")) {
			return true
		}
	}
	return false
}

// Read returns the text of the BUILD file.
func (p Package) Read() ([]byte, error) { return os.ReadFile(filepath.Join(p.Root, p.File)) }

// Write replaces the text of the BUILD file at once, and keeps its owner, its mode and any link to it.
func (p Package) Write(text []byte) error {
	path, err := filepath.EvalSymlinks(filepath.Join(p.Root, p.File))
	if err != nil {
		return err
	}
	old, err := os.Open(path)
	if err != nil {
		return err
	}
	defer old.Close()
	file, err := os.CreateTemp(filepath.Dir(path), ".postlink-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if _, err = file.Write(text); err == nil {
		_, err = attributes.Keep(file, old)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
