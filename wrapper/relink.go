package wrapper

import (
	"context"
	"encoding/json"
	"os"

	"github.com/postlink/postlink/engine"
)

// The Bazel rules link, optimize and strip in separate actions, and start the wrapper for two of them:
//
//	postlink-cc --strip-later=FILE DRIVER ARGS...   links unstripped, and notes in FILE how ARGS strip
//	postlink-cc --strip-as=FILE BINARY OUTPUT       strips the optimized binary that way
const (
	stripLaterOption = "--strip-later="
	stripAsOption    = "--strip-as="
)

func writeStripOptions(path string, o engine.StripOptions) error {
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o666)
}

func stripAs(ctx context.Context, path, binary, output string) error {
	var o engine.StripOptions
	if err := readJSON(path, &o); err != nil {
		return err
	}
	return stripOptimized(ctx, binary, output, o)
}
