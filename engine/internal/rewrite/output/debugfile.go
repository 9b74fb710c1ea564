package output

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
	"github.com/postlink/postlink/internal/paths"
)

const debugFileSuffix = ".debug"

// EnterDebugFile gives the output a debug file if the input has one and nothing else was asked for, and enters that
// file in the ledger. It may replace the input's only if the output replaces the input, and it is no copy of the program.
func (o *DebugOptions) EnterDebugFile(ledger *files.Ledger, input, output string) error {
	old := o.InputDebugFile
	if old != nil && o.DebugFile == "" && !o.StripDebug {
		// Debuggers look beside the file behind a symbolic link.
		target, err := files.Target(output)
		if err != nil {
			return err
		}
		o.DebugFile = paths.Suffixed(target, debugFileSuffix)
	}
	switch {
	case o.DebugFile == "":
		return nil
	case old == nil || !old.IsAt(o.DebugFile):
		return ledger.Write(o.DebugFile)
	case holdsCode(old):
		return fmt.Errorf("%s: is a whole program as well as the debug file of %s, and would be overwritten; name another with --debug-file", o.DebugFile, input)
	case files.SamePlace(input, output):
		return ledger.Rewrite(o.DebugFile, o.DebugFile)
	}
	return fmt.Errorf("%s: is the debug file of %s, and would be overwritten; name another with --debug-file", o.DebugFile, input)
}

// holdsCode reports whether a debug file is the unstripped program, which may be the only copy of the original.
func holdsCode(debug *files.Mapping) bool {
	file, err := elffile.ParseDebugFile(debug.Data)
	return err == nil && slices.ContainsFunc(file.Loaded, (*elffile.Section).IsCode)
}

// redirectSharedLink keeps the way to the file in which dwz has put what several programs share. That file
// holds no addresses, and stays as it is. But a relative path to it starts at the file that holds the DWARF.
func (f *Files) redirectSharedLink(file *elffile.File, image *elfwrite.Image, o DebugOptions) {
	link, holder := file.SharedLink(), f.input
	if file.HasSeparateDWARF() {
		holder = o.InputDebugFile
	}
	if path := redirect(link.Path, holder.Path, cmp.Or(o.DebugFile, f.path)); path != link.Path {
		image.Of(link.Section).Set(link.Before, []byte(path), link.After)
	}
}

// redirect returns the path that leads from the file "to" where path leads from the file "from".
// A path that leads nowhere may be meant for the installed files, and stays.
func redirect(path, from, to string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	shared := filepath.Join(realFolder(from), path)
	relative, err := filepath.Rel(realFolder(to), shared)
	if _, missing := os.Stat(shared); missing != nil || err != nil || relative == filepath.Clean(path) {
		return path
	}
	return relative
}

// realFolder returns the folder in which a file really lies, or will lie.
func realFolder(path string) string {
	target, _ := paths.Follow(path)
	folder, _ := paths.Abs(paths.Folder(target))
	folder, _ = filepath.EvalSymlinks(folder)
	return folder
}
