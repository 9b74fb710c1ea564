package cli

import (
	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

func newTrainCommand() *cobra.Command {
	var common commonFlags
	var options engine.TrainOptions
	cmd := &cobra.Command{
		Use:   "train BIN -o PROFILE -- CMD...",
		Short: "Run a workload on an instrumented copy of a binary, and write the profile",
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return wrongCall("train takes BIN, and a command after --")
			}
			return common.run(cmd.ErrOrStderr(), func(settings engine.Settings) error {
				options.Settings, options.Binary, options.Command = settings, args[0], args[1:]
				options.Stdin, options.Stdout, options.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
				return engine.Train(cmd.Context(), options)
			})
		},
	}
	common.registerRewrite(cmd)
	requireOutput(cmd, &options.Output, "write the profile to `PROFILE`")
	return cmd
}
