package bazel

import (
	"debug/elf"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// A tree describes runfiles. Its maps lead from a path in it to a file that exists.
type tree struct {
	Workspace string `json:"workspace"`
	// Copies must be real files, as $ORIGIN follows symbolic links.
	Copies map[string]string `json:"copies"`
	Links  map[string]string `json:"links"`
	Empty  []string          `json:"empty"`
}

func (t *tree) layOut(root string) error {
	place := func(path string, create func(path string) error) error {
		path = filepath.Join(root, path)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		return create(path)
	}
	failures := []error{os.MkdirAll(filepath.Join(root, t.Workspace), 0o777)}
	for path, input := range t.Copies {
		failures = append(failures, place(path, func(path string) error { return copyProgram(input, path) }))
	}
	for _, path := range t.Empty {
		failures = append(failures, place(path, func(path string) error { return os.WriteFile(path, nil, 0o666) }))
	}
	for path, input := range t.Links {
		input, err := filepath.Abs(input)
		create := os.Symlink
		if target, ok := t.targetInTree(path, input); ok {
			input = target
		} else if findsLibrariesByOrigin(input) {
			create = copyProgram
		}
		failures = append(failures, err, place(path, func(path string) error { return create(input, path) }))
	}
	// Before Bazel 8, $(rootpath) reaches other repositories through this folder.
	if err := os.Symlink("..", filepath.Join(root, t.Workspace, "external")); !errors.Is(err, os.ErrExist) {
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// targetInTree returns the text of an input that is itself a symbolic link, if that is meant to be followed from path,
// as a Python environment's link to its interpreter is.
func (t *tree) targetInTree(path, input string) (string, bool) {
	target, err := os.Readlink(input)
	if err != nil || filepath.IsAbs(target) {
		return "", false
	}
	reached := filepath.Join(filepath.Dir(path), target)
	_, err = os.Stat(input)
	return target, err != nil || t.Copies[reached] != "" || t.Links[reached] != ""
}

// findsLibrariesByOrigin knows the programs that, through a symbolic link, would load the plain libraries of Bazel's output folder.
func findsLibrariesByOrigin(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return false
	}
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	for _, tag := range []elf.DynTag{elf.DT_RUNPATH, elf.DT_RPATH} {
		if paths, _ := file.DynString(tag); strings.Contains(strings.Join(paths, ":"), "/_solib_") {
			return true
		}
	}
	return false
}

func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o777)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
