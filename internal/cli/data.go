package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

func registerDataFlags(cmd *cobra.Command, o *engine.DataOptions) {
	flags := cmd.Flags()
	flags.StringSliceVar(&o.Sections, "reorder-data", nil, "pack the hot objects of `SECTIONS`; the program must not walk from one global to the next")
	flags.Lookup("reorder-data").NoOptDefVal = ".rodata,.data,.bss"
	flags.StringVar(&o.Order, "reorder-data-algo", "time", "order data by `ALGO`: time (used together), count (accesses per byte) or funcs (by hot function)")
	flags.BoolVar(&o.InPlace, "reorder-data-inplace", false, "permute each section within its own addresses")
	flags.BoolVar(&o.Optional, "reorder-data-optional", false, "skip --reorder-data with a warning if BIN has no relocations")
	flags.IntVar(&o.MaxSymbols, "reorder-data-max-symbols", 0, "pack at most `N` objects")
	flags.IntVar(&o.MaxBytes, "reorder-data-max-bytes", 0, "pack at most `N` bytes")
	flags.StringArrayVar(&o.Symbols, "reorder-symbols", nil, "pack only the objects whose whole symbol name matches `REGEX`; commas divide several")
	flags.StringArrayVar(&o.SkipSymbols, "reorder-skip-symbols", nil, "leave in place the objects that match `REGEX`")
}

// resolveDataFlags divides the lists of patterns, and checks the flags against each other.
func resolveDataFlags(cmd *cobra.Command, o *engine.DataOptions) error {
	for _, lists := range []*[]string{&o.Symbols, &o.SkipSymbols} {
		var patterns []string
		for _, list := range *lists {
			patterns = append(patterns, splitPatterns(list)...)
		}
		*lists = patterns
	}
	for i := range o.Sections {
		o.Sections[i] = strings.TrimSpace(o.Sections[i])
	}
	for _, name := range []string{"data-algo", "data-inplace", "data-max-symbols", "data-max-bytes", "symbols", "skip-symbols"} {
		if cmd.Flags().Changed("reorder-"+name) && len(o.Sections) == 0 {
			return wrongCall("--reorder-%s needs --reorder-data", name)
		}
	}
	if err := o.Check(); err != nil {
		return usageError{err}
	}
	return nil
}
