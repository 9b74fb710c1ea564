package cli

import (
	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

func newCountersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "counters",
		Short: "Manage the counter files of instrumented programs",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return wrongCall("name what to do: counters reset DIR") },
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "reset DIR",
		Short: "Zero the counts in a folder, also those of a running server",
		Long: `Reset zeroes every counter file in DIR. Programs that are running go on counting
from zero, so a server can be warmed up first. Under 'postlink train', the
folder is $POSTLINK_COUNTERS.`,
		Args: operands("DIR"),
		RunE: func(_ *cobra.Command, args []string) error { return engine.ResetCounters(args[0]) },
	})
	return cmd
}
