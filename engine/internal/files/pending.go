package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Pending is an output that takes its name only once it is complete.
type Pending struct {
	*os.File
	path string
}

// Create starts an output for path. The caller defers Discard.
func Create(path string, mode fs.FileMode) (*Pending, error) {
	// A rename would replace a device such as /dev/null with a file.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, Error(path, errors.New("is a folder or a device; name a file for the output"))
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".postlink-*")
	if err != nil {
		return nil, Error(path, err)
	}
	p := &Pending{File: file, path: path}
	if err := file.Chmod(mode); err != nil {
		p.Discard()
		return nil, Error(path, err)
	}
	return p, nil
}

// Commit gives the output its name.
func (p *Pending) Commit() error {
	err := p.Close()
	if err == nil {
		err = os.Rename(p.Name(), p.path)
	}
	if err != nil {
		return Error(p.path, err)
	}
	return nil
}

// Discard removes the output, unless it was committed.
func (p *Pending) Discard() {
	_ = p.Close()
	_ = os.Remove(p.Name())
}

// Write stores the joined parts as the data file path.
func Write(path string, parts ...[]byte) error {
	p, err := Create(path, 0o644)
	if err != nil {
		return err
	}
	defer p.Discard()
	for _, part := range parts {
		if _, err := p.Write(part); err != nil {
			return Error(path, err)
		}
	}
	return p.Commit()
}

// SamePlace reports whether outputs at the two paths would replace each other.
func SamePlace(a, b string) bool {
	folderA, errA := os.Stat(filepath.Dir(a))
	folderB, errB := os.Stat(filepath.Dir(b))
	return errA == nil && errB == nil && os.SameFile(folderA, folderB) && filepath.Base(a) == filepath.Base(b)
}
