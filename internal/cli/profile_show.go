package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

func newProfileShowCommand() *cobra.Command {
	return describing(engine.ShowProfile, &cobra.Command{
		Use:   "show [BIN] INPUT...",
		Short: "List the hottest functions, and with BIN say how well they still fit it",
		Args:  cobra.MinimumNArgs(1),
	})
}

func newProfileDiffCommand() *cobra.Command {
	return describing(engine.DiffProfiles, &cobra.Command{
		Use:   "diff [BIN] INPUT [INPUT]",
		Short: "Compare two profiles, or list the hot functions of one that have changed in BIN",
		Args:  cobra.RangeArgs(2, 3),
	})
}

// describing makes cmd print what describe says about its operands.
func describing(describe func(context.Context, engine.ShowOptions) (string, error), cmd *cobra.Command) *cobra.Command {
	var common commonFlags
	var options engine.ShowOptions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if options.Top < 0 {
			return wrongCall("--top must not be negative")
		}
		var text string
		err := common.run(cmd.ErrOrStderr(), func(settings engine.Settings) (err error) {
			options.Settings, options.Inputs = settings, args
			text, err = describe(cmd.Context(), options)
			return err
		})
		if err == nil {
			_, err = fmt.Fprint(cmd.OutOrStdout(), text)
		}
		return err
	}
	common.register(cmd)
	common.registerIndex(cmd)
	cmd.Flags().IntVar(&options.Top, "top", 20, "list `N` functions")
	return cmd
}
