package paths

import (
	"os"

	"golang.org/x/sys/unix"
)

// isOpenFile reports whether path stands for an open file and not for its name, as a link in /proc does.
func isOpenFile(path string) bool {
	var system unix.Statfs_t
	_, err := os.Readlink(path)
	return err == nil && unix.Statfs(Folder(path), &system) == nil && system.Type == unix.PROC_SUPER_MAGIC
}
