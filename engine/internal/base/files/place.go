package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/postlink/postlink/internal/paths"
)

// ID is the same for every name of a file.
type ID struct{ device, inode uint64 }

// IDOf identifies a file.
func IDOf(info fs.FileInfo) ID {
	stat := info.Sys().(*syscall.Stat_t)
	return ID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Dev is narrower on macOS
}

// place is the entry of a folder that an output takes, however its path is spelled.
type place struct {
	folder ID
	name   string
}

var errNoFile = errors.New("is a folder or a device; name a file for the output")

// Target follows the symbolic links that path ends in, to the regular file that an output
// there replaces, or to the name that it takes. Its errors name the file.
func Target(path string) (string, error) {
	if path == "" {
		return "", errors.New("the output's name is empty; name a file")
	}
	// A rename would replace a device such as /dev/null with a file.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", Error(path, errNoFile)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", Error(path, err)
	}
	target, ok := paths.Follow(path)
	if !ok {
		return "", Error(path, errNoFile)
	}
	return target, nil
}

func placeOf(path string) (place, error) {
	target, err := Target(path)
	if err != nil {
		return place{}, err
	}
	folder, err := os.Stat(paths.Folder(target))
	if err != nil {
		return place{}, Error(path, err)
	}
	return place{IDOf(folder), filepath.Base(target)}, nil
}

// SamePlace reports whether an output at one path would replace the file at the other. Two hard links are two places.
func SamePlace(a, b string) bool {
	placeA, errA := placeOf(a)
	placeB, errB := placeOf(b)
	return errA == nil && errB == nil && placeA == placeB
}
