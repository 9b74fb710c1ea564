package training

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// findProcessUsing names a process that has the file mapped, or returns "". The kernel
// refuses a write to a running program, but lets one change a library under its users.
func findProcessUsing(file fs.FileInfo) string {
	inode := " " + strconv.FormatUint(file.Sys().(*syscall.Stat_t).Ino, 10) + " "
	tables, _ := filepath.Glob("/proc/[0-9]*/maps") // the pattern is valid
	for _, table := range tables {
		maps, _ := os.ReadFile(table) // the process may have ended, or be another user's
		for line := range strings.Lines(string(maps)) {
			_, path, found := strings.Cut(line, inode)
			if !found {
				continue
			}
			// An inode's number is unique only on its device. But on btrfs and overlayfs the table shows another device than stat does, so check the path instead.
			path = strings.TrimLeft(strings.TrimSuffix(path, "\n"), " ")
			// The kernel escapes a newline in a path, but not a backslash.
			if leadsTo(path, file) || leadsTo(strings.ReplaceAll(path, `\012`, "\n"), file) {
				process := filepath.Dir(table)
				name, _ := os.ReadFile(filepath.Join(process, "comm"))
				return fmt.Sprintf("process %s (%s)", filepath.Base(process), strings.TrimSpace(string(name)))
			}
		}
	}
	return ""
}

func leadsTo(path string, file fs.FileInfo) bool {
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, file)
}
