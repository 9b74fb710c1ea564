package engine

import (
	"errors"
	"fmt"

	"github.com/postlink/postlink/engine/internal/files"
	"github.com/postlink/postlink/engine/internal/output"
)

// companion is a file that belongs to the rewritten binary, and appears together with it.
type companion struct {
	path  string
	write func(file, binary *files.Pending, finished *output.Finished) error
}

func (r *rewrite) addCompanion(binary, path string, write func(file, binary *files.Pending, finished *output.Finished) error) error {
	taken := []string{binary}
	for _, c := range r.companions {
		taken = append(taken, c.path)
	}
	for _, other := range taken {
		if files.SamePlace(path, other) {
			return fmt.Errorf("%s: would be written twice; give each output a name of its own", path)
		}
	}
	r.companions = append(r.companions, companion{path, write})
	return r.refuseToOverwrite(path, nil)
}

// commit writes the companions, and then gives them and the binary their names.
func (r *rewrite) commit(binary *files.Pending, finished *output.Finished) error {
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
	if err := errors.Join(r.ctx.Err(), r.unchanged()); err != nil {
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
