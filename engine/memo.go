package engine

import (
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/memo"
)

// openMemo joins the memos that the settings name.
func (j *operation) openMemo() error {
	paths, output := j.settings.Memos, j.settings.NewMemo
	if j.memo != nil || len(paths) == 0 && output == "" {
		return nil
	}
	if len(paths) > memo.MaxFiles {
		return fmt.Errorf("%s: is one of more than %d memos; give `postlink precompute` more inputs at a time", paths[0], memo.MaxFiles)
	}
	if output != "" {
		if err := j.Ledger.Write(output); err != nil {
			return err
		}
	}
	contents, files := make([][]byte, len(paths)), make([]*memo.File, len(paths))
	for i, path := range paths {
		m, err := j.Map(path)
		if err != nil {
			return err
		}
		contents[i] = m.Data
	}
	if err := j.Workers.Try(len(paths), func(_, i int) (err error) {
		if files[i], err = memo.Open(contents[i]); err != nil {
			return fmt.Errorf("%s: %w", paths[i], err)
		}
		return nil
	}); err != nil {
		return err
	}
	j.memo = memo.New(files, output != "")
	return nil
}

// closeMemo tells what was reused, and writes the new memo if the settings ask for one.
func (j *operation) closeMemo() error {
	if j.memo == nil {
		return nil
	}
	if j.settings.Reused != nil {
		j.settings.Reused(j.memo.Tally())
	}
	if j.settings.NewMemo == "" {
		return nil
	}
	return j.Write(j.settings.NewMemo, j.memo.Encode())
}
