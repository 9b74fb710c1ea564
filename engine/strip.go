package engine

import (
	"context"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/linkstore"
	"github.com/postlink/postlink/engine/internal/rewrite/strip"
)

// StripOptions say what Strip leaves out.
type StripOptions = strip.Options

// Strip writes a binary without what a linker's strip options leave out. Output may be binary.
func Strip(ctx context.Context, binary, output string, o StripOptions) error {
	return run(ctx, Settings{}, binary, func(j *operation) error {
		m, file, err := program.MapELF(j.Job, binary)
		if err != nil {
			return err
		}
		pending, err := files.Create(output, m.Info.Mode().Perm())
		if err != nil {
			return err
		}
		defer pending.Discard()
		for _, part := range strip.File(file, o).Parts {
			if _, err := pending.Write(part); err != nil {
				return files.Error(output, err)
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		return pending.Commit()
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
		// Without section headers, it can't be parsed.
		shipped, _ := elffile.Parse(m.Data)
		// Training needs no debug information, which is most of a link's size.
		link := strip.File(file, StripOptions{Debug: shipped == nil || shipped.Section(".debug_info") == nil})
		if shipped != nil {
			// Samples of the stripped program name it by its build ID.
			id, _ := shipped.BuildID()
			copy(link.BuildID, id.Desc)
		}
		return linkstore.Add(path, m.Data, link.Parts, limit)
	})
}
