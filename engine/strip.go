package engine

import (
	"context"
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/linkstore"
	"github.com/postlink/postlink/engine/internal/rewrite/strip"
)

// StripOptions say what Strip leaves out.
type StripOptions = strip.Options

// Strip writes a binary without what a linker's strip options leave out. Output may be binary.
func Strip(ctx context.Context, binary, output string, o StripOptions) error {
	return run(ctx, Settings{}, binary, func(j *operation) error {
		m, file, err := j.mapELF(binary)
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

// mapELF maps an ELF file as it is, with no look for its unstripped link.
func (j *operation) mapELF(path string) (*files.Mapping, *elffile.File, error) {
	m, err := j.Map(path)
	if err != nil {
		return nil, nil, err
	}
	file, err := elffile.Parse(m.Data)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, file, nil
}

// useKeptLink puts the unstripped link in the place of a binary that postlink-cc stripped.
func (j *operation) useKeptLink(b *binary) error {
	path := linkstore.Find(b.Path, b.Data)
	if path == "" {
		return nil
	}
	m, file, err := j.mapELF(path)
	if err != nil {
		return fmt.Errorf("%s: its unstripped link can't be read; link it again (%w)", b.Path, err)
	}
	b.content, b.file = m, file
	shipped, err := elffile.Parse(b.Data)
	b.hidesSymbols = err != nil || countFunctions(shipped) < countFunctions(file)
	return nil
}

func countFunctions(file *elffile.File) (count int) {
	for i := range file.Symbols.List {
		if file.Symbols.List[i].IsFunction() && file.Symbols.HasName(uint32(i)) {
			count++
		}
	}
	return count
}
