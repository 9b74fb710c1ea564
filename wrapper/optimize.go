package wrapper

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/postlink/postlink/engine"
)

// optimize rewrites a binary, with the help of the cache if there is one. Whatever goes wrong with
// that help, the outcome is that of a run without it. target is the file that the user's link makes.
func optimize(ctx context.Context, c *cache, target string, o engine.OptimizeOptions) (*engine.Report, error) {
	if c != nil && o.Index == "" {
		defer c.trim()
		if report, err := optimizeWithCache(ctx, c, target, o); err == nil || ctx.Err() != nil {
			return report, err
		}
	}
	return engine.Optimize(ctx, o)
}

func optimizeWithCache(ctx context.Context, c *cache, target string, o engine.OptimizeOptions) (_ *engine.Report, err error) {
	checksum, err := engine.Checksum(o.Binary)
	if err != nil {
		return nil, err
	}
	// A version would not tell apart two builds from an edited checkout.
	build, err := digest(ownPath())
	if err != nil {
		return nil, err
	}
	if target, err = filepath.Abs(target); err != nil {
		return nil, err
	}
	key := build + " " + checksum
	// An entry must depend on its key alone. With SkipFuncs, later links would skip them too.
	neutral := engine.Settings{Workers: o.Workers}
	if o.Index, err = c.get("index", key, func(path string) error {
		return indexWithMemo(ctx, c, build+" "+target, o.Binary, path, neutral)
	}); err != nil {
		return nil, err
	}
	// An entry that the engine refuses, as it does another version's, would otherwise stay for good.
	used := []string{o.Index}
	defer func() {
		for _, path := range used {
			if err != nil {
				remove(path)
			}
		}
	}()

	source := o.Profile
	content, err := digest(source)
	if err != nil {
		return nil, err
	}
	if needsHashing(source) {
		if o.Profile, err = c.get("profile", key+" "+content, func(path string) error {
			neutral.Index = o.Index
			return hashProfile(ctx, engine.ProfileOptions{Settings: neutral, Inputs: []string{o.Binary, source}, Output: path})
		}); err != nil {
			return nil, err
		}
		used = append(used, o.Profile)
		// The engine reads the cache's entry, and would not know the user's file for an input.
		o.Protected = append(slices.Clip(o.Protected), source)
	} else {
		orders, err := c.get("orders", build+" "+content, func(path string) error {
			return engine.Precompute(ctx, []string{source}, path, neutral)
		})
		if err != nil {
			return nil, err
		}
		o.Memos, used = []string{orders}, append(used, orders)
	}
	return engine.Optimize(ctx, o)
}

// indexWithMemo indexes a binary with the help of the memo that the last link left under key, and then replaces that.
func indexWithMemo(ctx context.Context, c *cache, key, binary, output string, settings engine.Settings) error {
	last := c.find("memo", key)
	if last != "" {
		settings.Memos = []string{last}
	}
	fresh, err := c.put("memo", key, func(path string) error {
		settings.NewMemo = path
		return engine.WriteIndex(ctx, binary, output, settings)
	})
	if last != "" && last != fresh {
		remove(last)
	}
	return err
}

// needsHashing reports whether a profile may be in another tool's format. postlink's own, which
// holds the hashes already, is named *.profile.
func needsHashing(profile string) bool { return filepath.Ext(profile) != ".profile" }

func hashProfile(ctx context.Context, o engine.ProfileOptions) error {
	warnings, err := engine.WriteProfile(ctx, o)
	for _, warning := range warnings {
		warn("%s", warning)
	}
	return err
}
