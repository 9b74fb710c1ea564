package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

func git(args ...string) (string, error) {
	cmd := exec.Command("git", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w; a release is made from a git checkout", args[0], err)
	}
	return string(out), nil
}

// readCheckout returns the committed files. It refuses changes, which nobody else could build again.
func readCheckout() (tree, error) {
	changes, err := git("status", "--porcelain", "--untracked-files=normal")
	if err != nil {
		return nil, err
	}
	if changes != "" {
		return nil, fmt.Errorf("the checkout has changes; commit or remove them:\n%s", strings.TrimRight(changes, "\n"))
	}
	list, err := git("ls-files", "--stage", "-z")
	if err != nil {
		return nil, err
	}
	source := tree{}
	for entry := range strings.SplitSeq(strings.TrimSuffix(list, "\x00"), "\x00") {
		facts, name, _ := strings.Cut(entry, "\t")
		if strings.Contains(name, "/testdata/") {
			continue
		}
		content, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		source[name] = file{content, strings.HasPrefix(facts, "100755 ")}
	}
	return source, nil
}

// legalFiles returns what goes into every archive.
func legalFiles(source tree) tree {
	found := tree{}
	for name, f := range source {
		if strings.HasPrefix(name, "LICENSE") || strings.HasPrefix(name, "NOTICE") {
			found[name] = f
		}
	}
	return found
}

func (f file) mode() fs.FileMode {
	if f.executable {
		return 0o755
	}
	return 0o644
}

// pack returns a .tar.gz that holds the files in one folder.
func pack(folder string, files tree) ([]byte, error) {
	// tar warns of a time of zero.
	fixedTime := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, name := range files.names() {
		f := files[name]
		if err := archive.WriteHeader(&tar.Header{Name: folder + "/" + name, Mode: int64(f.mode()), Size: int64(len(f.content)), ModTime: fixedTime}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}

// write makes a new folder, which appears only when it is complete.
func (t tree) write(folder string) error {
	if err := os.MkdirAll(filepath.Dir(folder), 0o777); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(folder), ".postlink-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	pending := filepath.Join(work, "release")
	for name, f := range t {
		path := filepath.Join(pending, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, f.content, f.mode())); err != nil {
			return err
		}
	}
	return os.Rename(pending, folder)
}
