package cli

import (
	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

func newIndexCommand() *cobra.Command {
	var common commonFlags
	var output string
	cmd := &cobra.Command{
		Use:   "index BIN -o INDEX",
		Short: "Store a binary's symbol index, for other commands to reuse",
		Long: `Index finds a binary's functions, their hashes and jump tables, and every
reference in its code and data. Other commands do that themselves unless they
are given the result with --index.`,
		Args: operands("BIN"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return common.run(cmd.ErrOrStderr(), func(settings engine.Settings) error {
				return engine.WriteIndex(cmd.Context(), args[0], output, settings)
			})
		},
	}
	common.register(cmd)
	common.registerMemos(cmd)
	requireOutput(cmd, &output, "write the index to `INDEX`")
	return cmd
}
