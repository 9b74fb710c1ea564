package engine

import (
	"errors"
	"fmt"
	"strings"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/rewrite"
	"github.com/postlink/postlink/engine/internal/rewrite/dwarf"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
)

// outputs is a rewritten binary and the files that go with it, on their way to the disk.
type outputs struct {
	*operation
	input *binary
	image *elfwrite.Image

	companions []companion
	splitFiles []dwarf.SplitFile
}

func (j *operation) newOutputs(b *binary, image *elfwrite.Image) *outputs {
	return &outputs{operation: j, input: b, image: image}
}

func (b *binary) rewriteInput() rewrite.Input {
	return rewrite.Input{Index: b.Index, Unwind: b.Unwind, Go: b.goProgram}
}

// companion is a file that belongs to the rewritten binary, and appears together with it.
type companion struct {
	path  string
	write func(file, binary *files.Pending, finished *elfwrite.Finished) error
}

// addCompanion has a file written that is in the ledger.
func (r *outputs) addCompanion(path string, write func(file, binary *files.Pending, finished *elfwrite.Finished) error) {
	r.companions = append(r.companions, companion{path, write})
}

// inherit gives a finished output the attributes of the input that it was made from.
func (r *outputs) inherit(file *files.Pending, input *files.Mapping) error {
	lost, err := file.Inherit(input)
	if len(lost) > 0 {
		r.Warn("%s: lost its %s, which this user can't set; set them again, or optimize as root", input.Path, strings.Join(lost, ", "))
	}
	return err
}

// commit writes the companions, and then gives them and the binary their names.
func (r *outputs) commit(binary *files.Pending, finished *elfwrite.Finished) error {
	var all []*files.Pending
	for _, c := range r.companions {
		pending, err := files.Create(c.path, 0o644)
		if err != nil {
			return err
		}
		defer pending.Discard()
		if err := c.write(pending, binary, finished); err != nil {
			return files.Error(c.path, err)
		}
		all = append(all, pending)
	}
	if err := errors.Join(r.Context.Err(), r.CheckInputs(), r.inherit(binary, r.input.Mapping)); err != nil {
		return err
	}
	if err := r.writeSplitFiles(); err != nil {
		return err
	}
	for _, pending := range append(all, binary) {
		if err := pending.Commit(); err != nil {
			return err
		}
	}
	return nil
}

// write stores the image at path, which must be in the ledger. If check is set, it must first pass the finished file.
func (r *outputs) write(path string, moves *addrmap.Map, check func(written string) error) error {
	if err := r.Stage("write"); err != nil {
		return err
	}
	finished, err := r.image.Finish(moves)
	if err != nil {
		return fmt.Errorf("%s: %w", r.input.Path, err)
	}
	pending, err := files.Create(path, 0o600)
	if err != nil {
		return err
	}
	defer pending.Discard()
	if err := finished.Write(r.Context, pending); err != nil {
		return files.Error(path, err)
	}
	if check != nil {
		if err := check(pending.Name()); err != nil {
			return err
		}
	}
	return r.commit(pending, finished)
}
