package cli

import (
	"bytes"
	"fmt"
	"os"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/spf13/cobra"

	"github.com/postlink/postlink/internal/adopt"
)

func newAdoptCommand() *cobra.Command {
	var request adopt.Request
	var onlyDiff bool
	cmd := &cobra.Command{
		Use:   "adopt //pkg:app [-- TRAINING-ARGS...]",
		Short: "Add a postlink_binary for a Bazel target to its BUILD file",
		Long: `Adopt adds a postlink_binary, and the load that it needs, to the BUILD file of a
program. The rest of the file stays as it is, and a second run changes nothing.`,
		Example: "  postlink adopt //server:main -- --selftest",
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, request.TrainArgs = args[:dash], args[dash:]
			}
			if len(args) != 1 {
				return wrongCall("adopt takes one label, such as //pkg:app; arguments for training go after --")
			}
			if request.Profile != "" && len(request.TrainArgs) > 0 {
				return wrongCall("with --profile nothing is trained; leave out it or the arguments after --")
			}
			return runAdopt(cmd, args[0], request, onlyDiff)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&onlyDiff, "diff", false, "only show the change")
	flags.StringVar(&request.Name, "name", "", "call the new target `NAME` (default: the program's, with _optimized)")
	flags.StringVar(&request.Profile, "profile", "", "use the profile with this `LABEL`, instead of training")
	return cmd
}

func runAdopt(cmd *cobra.Command, label string, request adopt.Request, onlyDiff bool) error {
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	pkg, err := adopt.Locate(dir, label)
	if err != nil {
		return err
	}
	old, err := pkg.Read()
	if err != nil {
		return err
	}
	request.Target = pkg.Target
	text, name, err := adopt.Edit(pkg.File, old, request)
	if err != nil {
		return err
	}

	out, added := cmd.OutOrStdout(), fmt.Sprintf("//%s:%s", pkg.Target.Package, name)
	switch {
	case onlyDiff:
		_, err := out.Write(diff.Diff("a/"+pkg.File, old, "b/"+pkg.File, text))
		return err
	case bytes.Equal(text, old):
		fmt.Fprintf(out, "%s has %s already\n", pkg.File, added)
	default:
		if err := pkg.Write(text); err != nil {
			return err
		}
		fmt.Fprintf(out, "added to %s; try: bazel run -c opt %s\n", pkg.File, added)
	}
	if !pkg.DeclaresPostlink() {
		fmt.Fprint(cmd.ErrOrStderr(), `note: MODULE.bazel needs the rules too:
  bazel_dep(name = "postlink")
  local_path_override(module_name = "postlink", path = "PATH/TO/postlink")
`)
	}
	return nil
}
