package engine

import (
	"errors"
	"fmt"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/golang"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// binary is a mapped and indexed input.
type binary struct {
	*files.Mapping
	cfg.Input
	file *elffile.File
	// content holds file. It is the Mapping, or for a binary that postlink-cc stripped, its unstripped link.
	content *files.Mapping
	// hidesSymbols says that the link has symbols that were stripped, and that optimizing must not bring back.
	hidesSymbols bool
	// goProgram is nil if the binary has no Go in it.
	goProgram *golang.Program
}

// openELF maps an ELF file and checks its headers.
func (j *operation) openELF(path string) (*files.Mapping, *elffile.File, error) {
	b, err := j.openBinary(path)
	if err != nil {
		return nil, nil, err
	}
	return b.Mapping, b.file, nil
}

// openBinary returns a binary that has no index yet.
func (j *operation) openBinary(path string) (*binary, error) {
	m, err := j.Map(path)
	if err != nil {
		return nil, err
	}
	if profile.Is(m.Data) || index.Is(m.Data) {
		return nil, fmt.Errorf("%s: is a profile or an index, where the binary belongs; are the operands swapped?", path)
	}
	b := &binary{Mapping: m, content: m}
	if err := j.useKeptLink(b); err != nil {
		return nil, err
	}
	if b.file == nil {
		b.file, err = elffile.Parse(m.Data)
	}
	if err == nil {
		err = golang.RestoreSymbols(b.file)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return b, nil
}

// loadBinary opens a binary that is to be rewritten, with its index and unwind tables.
func (j *operation) loadBinary(path string) (*binary, error) {
	if err := j.Stage("index"); err != nil {
		return nil, err
	}
	b, err := j.openBinary(path)
	if err != nil {
		return nil, err
	}
	file := b.file
	if err := checkRewritable(file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if b.goProgram, err = golang.Read(file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var unwindErr error
	j.Workers.Run(
		func() { b.Index, err = j.loadIndex(b) },
		func() { b.Unwind, unwindErr = cfg.ReadUnwind(file) },
	)
	if err != nil {
		return nil, err
	}
	if unwindErr != nil {
		return nil, fmt.Errorf("%s: %w", path, unwindErr)
	}
	for i := range file.Sections {
		if s := &file.Sections[i]; s.IsStaticRelocations() {
			b.content.Release(s.Off, s.Size)
		}
	}
	return b, j.skip(b)
}

// checkRewritable refuses the kinds of file that would come out wrong.
func checkRewritable(file *elffile.File) error {
	switch moves, err := addrmap.Read(file); {
	case moves != nil && moves.Instrumented:
		return errors.New("is an instrumented binary; name the one that it was made from, or if a 'train --in-place' was killed, run that again")
	case moves != nil || err != nil:
		return errors.New("is already optimized; name the binary that it was made from, or link it again")
	case file.Base != 0:
		return errors.New("is loaded above 2 GiB, out of the reach of moved code; link it lower")
	case file.Section(".note.bolt_info") != nil:
		return errors.New("was rewritten by BOLT; name the binary that it was made from")
	}
	return nil
}
