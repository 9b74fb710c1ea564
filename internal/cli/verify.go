package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

func newVerifyCommand() *cobra.Command {
	var common commonFlags
	cmd := &cobra.Command{
		Use:   "verify BIN OUT",
		Short: "Prove a rewrite without running it",
		Long: `Verify shows that OUT, which 'postlink optimize' made from BIN, behaves as BIN
does: all moved code has the same instructions, successors, references, unwind
state and landing pads, and nothing else has changed without a reason.`,
		Args: operands("BIN", "OUT"),
		RunE: func(cmd *cobra.Command, args []string) error {
			var proof *engine.Proof
			err := common.run(cmd.ErrOrStderr(), func(settings engine.Settings) (err error) {
				proof, err = engine.Verify(cmd.Context(), args[0], args[1], settings)
				return err
			})
			if err == nil && !common.quiet {
				fmt.Fprintf(cmd.OutOrStdout(), "verified %s (moved functions: %d, instructions: %d, jump tables: %d)\n", args[1], proof.Functions, proof.Instructions, proof.JumpTables)
			}
			return err
		},
	}
	common.register(cmd)
	return cmd
}
