package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/base/memo"
	"github.com/postlink/postlink/engine/internal/opt"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/program/objfile"
	"github.com/postlink/postlink/internal/ar"
)

// Precompute writes a memo of the work that needs no linked binary: the decoding of object files and static
// libraries, and the block orders of profiles. Inputs of any other kind, such as LLVM bitcode, add nothing.
// [Settings.Memos] takes the result.
func Precompute(ctx context.Context, inputs []string, output string, settings Settings) error {
	settings.NewMemo = output
	return run(ctx, settings, output, func(j *operation) error {
		if err := j.Stage("precompute"); err != nil {
			return err
		}
		if err := j.openMemo(); err != nil {
			return err
		}
		// A job keeps its inputs open, and there may be more of them than a process is allowed.
		const atOnce = 32
		for some := range slices.Chunk(inputs, atOnce) {
			if err := job.Run(ctx, j.Options, output, func(inner *job.Job) error {
				inner.Ledger = j.Ledger
				return precompute(inner, some, j.memo)
			}); err != nil {
				return err
			}
		}
		return nil
	})
}

func precompute(j *job.Job, inputs []string, into *memo.Memo) error {
	var objects [][]byte
	for _, path := range inputs {
		data, err := j.Read(path)
		if err != nil && !errors.Is(err, files.ErrEmpty) { // Linkers accept an empty file.
			return err
		}
		if !profile.Is(data) {
			objects = append(objects, objectsIn(data)...)
		} else if err := precomputeOrders(j, data, into); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	if err := j.Workers.Try(len(objects), func(_, i int) error {
		for _, linked := range objfile.Link(objects[i]) {
			index.Precompute(linked, into)
		}
		return j.Context.Err()
	}); err != nil {
		return err
	}
	return j.CheckInputs()
}

func precomputeOrders(j *job.Job, data []byte, into *memo.Memo) error {
	p, err := profile.Open(data)
	if err != nil {
		return err
	}
	return opt.PrecomputeOrders(p, into, j.Workers)
}

// objectsIn returns the members of a static library, or else the file itself.
func objectsIn(data []byte) (objects [][]byte) {
	for _, member := range ar.Members(bytes.NewReader(data)) {
		if _, offset, size := member.Outer(); offset+size <= int64(len(data)) {
			objects = append(objects, data[offset:offset+size])
		}
	}
	if objects == nil {
		return [][]byte{data}
	}
	return objects
}
