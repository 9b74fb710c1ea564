package wrapper

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// linkWithRelocations runs the link so that its result can be trained and optimized.
func (t tool) linkWithRelocations(ctx context.Context, c *command) error {
	keep := c.dialect.forLinker("--emit-relocs")
	if !c.dropsSections || !t.usesGold(c) {
		return t.run(ctx, slices.Concat(c.args, keep), os.Stderr)
	}

	// gold crashes on --emit-relocs once it has dropped a section. Unused code costs only file
	// size, but it may refer to symbols that nothing defines: then the relocations have to go.
	var messages bytes.Buffer
	err := t.run(ctx, slices.Concat(c.args, keep, c.dialect.forLinker("--no-gc-sections", "--icf=none")), &messages)
	if err == nil || ctx.Err() != nil {
		_, _ = messages.WriteTo(os.Stderr)
		return err
	}
	if err := t.run(ctx, c.args, os.Stderr); err != nil {
		return err
	}
	warn("%s: gold cannot keep the relocations of this link, so optimizing gains less; link with lld or mold", c.output())
	return nil
}

func (t tool) linkAndOptimize(ctx context.Context, c *command, s settings, profile string) error {
	before, _ := os.Stat(c.output())
	err := t.linkWithRelocations(ctx, c)
	written := wasWritten(c.output(), before)
	switch {
	case err != nil:
		// As after a signal that came too late for the linker. Left there, the plain binary
		// would look up to date to the build tool.
		if written {
			remove(c.output())
		}
		return err
	case !written:
		// An option that we don't know stopped the driver. An older file is none of our business.
		warn("nothing is optimized: the command did not write %s", c.output())
		return nil
	}
	return t.finish(ctx, c, s, profile)
}

// wasWritten reports whether path is a file now, and not the one that it was before (nil for none).
func wasWritten(path string, before os.FileInfo) bool {
	now, err := os.Stat(path)
	return err == nil && now.Mode().IsRegular() &&
		(before == nil || !os.SameFile(before, now) || before.Size() != now.Size() || !before.ModTime().Equal(now.ModTime()))
}

// finish optimizes and strips the linked output. Meanwhile the plain binary is out of the way:
// left there by a kill, it would look up to date to the build tool.
func (t tool) finish(ctx context.Context, c *command, s settings, profile string) error {
	output := c.output()
	folder, err := os.MkdirTemp(filepath.Dir(output), ".postlink-")
	if err != nil {
		return errors.Join(err, os.Remove(output))
	}
	defer remove(folder)
	plain := filepath.Join(folder, filepath.Base(output))
	if err := os.Rename(output, plain); err != nil {
		return err
	}

	o := s.options
	o.Binary, o.Profile, o.Output = plain, profile, output
	o.Strip = o.Strip || c.strip == stripAll
	o.StripDebug = o.StripDebug || c.strip == stripDebug
	if err = optimize(ctx, s.cache, o); err == nil {
		return nil
	}
	// Speak of the file that the user knows.
	err = errors.New(strings.ReplaceAll(err.Error(), plain, output))
	if !s.keepPlain || ctx.Err() != nil {
		return err
	}
	warn("%s is not optimized: %v", output, err)
	if c.strip != stripNothing {
		return t.run(ctx, t.args, os.Stderr)
	}
	return os.Rename(plain, output)
}
