package engine

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/rewrite/dwarf"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
	"github.com/postlink/postlink/internal/paths"
)

// updateDebug makes the debug information follow the moves, unless no file will hold it.
func (r *outputs) updateDebug(o *OptimizeOptions, moves *addrmap.Map) error {
	r.strip(o)
	if (o.Strip || o.StripDebug) && o.DebugFile == "" || len(dwarf.Sections(r.input.file)) == 0 {
		return nil
	}
	if err := r.Stage("debug"); err != nil {
		return err
	}
	// Which .dwo files are inputs shows only as their units are read.
	var clash atomic.Pointer[error]
	source := dwarf.Rewrite{Index: r.input.Index, Moves: moves, Package: o.inputPackage(), Folder: paths.Folder(o.Binary), Spare: o.SpareDWO, Output: o.Output, Workers: r.Workers}
	source.Needs = func(dwo string) {
		if err := r.Ledger.Read(dwo); err != nil {
			clash.Store(&err)
		}
	}
	split, err := dwarf.Update(r.Context, source, r.image)
	switch {
	case r.Context.Err() != nil:
		return r.Context.Err()
	case clash.Load() != nil:
		return *clash.Load()
	case err != nil:
		return fmt.Errorf("%s: has debug information that can't be updated (%w); to do without it, use --strip-debug", o.Binary, err)
	case len(split) > 0 && split[0].Path == "":
		return r.addPackage(o, split[0])
	}
	r.splitFiles = split
	for _, file := range split {
		if err := r.Ledger.Write(file.Path); err != nil {
			return err
		}
	}
	return nil
}

// inputPackage returns the path of the binary's package of split DWARF, or "" if it has none.
func (o *OptimizeOptions) inputPackage() string {
	if o.DWP != "" {
		return o.DWP
	}
	// Debuggers look beside a symbolic link, and beside the file behind it.
	target, _ := files.Target(o.Binary)
	for _, binary := range []string{o.Binary, cmp.Or(target, o.Binary)} {
		if _, err := os.Stat(binary + packageSuffix); err == nil {
			return binary + packageSuffix
		}
	}
	return ""
}

// addPackage has the updated package written beside the output. It replaces the old one only if the binary does.
func (r *outputs) addPackage(o *OptimizeOptions, updated dwarf.SplitFile) error {
	target, err := files.Target(o.Output)
	if err != nil {
		return err
	}
	path, old := target+packageSuffix, o.inputPackage()
	if !files.SamePlace(o.Binary, o.Output) || o.DWP != "" && !files.SamePlace(old, path) {
		r.addCompanion(path, func(file, _ *files.Pending, _ *elfwrite.Finished) error { return updated.Write(file) })
		return r.Ledger.Write(path)
	}
	m, err := r.Map(old)
	if err != nil {
		return err
	}
	r.addCompanion(old, func(file, _ *files.Pending, _ *elfwrite.Finished) error {
		if err := updated.Write(file); err != nil {
			return err
		}
		return r.inherit(file, m)
	})
	return r.Ledger.Rewrite(old, old)
}

// writeSplitFiles writes the new .dwo files. They are too many to keep open, and mean nothing to any other binary.
func (r *outputs) writeSplitFiles() error {
	return r.Workers.Try(len(r.splitFiles), func(_, i int) error {
		var content bytes.Buffer
		if err := r.splitFiles[i].Write(&content); err != nil {
			return err
		}
		return files.Write(r.splitFiles[i].Path, content.Bytes())
	})
}

// packageSuffix makes the name under which debuggers look for a binary's split DWARF.
const packageSuffix = ".dwp"

// strip takes out of the output what the options don't want there.
func (r *outputs) strip(o *OptimizeOptions) {
	if o.Strip || o.StripDebug || o.DebugFile != "" {
		for _, section := range dwarf.Sections(r.input.file) {
			r.image.Of(section).Strip()
		}
	}
	if o.Strip || r.input.hidesSymbols {
		r.image.StripSymbols()
	}
	if o.DebugFile == "" {
		return
	}
	r.image.LinkDebugFile(filepath.Base(o.DebugFile))
	r.addCompanion(o.DebugFile, func(file, binary *files.Pending, finished *elfwrite.Finished) error {
		return finished.WriteDebugFile(file, binary)
	})
}
