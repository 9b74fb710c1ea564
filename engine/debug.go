package engine

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/debuginfo"
	"github.com/postlink/postlink/engine/internal/files"
	"github.com/postlink/postlink/engine/internal/output"
)

// updateDebug makes the debug information follow the moves, unless no file will hold it.
func (r *rewrite) updateDebug(o *OptimizeOptions, moves *addrmap.Map) error {
	if err := r.strip(o); err != nil || (o.Strip || o.StripDebug) && o.DebugFile == "" || len(debuginfo.Sections(r.input.file)) == 0 {
		return err
	}
	if err := r.stage("debug"); err != nil {
		return err
	}
	source := debuginfo.Rewrite{Index: r.input.Index, Moves: moves, Package: o.DWP, Folder: filepath.Dir(o.Binary), Spare: o.SpareDWO, Output: o.Output, Workers: r.workers}
	if _, err := os.Stat(o.Binary + packageSuffix); err == nil && o.DWP == "" {
		source.Package = o.Binary + packageSuffix
	}
	split, err := debuginfo.Update(r.ctx, source, r.image)
	switch {
	case r.ctx.Err() != nil:
		return r.ctx.Err()
	case err != nil:
		return fmt.Errorf("%s: has debug information that can't be updated (%w); to do without it, use --strip-debug", o.Binary, err)
	case len(split) == 0 || split[0].Path != "":
		r.splitFiles = split
		return nil
	}
	path := o.Output + packageSuffix
	if files.SamePlace(path, source.Package) && !r.input.IsAt(o.Output) {
		return fmt.Errorf("%s: is an input, and would be overwritten; name another output", path)
	}
	return r.addCompanion(o.Output, path, func(file, _ *files.Pending, _ *output.Finished) error { return split[0].Write(file) })
}

// writeSplitFiles writes the new .dwo files. They are too many to keep open, and mean nothing to any other binary.
func (r *rewrite) writeSplitFiles() error {
	return r.workers.Try(len(r.splitFiles), func(_, i int) error {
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
func (r *rewrite) strip(o *OptimizeOptions) error {
	if o.Strip || o.StripDebug || o.DebugFile != "" {
		for _, section := range debuginfo.Sections(r.input.file) {
			r.image.Of(section).Strip()
		}
	}
	if o.Strip {
		r.image.StripSymbols()
	}
	if o.DebugFile == "" {
		return nil
	}
	r.image.LinkDebugFile(filepath.Base(o.DebugFile))
	return r.addCompanion(o.Output, o.DebugFile, func(file, binary *files.Pending, finished *output.Finished) error {
		return finished.WriteDebugFile(file, binary)
	})
}
