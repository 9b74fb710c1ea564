package engine

import (
	"errors"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
)

// companion is a file that belongs to the rewritten binary, and appears together with it.
type companion struct {
	path  string
	write func(file, binary *files.Pending, finished *elfwrite.Finished) error
}

// addCompanion has a file written that is in the ledger.
func (r *rewrite) addCompanion(path string, write func(file, binary *files.Pending, finished *elfwrite.Finished) error) {
	r.companions = append(r.companions, companion{path, write})
}

// inherit gives a finished output the attributes of the input that it was made from.
func (r *rewrite) inherit(file *files.Pending, input *files.Mapping) error {
	lost, err := file.Inherit(input)
	if len(lost) > 0 {
		r.Warn("%s: lost its %s, which this user can't set; set them again, or optimize as root", input.Path, strings.Join(lost, ", "))
	}
	return err
}

// commit writes the companions, and then gives them and the binary their names.
func (r *rewrite) commit(binary *files.Pending, finished *elfwrite.Finished) error {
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
