// Package paths builds file names that mean to the kernel what their parts did. The standard
// library drops "x/.." from a path, which leads elsewhere if x is a symbolic link.
package paths

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
)

// Join returns the path of name in folder.
func Join(folder, name string) string {
	if folder != "" && slices.Contains(strings.Split(folder+"/"+name, "/"), "..") {
		return strings.TrimSuffix(folder, "/") + "/" + name
	}
	return filepath.Join(folder, name)
}

// Folder returns the folder that holds the last element of path.
func Folder(path string) string {
	folder, _ := filepath.Split(path)
	return Join(folder, ".")
}

// Abs returns a path that leads to the same place from any working folder.
func Abs(path string) (string, error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	working, err := os.Getwd()
	return Join(working, path), err
}

// Follow returns the name that the symbolic links at the end of path lead to, which need not exist.
// It reports false if they lead to no name, as a loop or /dev/stdout does.
func Follow(path string) (target string, ok bool) {
	// The kernel follows no more links than this.
	const maxLinks = 40
	for range maxLinks + 1 {
		if isOpenFile(path) {
			break
		}
		link, err := os.Readlink(path)
		if err != nil {
			return path, true
		}
		if !filepath.IsAbs(link) {
			folder, _ := filepath.Split(path)
			link = folder + link
		}
		path = link
	}
	return "", false
}

// maxName is the length in bytes of the longest file name that Linux takes.
const maxName = 255

// Suffixed returns path+suffix. If that makes too long a file name, a hash stands in for the end of the old one.
func Suffixed(path, suffix string) string {
	folder, name := filepath.Split(path)
	if len(name)+len(suffix) <= maxName {
		return path + suffix
	}
	name += suffix
	hash := fmt.Sprintf("~%016x", xxh3.HashString(name))
	ending := filepath.Ext(suffix)
	return folder + strings.ToValidUTF8(name[:maxName-len(hash)-len(ending)], "") + hash + ending
}

// Placeholder stands for a binary in a command.
const Placeholder = "{}"

// Fill returns the command with binary in place of each Placeholder. An argument
// that is the path of an existing file with braces in its name stays as it is.
func Fill(command []string, binary string) []string {
	filled := slices.Clone(command)
	for i, arg := range command {
		if _, err := os.Lstat(arg); err != nil || arg == Placeholder {
			filled[i] = strings.ReplaceAll(arg, Placeholder, binary)
		}
	}
	return filled
}
