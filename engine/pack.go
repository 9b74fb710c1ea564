package engine

import (
	"bytes"
	"context"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/rewrite/dwarf"
)

// PackSplitDWARF joins .dwo files into a package for [OptimizeOptions].DWP.
func PackSplitDWARF(ctx context.Context, dwos []string, output string) error {
	return run(ctx, Settings{}, output, func(j *operation) error {
		var packed bytes.Buffer
		if err := dwarf.Pack(ctx, &packed, dwos); err != nil {
			return err
		}
		return files.WriteMode(ctx, output, 0o644, packed.Bytes())
	})
}
