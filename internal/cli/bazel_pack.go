package cli

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

// newBazelPackCommand is private to the Bazel rules. LIST names a .dwo file on each line.
func newBazelPackCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "bazel-pack LIST PACKAGE",
		Hidden: true,
		Args:   operands("LIST", "PACKAGE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			list, err := os.ReadFile(args[0])
			if err != nil {
				return err
			}
			return engine.PackSplitDWARF(cmd.Context(), strings.FieldsFunc(string(list), func(r rune) bool { return r == '\n' }), args[1])
		},
	}
}
