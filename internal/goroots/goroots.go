// Package goroots finds the releases of Go that scripts/setup installs for tests and benchmarks.
package goroots

import (
	"fmt"
	"os"
	"path/filepath"
)

// Root is the GOROOT of a release.
type Root struct {
	// Release is a name like go1.26.
	Release, Dir string
}

// All returns the installed releases, oldest first.
func All() (roots []Root, err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(cache, "postlink-dev", "go-releases")
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("%w; run scripts/setup", err)
	}
	for _, e := range entries {
		roots = append(roots, Root{e.Name(), filepath.Join(dir, e.Name())})
	}
	return roots, nil
}

// Bin returns the folder with the release's go command.
func (r Root) Bin() string { return filepath.Join(r.Dir, "bin") }
