package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/verify"
)

// Proof counts what a verification has covered.
type Proof struct {
	// Functions counts those that have moved. Instructions and JumpTables count what they hold.
	Functions, Instructions, JumpTables int
}

// Verify proves, without running either, that optimized behaves as the binary that it was made from.
func Verify(ctx context.Context, binary, optimized string, settings Settings) (proof *Proof, err error) {
	err = run(ctx, settings, optimized, func(j *operation) error {
		proof, err = j.verify(binary, optimized)
		return err
	})
	return proof, err
}

func (j *operation) verify(binary, optimized string) (*Proof, error) {
	if err := j.Stage("verify"); err != nil {
		return nil, err
	}
	original, err := j.openBinary(binary, j.settings.InputDebugFile)
	if err == nil {
		err = original.NeedSymbols()
	}
	if err != nil {
		return nil, err
	}
	rewritten, err := j.openBinary(optimized, "")
	if err != nil {
		return nil, err
	}
	in, out := original.File, rewritten.File
	input, claim, err := j.readForProof(in, out)
	switch {
	case in.Section(addrmap.NoteSection) != nil:
		return nil, fmt.Errorf("%s: was written by postlink; name the original first, and the optimized binary second", binary)
	case len(in.Symbols.List) == 0:
		return nil, fmt.Errorf("%s: has no symbol table; name the original as it was before stripping, or its debug file with --input-debug-file", binary)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", optimized, err)
	case claim == nil && !original.IsAt(optimized) && bytes.Equal(in.Data, out.Data): // nothing could move
		return &Proof{}, nil
	case claim == nil:
		return nil, fmt.Errorf("%s: has no address map; name a file as 'postlink optimize' wrote it", optimized)
	case claim.Instrumented:
		return nil, fmt.Errorf("%s: is an instrumented binary; only optimized ones can be verified", optimized)
	}
	summary, err := verify.Check(j.Context, input, out, claim, j.Workers)
	switch {
	case errors.Is(err, verify.ErrUnrelated):
		return nil, fmt.Errorf("%s: was not made from %s (%w); name its own original", optimized, binary, err)
	case err != nil:
		return nil, fmt.Errorf("%s: is no faithful rewrite of %s: %w", optimized, binary, err)
	}
	return &Proof{summary.Functions, summary.Instructions, summary.Tables}, j.CheckInputs()
}

// readForProof reads the input beside the output's address map, which one thread must decode alone.
func (j *operation) readForProof(in, out *elffile.File) (input *verify.Original, claim *addrmap.Map, err error) {
	others := parallel.Workers(max(j.Workers.Count()-1, 1))
	j.Workers.Run(func() { claim, err = addrmap.Read(out) }, func() { input = verify.Read(in, others) })
	return input, claim, err
}

// verifier returns the check that a rewrite of b must pass before it takes its name, or nil if none was asked for.
func (j *operation) verifier(b *program.Program, wanted bool) func(written string) error {
	if !wanted {
		return nil
	}
	return func(written string) error {
		if err := j.Stage("verify"); err != nil {
			return err
		}
		// The new code is on the disk, and the proof can have its memory.
		runtime.GC()
		err := j.verifyWritten(b.File, written)
		if err != nil && j.Context.Err() == nil {
			return fmt.Errorf("%s: its rewrite failed verification, and was not written: %w; please report this, and meanwhile try --skip-funcs", b.Path, err)
		}
		return err
	}
}

// verifyWritten reads the output back from the disk, so that the proof covers the writing too.
func (j *operation) verifyWritten(in *elffile.File, written string) error {
	m, err := files.Map(written)
	if err != nil {
		return err
	}
	defer m.Close()
	out, err := elffile.Parse(m.Data)
	if err != nil {
		return fmt.Errorf("it %w", err)
	}
	input, claim, err := j.readForProof(in, out)
	if err != nil || claim == nil {
		return errors.New("its address map can't be read")
	}
	_, err = verify.Check(j.Context, input, out, claim, j.Workers)
	return err
}
