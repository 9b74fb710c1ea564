package wrapper

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/postlink/postlink/engine"
)

// finishPlain gives the linked program its name, stripped as the command asks.
func (l *link) finishPlain(ctx context.Context) error {
	if l.stripLater != "" {
		if err := writeStripOptions(l.stripLater, l.strip); err != nil {
			return err
		}
		l.strip = engine.StripOptions{}
	}
	finished, err := l.workFile("stripped")
	if err != nil {
		return err
	}
	if !strips(l.strip) {
		// Nothing needs the relocations of the debug information, and rustc's packer of split DWARF fails on them.
		if l.emitsRelocations || !hasDebugRelocations(l.plain) || engine.Strip(ctx, l.plain, finished, l.strip) != nil {
			finished = l.plain
		}
		return l.install(ctx, finished)
	}

	if l.asAsked != "" {
		finished = l.asAsked
	} else if err := engine.Strip(ctx, l.plain, finished, l.strip); err != nil {
		if ctx.Err() != nil || l.readsPipe {
			return errors.New(l.inUsersTerms(err.Error()))
		}
		// Only the linker can strip this file, as when it is for another machine.
		remove(l.plain)
		if said, err := l.try(ctx, l.tool.args); err != nil {
			said.show()
			return err
		}
		return l.install(ctx, l.plain)
	}
	if err := engine.KeepLink(ctx, l.plain, finished, l.output()); err != nil && ctx.Err() == nil {
		warn("%s can't be trained, as its unstripped link was not kept: %v", l.output(), err)
	}
	return l.install(ctx, finished)
}

func hasDebugRelocations(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return file.Section(".rela.debug_info") != nil || file.Section(".crel.debug_info") != nil
}

func (l *link) install(ctx context.Context, finished string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return move(finished, fileBehind(l.output()))
}

// finishOptimized optimizes and strips the linked program, and says how that went.
func (l *link) finishOptimized(ctx context.Context, profile string) error {
	report, err := l.optimizeAndStrip(ctx, profile)
	if err != nil {
		if engine.IsUnknownGo(err) && !l.keepPlain {
			err = fmt.Errorf("%w, or ship the plain binary meanwhile with %s", err, l.howToKeepPlain)
		}
		err = errors.New(l.inUsersTerms(err.Error()))
		if !l.keepPlain || ctx.Err() != nil {
			return err
		}
		warn("%s is not optimized: %v", l.output(), err)
		return l.finishPlain(ctx)
	}
	for _, warning := range report.Warnings {
		warn("%s", l.inUsersTerms(warning))
	}
	if !l.quiet {
		fmt.Fprintf(os.Stderr, "postlink-cc: optimized %s: %d of %d executed functions; %.1f%% of %s fits\n",
			l.output(), report.Moved, report.Executed, 100*report.Matching.Total, profile)
	}
	return nil
}

func (l *link) optimizeAndStrip(ctx context.Context, profile string) (report *engine.Report, err error) {
	o := l.options
	o.Binary, o.Profile, o.Output = l.plain, profile, l.output()
	o.Strip, o.StripDebug = o.Strip || l.strip.Symbols, o.StripDebug || l.strip.Debug
	o.Data.Optional = true
	if !o.Strip && !o.StripDebug {
		// New .dwo files are named after the output's real place.
		o.SpareDWO = filepath.Join(l.folder, "dwo")
		err = extractSplitDWARF(l.inputs, o.SpareDWO)
	} else if strips(l.strip) {
		o.Output, err = l.workFile("optimized")
	}
	if err != nil {
		return nil, err
	}
	if report, err = optimize(ctx, l.cache, l.output(), o); err != nil || !strips(l.strip) {
		return report, err
	}
	if err := stripOptimized(ctx, o.Output, l.output(), l.strip); err != nil {
		remove(fileBehind(o.Output))
		return nil, err
	}
	return report, nil
}

// stripOptimized allows for what optimizing does: it drops the relocations, and replaces any build ID.
func stripOptimized(ctx context.Context, binary, output string, o engine.StripOptions) error {
	o.Relocations, o.NewBuildID = true, true
	return engine.Strip(ctx, binary, output, o)
}
