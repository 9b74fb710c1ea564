package engine

import (
	"context"
	"encoding/hex"
	"errors"

	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/golang"
)

// IsUnknownGo reports whether a binary was refused only because a release of Go built it that postlink does not know.
func IsUnknownGo(err error) bool { return errors.Is(err, golang.ErrUnknownRelease) }

// WriteIndex stores the index of a binary, which spares later operations the work of making it.
func WriteIndex(ctx context.Context, binary, output string, settings Settings) error {
	// An index serves every later run, whatever that skips.
	settings.SkipFuncs = nil
	return run(ctx, settings, binary, func(j *operation) error {
		if err := j.Ledger.Write(output); err != nil {
			return err
		}
		b, err := j.loadBinary(binary)
		if err != nil {
			return err
		}
		return j.Write(output, b.Index.Encode(j.Workers)...)
	})
}

// Checksum returns what ties an index to its binary.
func Checksum(binary string) (sum string, err error) {
	err = run(context.Background(), Settings{}, binary, func(j *operation) error {
		m, err := j.Map(binary)
		if err == nil {
			checksum := elffile.Sum(j.Workers, m.Data)
			sum = hex.EncodeToString(checksum[:])
		}
		return err
	})
	return sum, err
}
