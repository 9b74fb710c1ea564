package engine

import (
	"github.com/postlink/postlink/engine/internal/base/files"
)

// A program may allow nothing to move, as one does that hashes all its code. It is still an
// ordinary input: it trains to an empty profile, and optimizes to a copy of itself.

// needsRewrite reports whether the options change a file even if none of its code moves.
func (o *OptimizeOptions) needsRewrite() bool { return o.Strip || o.StripDebug || o.DebugFile != "" }

// copyInput writes the input as it is. Even its headers may be among the bytes that the program checks.
func (r *outputs) copyInput(path string) error {
	pending, err := files.Create(path, 0o600)
	if err != nil {
		return err
	}
	defer pending.Discard()
	if _, err := pending.Write(r.input.Data); err != nil {
		return files.Error(path, err)
	}
	return r.commit(pending, nil)
}
