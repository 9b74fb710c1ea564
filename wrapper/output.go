package wrapper

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/postlink/postlink/internal/paths"
)

// isSpecialFile reports whether an output is the like of /dev/null or /dev/stdout.
func isSpecialFile(output string) bool {
	info, err := os.Stat(output)
	_, hasName := paths.Follow(output)
	return output == "-" || !hasName || err == nil && !info.Mode().IsRegular()
}

// fileBehind returns where the output is once the linker has run. Some linkers
// replace a symbolic link of that name, and others write through it.
func fileBehind(output string) string {
	target, _ := paths.Follow(output)
	return target
}

// makeWorkFolder makes a folder beside the output. Its path has no symbolic link, so it is safe to clean.
func makeWorkFolder(output string) (string, error) {
	parent, err := filepath.EvalSymlinks(paths.Folder(output))
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, ".postlink-")
}

// move renames a file, also to another file system, where a symbolic link may lead.
func move(from, to string) error {
	if err := os.Rename(from, to); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	content, err := os.ReadFile(from)
	info, statErr := os.Stat(from)
	if err := errors.Join(err, statErr); err != nil {
		return err
	}
	folder, err := makeWorkFolder(to)
	if err != nil {
		return err
	}
	defer remove(folder)
	copied := filepath.Join(folder, "moved")
	if err := os.WriteFile(copied, content, info.Mode()); err != nil {
		return err
	}
	if err := os.Rename(copied, to); err != nil {
		return err
	}
	return os.Remove(from)
}
