package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

func newIndexCommand() *cobra.Command {
	var common commonFlags
	var output string
	var inBazel bool
	cmd := &cobra.Command{
		Use:   "index BIN -o INDEX",
		Short: "Store a binary's symbol index, for other commands to reuse",
		Long: `Index finds a binary's functions, their hashes and jump tables, and every
reference in its code and data. Other commands do that themselves unless they
are given the result with --index.`,
		Args: operands("BIN"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return common.run(cmd.ErrOrStderr(), func(settings engine.Settings) error {
				err := engine.WriteIndex(cmd.Context(), args[0], output, settings)
				// In the rules, this is the first action to read a binary.
				if inBazel && engine.IsUnknownGo(err) {
					return fmt.Errorf("%w, or ship the plain binary meanwhile with %s", err, BazelOffFlag)
				}
				return err
			})
		},
	}
	common.register(cmd)
	common.registerMemos(cmd)
	cmd.Flags().BoolVar(&inBazel, "bazel", false, "give advice in the terms of the Bazel rules")
	cmd.Flag("bazel").Hidden = true
	requireOutput(cmd, &output, "write the index to `INDEX`")
	return cmd
}
