package cli

import (
	"github.com/spf13/cobra"

	"github.com/postlink/postlink/internal/bazel"
)

// newBazelTrainCommand is private to the Bazel rules, which are of the same version as the tool.
func newBazelTrainCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "bazel-train PLAN COUNTERS",
		Hidden: true,
		Args:   operands("PLAN", "COUNTERS"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return bazel.Train(cmd.Context(), args[0], args[1])
		},
	}
}
