package cli

import (
	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

func newPrecomputeCommand() *cobra.Command {
	var common commonFlags
	var output string
	cmd := &cobra.Command{
		Use:   "precompute INPUT... -o MEMO",
		Short: "Do the work that needs no linked binary, for later builds to reuse",
		Long: `Precompute decodes the functions in object files and static libraries, and
orders the blocks of the functions in profiles. Other commands take the results
with --memo, and work out only what is missing. Their output is the same with any
memo or none. Inputs of other kinds, such as LLVM bitcode, add nothing.`,
		Example: `  postlink precompute libbase.a app.profile -o base.memo
  postlink optimize app -p app.profile --memo base.memo -o app.fast`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return common.run(cmd.ErrOrStderr(), func(settings engine.Settings) error {
				return engine.Precompute(cmd.Context(), args, output, settings)
			})
		},
	}
	common.registerJob(cmd)
	requireOutput(cmd, &output, "write the memo to `MEMO`")
	return cmd
}
