package engine

import (
	"context"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/linkstore"
	"github.com/postlink/postlink/engine/internal/rewrite/strip"
)

// StripOptions say what Strip leaves out. The relocations of sections that are not loaded always go.
type StripOptions struct {
	// Debug is the debug information, and Symbols the whole symbol table.
	Debug, Symbols bool
	// Labels are the assembler's own symbols, whose names start with ".L".
	Labels bool
	// Relocations are those that --emit-relocs kept. If they stay, a symbol that is left out only loses its name.
	Relocations bool
	// SectionHeaders is the section table, with every section that is not loaded.
	SectionHeaders bool
	// Retain, unless it is nil, names the only symbols that stay.
	Retain []string
	// NewBuildID derives the build ID from what is left. The linker's also depends on what is
	// left out, such as the paths in the debug information.
	NewBuildID bool
}

// Strip writes a binary without what a linker's strip options leave out. Output may be binary.
func Strip(ctx context.Context, binary, output string, o StripOptions) error {
	return run(ctx, Settings{}, binary, func(j *operation) error {
		m, file, err := program.MapELF(j.Job, binary)
		if err != nil {
			return err
		}
		return files.WriteMode(ctx, output, m.Info.Mode().Perm(), strip.File(file, strip.Options(o)).Parts...)
	})
}

// KeepLink stores binary, so that other operations read it when they are given stripped, or any
// copy of that. The two are the same link, and stripped will be installed at path.
func KeepLink(ctx context.Context, binary, stripped, path string) error {
	limit, err := linkstore.Limit()
	if limit == 0 {
		return err
	}
	return run(ctx, Settings{}, binary, func(j *operation) error {
		m, err := j.Map(binary)
		if err != nil {
			return err
		}
		file, err := elffile.Parse(m.Data)
		if err != nil {
			return nil // No operation would take it, as when it is for another machine.
		}
		if m, err = j.Map(stripped); err != nil {
			return err
		}
		return linkstore.Add(path, m.Data, strip.ToKeep(file, m.Data), limit)
	})
}
