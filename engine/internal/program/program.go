// Package program loads a linked binary. It is the first phase of every operation.
//
// What later phases need to know of a binary comes from several places that depend on each other:
// a stripped binary may have its symbols in a kept link, a debug file or Go's tables, the index needs
// Go's tables and may be stored already, and the user may rule out functions by name. [Load] puts these
// together once, into a [Program] that later phases only read.
//
//	mapped file -> Open -> Binary -> Load -> Program
//	                 |                 |
//	       linkstore, debug file   golang, index, unwind
//
// Package index finds the functions and every reference to them. Package cfg divides one function
// into blocks, and is run on demand, since most functions of a large program never need it.
package program

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/base/memo"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/golang"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Program is a binary with all that is known of it before a profile is read.
type Program struct {
	Binary
	cfg.Input
	// Go is nil if the binary has no Go in it.
	Go *golang.Program
}

// Options say how to load a program.
type Options struct {
	// IndexPath, if set, is a stored index of the binary. One of an older format is ignored.
	IndexPath string
	// Memo, if set, spares some of the work of building an index.
	Memo *memo.Memo
	// Package, if set, holds the split DWARF, in place of the package beside the binary.
	Package string
	// SkipFuncs are regular expressions. No byte of a function changes if one matches the whole of its name.
	SkipFuncs []string
}

// Load reads a binary that is to be rewritten, or that a profile is for.
func Load(j *job.Job, b *Binary, options Options) (*Program, error) {
	if err := checkRewritable(b.File); err != nil {
		return nil, fmt.Errorf("%s: %w", b.Path, err)
	}
	if err := b.NeedSymbols(); err != nil {
		return nil, err
	}
	p, err := read(j, b, options)
	if err != nil {
		return nil, err
	}
	b.releaseRelocations()
	p.Package = cmp.Or(options.Package, p.Package)
	if len(options.SkipFuncs) > 0 {
		if p.Skip, err = findSkipped(j, p.Index, options.SkipFuncs); err != nil {
			return nil, err
		}
		p.Index = p.Index.Skipping(p.Skip)
	}
	return p, nil
}

// LoadRestored is Load for the input of an optimized binary, which was rebuilt in memory from that binary.
func LoadRestored(j *job.Job, optimized *Binary, input *elffile.File) (*Program, error) {
	if err := golang.RestoreSymbols(input); err != nil {
		return nil, fmt.Errorf("%s: %w", optimized.Path, err)
	}
	restored := *optimized
	restored.File = input
	return read(j, &restored, Options{})
}

// read gathers what depends on the binary alone.
func read(j *job.Job, b *Binary, options Options) (*Program, error) {
	goProgram, err := golang.Read(b.File)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", b.Path, err)
	}
	p := &Program{Binary: *b, Go: goProgram}
	var indexErr, unwindErr error
	j.Workers.Run(
		func() { p.Index, indexErr = loadIndex(j, b, goProgram, options) },
		func() { p.Unwind, unwindErr = cfg.ReadUnwind(b.File) },
	)
	if indexErr != nil {
		return nil, indexErr
	}
	if unwindErr != nil {
		return nil, fmt.Errorf("%s: %w", b.Path, unwindErr)
	}
	return p, nil
}

// loadIndex opens the stored index, or builds one if there is none of today's format.
func loadIndex(j *job.Job, b *Binary, goProgram *golang.Program, options Options) (*index.Index, error) {
	if path := options.IndexPath; path != "" {
		m, err := j.Map(path)
		if err != nil {
			return nil, err
		}
		x, err := index.Open(m.Data, b.File, j.Workers)
		if err == nil {
			return x, nil
		}
		if !errors.Is(err, index.ErrOutdated) {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	x, err := index.Build(b.File, goProgram.Describe(j.Workers), options.Memo, j.Workers)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", b.Path, err)
	}
	return x, nil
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
