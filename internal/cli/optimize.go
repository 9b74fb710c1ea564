package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

// optimizeFlags are the flags of optimize that say how, and not what, to optimize.
type optimizeFlags struct {
	commonFlags
	options engine.OptimizeOptions
}

func (o *optimizeFlags) register(cmd *cobra.Command) {
	o.registerRewrite(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&o.options.Verify, "verify", o.options.Verify, "prove the rewrite before writing it, as 'postlink verify' does")
	flags.Var((*percent)(&o.options.MinMatch), "min-match", "fail if less than `PERCENT` of the profile's counts fit the binary")
	flags.BoolVar(&o.options.StripDebug, "strip-debug", false, "leave out the debug information")
	flags.BoolVar(&o.options.Strip, "strip", false, "leave out the debug information and the symbols")
	registerDataFlags(cmd, &o.options.Data)
	flags.StringVar(&o.options.ReportFile, "report", "", "write a report to `FILE`, a page or JSON by its ending (.html or .json)")
	flags.Uint64Var(&o.options.Shuffle, "shuffle", 0, "stress test: move and split all functions in the random order of `SEED` (1 or more)")
}

func newOptimizeCommand() *cobra.Command {
	var o optimizeFlags
	cmd := &cobra.Command{
		Use:   "optimize BIN -p PROFILE -o OUT",
		Short: "Lay out a binary's code again, by a profile",
		Long: `Optimize packs the code that ran, in the order that takes the fewest branches,
and sets the rest aside. The defaults are the best settings. OUT may be BIN.`,
		Args: operands("BIN"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.options.Profile == "" && o.options.Shuffle == 0 {
				return wrongCall("optimize needs a profile: make one with 'postlink train', and name it with -p")
			}
			if err := resolveDataFlags(cmd, &o.options.Data); err != nil {
				return err
			}
			var report *engine.Report
			err := o.run(cmd.ErrOrStderr(), func(settings engine.Settings) (err error) {
				o.options.Settings, o.options.Binary = settings, args[0]
				report, err = engine.Optimize(cmd.Context(), o.options)
				return err
			})
			if err == nil {
				for _, warning := range report.Warnings {
					fmt.Fprintln(cmd.ErrOrStderr(), "postlink: warning:", warning)
				}
			}
			if err == nil && !o.quiet {
				fmt.Fprint(cmd.OutOrStdout(), report.Summary())
			}
			return err
		},
	}
	o.register(cmd)
	o.registerMemos(cmd)
	cmd.Flags().StringVarP(&o.options.Profile, "profile", "p", "", "read the counts from `PROFILE`")
	cmd.Flags().StringVar(&o.options.DebugFile, "debug-file", "", "move the debug information to `FILE`, and link OUT to it (default, if BIN has such a file: OUT.debug)")
	cmd.Flags().StringVar(&o.options.DWP, "dwp", "", "read split DWARF from the package `FILE` (default: BIN.dwp, or the .dwo files)")
	requireOutput(cmd, &o.options.Output, "write the optimized binary to `OUT`")
	return cmd
}

// ParseOptimizeFlags reads the flags of optimize for the linker wrapper, which verifies unless told --verify=false.
func ParseOptimizeFlags(flags []string) (engine.OptimizeOptions, error) {
	o, cmd := optimizeFlags{options: engine.OptimizeOptions{Verify: true}}, &cobra.Command{}
	o.register(cmd)
	err := cmd.ParseFlags(flags)
	if err == nil && cmd.Flags().NArg() > 0 {
		err = fmt.Errorf("%q is not a flag", cmd.Flags().Arg(0))
	}
	if err == nil {
		err = resolveDataFlags(cmd, &o.options.Data)
	}
	if err == nil {
		o.options.Settings, err = o.resolve()
	}
	return o.options, err
}
