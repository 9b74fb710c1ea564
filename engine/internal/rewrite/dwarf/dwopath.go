package dwarf

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/internal/paths"
)

// splitPath returns where a skeleton's .dwo file is, or else where it should be.
func (u *updater) splitPath(m *member) string {
	name := m.text(m.root.find(atDwoName, atGNUDwoName))
	places := []string{paths.Join(m.text(m.root.find(atCompDir)), name), paths.Join(u.folder, name), paths.Join(u.folder, filepath.Base(name))}
	if filepath.IsAbs(name) {
		places[0] = name
	}
	return places[max(0, slices.IndexFunc(places, exists))]
}

func exists(path string) bool { _, err := os.Stat(path); return err == nil }

// splitEnding returns the suffix for the new .dwo files in folder: ".app.dwo" for an output called app.
// If the output is in another folder, a hash of the relative path to it is added. Two outputs of one name
// then get different files, while another rewrite to the same place replaces the old ones.
func splitEnding(folder, output string) string {
	ending := "." + filepath.Base(output)
	if relative, _ := filepath.Rel(realPath(folder), realPath(paths.Folder(output))); relative != "." {
		ending += fmt.Sprintf(".%08x", uint32(xxh3.HashString(relative)))
	}
	return ending + ".dwo"
}

// realPath returns a folder's absolute path without symbolic links. It ignores errors:
// a folder that is missing is reported later, when it is written to.
func realPath(folder string) string {
	folder, _ = filepath.EvalSymlinks(folder)
	if !filepath.IsAbs(folder) {
		working, _ := os.Getwd()
		working, _ = filepath.EvalSymlinks(working)
		folder = filepath.Join(working, folder)
	}
	return folder
}
