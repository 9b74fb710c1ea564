package cli

import (
	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/internal/paths"
)

func newInstrumentCommand() *cobra.Command {
	var common commonFlags
	var options engine.InstrumentOptions
	cmd := &cobra.Command{
		Use:   "instrument BIN [-p PROFILE] -o OUT",
		Short: "Write a copy of a binary that counts its branches and calls",
		Long: `Instrument writes a copy of BIN to run elsewhere. Its runs add up in one counter
file, in $POSTLINK_COUNTERS, else in the --counters folder, else beside it.
'postlink profile' turns that file into a profile.

With the last profile, OUT is laid out by it too, and is fast enough for production.`,
		Args: operands("BIN"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return common.run(cmd.ErrOrStderr(), func(settings engine.Settings) (err error) {
				// The program may run in any folder.
				if options.Counters != "" {
					if options.Counters, err = paths.Abs(options.Counters); err != nil {
						return err
					}
				}
				options.Settings, options.Binary = settings, args[0]
				return engine.Instrument(cmd.Context(), options)
			})
		},
	}
	common.registerRewrite(cmd)
	requireOutput(cmd, &options.Output, "write the instrumented binary to `OUT`")
	cmd.Flags().StringVarP(&options.Profile, "profile", "p", "", "lay the code out by `PROFILE`, and keep counters off its hot paths")
	cmd.Flags().Var((*percent)(&options.MinMatch), "min-match", "fail if less than `PERCENT` of the profile's counts fit the binary")
	cmd.Flags().StringVar(&options.Counters, "counters", "", "count in the folder `DIR`")
	return cmd
}
