package paths

import "path/filepath"

// isOpenFile reports whether path stands for an open file and not for its name, as an entry of /dev/fd does.
func isOpenFile(path string) bool {
	folder, err := filepath.EvalSymlinks(Folder(path))
	return err == nil && folder == "/dev/fd"
}
