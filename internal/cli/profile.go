package cli

import (
	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

func newProfileCommand() *cobra.Command {
	var common commonFlags
	var options engine.ProfileOptions
	cmd := &cobra.Command{
		Use:   "profile [BIN] INPUT... -o PROFILE",
		Short: "Merge counters into a profile",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return common.run(cmd.ErrOrStderr(), func(settings engine.Settings) error {
				options.Settings, options.Inputs = settings, args
				return engine.WriteProfile(cmd.Context(), options)
			})
		},
	}
	common.register(cmd)
	common.registerIndex(cmd)
	requireOutput(cmd, &options.Output, "write the profile to `PROFILE`")
	return cmd
}
