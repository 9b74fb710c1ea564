package program

import (
	"cmp"
	"os"

	"github.com/postlink/postlink/engine/internal/base/files"
)

// PackageSuffix makes the name under which debuggers look for a binary's split DWARF.
const PackageSuffix = ".dwp"

// FindPackage returns the path of a binary's package of split DWARF, or "" if it has none. Named is the one that the user gave, if any.
func FindPackage(binary, named string) string {
	if named != "" {
		return named
	}
	// Debuggers look beside a symbolic link, and beside the file behind it.
	target, _ := files.Target(binary)
	for _, path := range []string{binary, cmp.Or(target, binary)} {
		if _, err := os.Stat(path + PackageSuffix); err == nil {
			return path + PackageSuffix
		}
	}
	return ""
}
