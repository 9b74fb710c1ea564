package output

import (
	"bytes"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/dwarf"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
	"github.com/postlink/postlink/internal/paths"
)

// DebugOptions say what becomes of the debug information and the symbols. StripDebug and StripSymbols
// take them out of the binary, and DebugFile, if set, gets them.
type DebugOptions struct {
	StripDebug, StripSymbols bool
	DebugFile, DWP, SpareDWO string
	FixedDWO                 bool
	// InputDebugFile is the input's separate debug file, or nil.
	InputDebugFile *files.Mapping
}

// UpdateDebug strips the image as asked, and makes the debug information follow the moves if any file will hold it.
func (f *Files) UpdateDebug(x *index.Index, image *elfwrite.Image, moves *addrmap.Map, o DebugOptions) error {
	f.strip(x, image, o)
	if o.StripDebug && o.DebugFile == "" || len(dwarf.Sections(x.File)) == 0 {
		return nil
	}
	if err := f.job.Stage("debug"); err != nil {
		return err
	}
	f.redirectSharedLink(x.File, image, o)
	// The names of the .dwo files turn up only as the units are read, so only then can one be found to clash with an output.
	var clash atomic.Pointer[error]
	source := dwarf.Rewrite{Index: x, Moves: moves, Package: program.FindPackage(f.input.Path, o.DWP), Folder: paths.Folder(f.input.Path), Spare: o.SpareDWO, FixedUnits: o.FixedDWO, Output: f.path, Workers: f.job.Workers}
	if o.FixedDWO {
		source.Package = ""
	}
	source.Needs = func(dwo string) {
		if err := f.job.Ledger.Read(dwo); err != nil {
			clash.Store(&err)
		}
	}
	split, err := dwarf.Update(f.job.Context, source, image)
	switch {
	case f.job.Context.Err() != nil:
		return f.job.Context.Err()
	case clash.Load() != nil:
		return *clash.Load()
	case err != nil:
		return fmt.Errorf("%s: has debug information that can't be updated (%w); to do without it, use --strip-debug", f.input.Path, err)
	case len(split) > 0 && split[0].Path == "":
		return f.addPackage(o, split[0])
	}
	f.splitFiles = split
	for _, file := range split {
		if err := f.job.Ledger.Write(file.Path); err != nil {
			return err
		}
	}
	return nil
}

// addPackage has the updated package written beside the output. It replaces the old one only if the binary does.
func (f *Files) addPackage(o DebugOptions, updated dwarf.SplitFile) error {
	target, err := files.Target(f.path)
	if err != nil {
		return err
	}
	path, old := target+program.PackageSuffix, program.FindPackage(f.input.Path, o.DWP)
	if !files.SamePlace(f.input.Path, f.path) || o.DWP != "" && !files.SamePlace(old, path) {
		f.addCompanion(path, func(file, _ *files.Pending, _ *elfwrite.Written) error { return updated.Write(file) })
		return f.job.Ledger.Write(path)
	}
	m, err := f.job.Map(old)
	if err != nil {
		return err
	}
	f.addCompanion(old, func(file, _ *files.Pending, _ *elfwrite.Written) error {
		if err := updated.Write(file); err != nil {
			return err
		}
		return f.inherit(file, m)
	})
	return f.job.Ledger.Rewrite(old, old)
}

// writeSplitFiles writes the new .dwo files. Unlike the companions, each takes its name at once: there may be
// too many to keep open, and no other binary refers to those names.
func (f *Files) writeSplitFiles() error {
	return f.job.Workers.Try(len(f.splitFiles), func(_, i int) error {
		var content bytes.Buffer
		if err := f.splitFiles[i].Write(&content); err != nil {
			return err
		}
		return files.Write(f.splitFiles[i].Path, content.Bytes())
	})
}

// strip takes out of the output what the options don't want there.
func (f *Files) strip(x *index.Index, image *elfwrite.Image, o DebugOptions) {
	if o.StripDebug {
		for _, section := range dwarf.Sections(x.File) {
			image.Of(section).Strip()
		}
	}
	if o.StripSymbols {
		image.StripSymbols()
	}
	if o.DebugFile == "" {
		return
	}
	image.LinkDebugFile(filepath.Base(o.DebugFile))
	f.addCompanion(o.DebugFile, func(file, binary *files.Pending, written *elfwrite.Written) error {
		return written.WriteDebugFile(file, binary)
	})
}
