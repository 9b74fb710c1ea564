package engine

import (
	"errors"
	"fmt"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/cfg"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/files"
	"github.com/postlink/postlink/engine/internal/goruntime"
	"github.com/postlink/postlink/engine/internal/index"
	"github.com/postlink/postlink/engine/internal/profile"
)

// binary is a mapped and indexed input.
type binary struct {
	*files.Mapping
	cfg.Program
	file *elffile.File
	// goProgram is nil if the binary has no Go in it.
	goProgram *goruntime.Program
}

// openELF maps an ELF file and checks its headers.
func (j *job) openELF(path string) (*files.Mapping, *elffile.File, error) {
	m, err := j.mapFile(path)
	if err != nil {
		return nil, nil, err
	}
	if profile.Is(m.Data) || index.Is(m.Data) {
		return nil, nil, fmt.Errorf("%s: is a profile or an index, where the binary belongs; are the operands swapped?", path)
	}
	file, err := elffile.Parse(m.Data)
	if err == nil {
		err = goruntime.RestoreSymbols(file)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, file, nil
}

// loadBinary opens a binary that is to be rewritten, with its index and unwind tables.
func (j *job) loadBinary(path string) (*binary, error) {
	if err := j.stage("index"); err != nil {
		return nil, err
	}
	m, file, err := j.openELF(path)
	if err != nil {
		return nil, err
	}
	if err := checkRewritable(file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	b := &binary{Mapping: m, file: file}
	if b.goProgram, err = goruntime.Read(file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var unwindErr error
	j.workers.Run(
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
			m.Release(s.Off, s.Size)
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
	case file.Section(".note.bolt_info") != nil:
		return errors.New("was rewritten by BOLT; name the binary that it was made from")
	}
	return nil
}
