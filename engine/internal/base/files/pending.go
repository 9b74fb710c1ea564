package files

import (
	"context"
	"io/fs"
	"os"

	"github.com/postlink/postlink/internal/attributes"
	"github.com/postlink/postlink/internal/paths"
)

// Pending is an output that takes its name only once it is complete.
type Pending struct {
	*os.File
	// path is as the user wrote it, for messages. target is the file that it leads to through symbolic links.
	path, target string
}

// Create starts an output for path, or for the file behind it if it is a symbolic link. The caller defers Discard.
func Create(path string, mode fs.FileMode) (*Pending, error) {
	target, err := Target(path)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(paths.Folder(target), ".postlink-*")
	if err != nil {
		return nil, Error(path, err)
	}
	p := &Pending{File: file, path: path, target: target}
	if err := file.Chmod(mode); err != nil {
		p.Discard()
		return nil, Error(path, err)
	}
	return p, nil
}

// Inherit gives the finished output the mode of the input that it was made from. If it replaces
// that input, it also gets the owner and extended attributes, and lost names those that it could not get.
func (p *Pending) Inherit(input *Mapping) (lost []string, err error) {
	if input.IsAt(p.target) {
		lost, err = attributes.Keep(p.File, input.file)
	} else {
		err = attributes.CopyMode(p.File, input.Info)
	}
	if err != nil {
		return nil, Error(p.path, err)
	}
	return lost, nil
}

// Commit gives the output its name.
func (p *Pending) Commit() error {
	err := p.Close()
	if err == nil {
		err = os.Rename(p.Name(), p.target)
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
	return WriteMode(context.Background(), path, 0o644, parts...)
}

// WriteMode is Write for a file with the given mode. It leaves no file if ctx is cancelled meanwhile.
func WriteMode(ctx context.Context, path string, mode fs.FileMode, parts ...[]byte) error {
	p, err := Create(path, mode)
	if err != nil {
		return err
	}
	defer p.Discard()
	for _, part := range parts {
		if _, err := p.Write(part); err != nil {
			return Error(path, err)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return p.Commit()
}
