package cli

import (
	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/internal/bazel"
)

// BazelOffFlag makes the rules deliver plain binaries.
const BazelOffFlag = "--no@postlink//rules:enabled"

// These commands are private to the Bazel rules, which are of the same version as the tool.

func newBazelTrainCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "bazel-train PLAN FOLDER",
		Hidden: true,
		Args:   operands("PLAN", "FOLDER"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return bazel.Train(cmd.Context(), args[0], args[1])
		},
	}
}

func newBazelInstrumentCommand() *cobra.Command {
	var common commonFlags
	cmd := &cobra.Command{
		Use:    "bazel-instrument BIN OUT",
		Hidden: true,
		Args:   operands("BIN", "OUT"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return common.run(cmd.ErrOrStderr(), func(settings engine.Settings) error {
				return bazel.InstrumentTested(cmd.Context(), settings, args[0], args[1])
			})
		},
	}
	common.register(cmd)
	return cmd
}

func newBazelProfileCommand() *cobra.Command {
	var common commonFlags
	var output string
	cmd := &cobra.Command{
		Use:    "bazel-profile BIN LIST -o PROFILE",
		Hidden: true,
		Args:   operands("BIN", "LIST"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return common.run(cmd.ErrOrStderr(), func(settings engine.Settings) error {
				return bazel.SumRuns(cmd.Context(), settings, args[0], args[1], output)
			})
		},
	}
	common.register(cmd)
	common.registerIndex(cmd)
	requireOutput(cmd, &output, "write the profile to `PROFILE`")
	return cmd
}

func newBazelTestCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "bazel-test PLAN [ARG...]",
		Hidden:             true,
		DisableFlagParsing: true,
		Args:               cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return bazel.Test(cmd.Context(), args[0], args[1:], cmd.OutOrStdout())
		},
	}
}
