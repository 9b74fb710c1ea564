package program

import (
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/golang"
	"github.com/postlink/postlink/engine/internal/program/linkstore"
)

// Binary is an ELF file with the best symbols that can be had for it.
type Binary struct {
	// Mapping is the file that the user named.
	*files.Mapping
	// File is parsed from that, or from its unstripped link if postlink-cc stripped it.
	File *elffile.File
	// HidesSymbols says that File has symbols which the user had stripped, so the output must not have them.
	HidesSymbols bool
	// DebugFile is the separate debug file from which File has sections, or nil.
	DebugFile *files.Mapping
	// DebugFileErr says why there is none, if the binary links to one or a wrong one was found.
	DebugFileErr error
	// Package is the path of the package that holds its split DWARF, or empty.
	Package string

	// content is the mapping that File points into.
	content *files.Mapping
}

// Open parses a mapped binary and checks its headers. debugPath, if set, is its debug file or a folder of such files.
func Open(j *job.Job, m *files.Mapping, debugPath string) (*Binary, error) {
	b := &Binary{Mapping: m, content: m, Package: FindPackage(m.Path, "")}
	var err error
	if link := linkstore.Find(m.Path, m.Data); link != "" {
		if b.content, b.File, err = MapELF(j, link); err != nil {
			return nil, fmt.Errorf("%s: its unstripped link can't be read; link it again (%w)", m.Path, err)
		}
		stripped, err := elffile.Parse(m.Data)
		b.HidesSymbols = err != nil || stripped.CountFunctions() < b.File.CountFunctions()
	} else if b.File, err = elffile.Parse(m.Data); err != nil {
		return nil, fmt.Errorf("%s: %w", m.Path, err)
	}
	if err := b.joinDebugFile(j, debugPath); err != nil {
		return nil, err
	}
	if err := golang.RestoreSymbols(b.File); err != nil {
		return nil, fmt.Errorf("%s: %w", m.Path, err)
	}
	return b, nil
}

// NeedSymbols fails if the binary is left without symbols because its debug file is missing or wrong.
func (b *Binary) NeedSymbols() error {
	if len(b.File.Symbols.List) == 0 && b.DebugFileErr != nil {
		return fmt.Errorf("%s: has no symbol table, and %w; name the right one with --input-debug-file", b.Path, b.DebugFileErr)
	}
	return nil
}

// MapELF maps and parses an ELF file as it is, without looking for its symbols elsewhere.
func MapELF(j *job.Job, path string) (*files.Mapping, *elffile.File, error) {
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

// releaseRelocations gives back the memory of the static relocations, which are large and have been read into the index.
func (b *Binary) releaseRelocations() {
	for i := range b.File.Sections {
		if s := &b.File.Sections[i]; s.IsStaticRelocations() && s.Separate {
			b.DebugFile.Release(s.Off, s.Size)
		} else if s.IsStaticRelocations() {
			b.content.Release(s.Off, s.Size)
		}
	}
}
