package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

func newProfileCommand() *cobra.Command {
	var common commonFlags
	var options engine.ProfileOptions
	var weights []string
	var format string
	cmd := &cobra.Command{
		Use:   "profile [BIN] INPUT... -o PROFILE",
		Short: "Import, merge and export counters and profiles",
		Long: `Reads each INPUT, which it recognises by content, and writes their sum as one profile.

An INPUT is a postlink profile, a counter file or a folder of them, perf.data, pprof, an
LLVM sample profile, or BOLT's fdata, YAML or pre-aggregated profile. It may be gzipped,
and - is standard input.

BIN is the build that they were recorded on, which may be an optimized one. Inputs that
hold addresses need it. To the others it adds the hashes by which they fit later builds.

--shared takes an input that was recorded on another program or library, such as a test
that links BIN's libraries. Only its counts of code that BIN has too go into the profile.

--format writes the sum for another tool, after fitting it to BIN:
  llvm          for clang -fprofile-sample-use, and rustc. Build BIN with
                -gline-tables-only -fdebug-info-for-profiling
  pprof         for go build -pgo, and pprof
  symbol-order  for lld's --symbol-ordering-file
  fdata         for llvm-bolt`,
		Example: `  postlink profile app perf.data -o app.profile
  postlink profile tests.profile --weight=3:production.profile -o app.profile
  postlink profile app app.profile --format=llvm -o app.afdo`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if options.Inputs, options.Weights, err = weighInputs(args, weights); err != nil {
				return err
			}
			if options.Format = engine.ProfileFormat(format); !slices.Contains(engine.ProfileFormats(), options.Format) {
				return wrongCall("--format must be postlink, llvm, pprof, symbol-order or fdata, not %q", format)
			}
			var warnings []string
			err = common.run(cmd.ErrOrStderr(), func(settings engine.Settings) (err error) {
				options.Settings = settings
				warnings, err = engine.WriteProfile(cmd.Context(), options)
				return err
			})
			for _, warning := range warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), "postlink: warning:", warning)
			}
			return err
		},
	}
	cmd.AddCommand(newProfileShowCommand(), newProfileDiffCommand())
	common.register(cmd)
	common.registerIndex(cmd)
	requireOutput(cmd, &options.Output, "write the profile to `PROFILE`")
	cmd.Flags().StringArrayVar(&weights, "weight", nil, "read an input with its counts multiplied, given as `N:FILE`")
	cmd.Flags().StringArrayVar(&options.Shared, "shared", nil, "read `FILE`, which is of another program or library, for the code that it shares with BIN")
	cmd.Flags().StringVar(&options.DWP, "dwp", "", "read split DWARF from the package `FILE` (default: BIN.dwp, or the .dwo files)")
	cmd.Flags().StringVar(&format, "format", "postlink", "write `FORMAT`: postlink, llvm, pprof, symbol-order or fdata")
	return cmd
}

// weighInputs adds the files of --weight to the operands. One that is among them already is read once.
func weighInputs(operands, flags []string) (inputs []string, weights map[string]uint64, err error) {
	inputs, weights = slices.Clone(operands), map[string]uint64{}
	named := map[any]string{}
	for _, operand := range slices.Backward(operands) {
		named[fileKey(operand)] = operand
	}
	for _, flag := range flags {
		number, path, _ := strings.Cut(flag, ":")
		weight, err := strconv.ParseUint(number, 10, 64)
		if err != nil || weight == 0 || path == "" {
			return nil, nil, wrongCall("--weight takes a whole number above 0 and a file, as in --weight=3:app.profile, not %q", flag)
		}
		key := fileKey(path)
		if first, ok := named[key]; ok {
			path = first
		} else {
			inputs, named[key] = append(inputs, path), path
		}
		if weights[path] != 0 {
			return nil, nil, wrongCall("--weight is given twice for %s", path)
		}
		weights[path] = weight
	}
	if len(inputs) == 0 {
		return nil, nil, wrongCall("profile takes at least one INPUT")
	}
	return inputs, weights, nil
}

// fileKey is the same for every name of a file.
func fileKey(path string) any {
	var stat syscall.Stat_t
	if path == "-" || syscall.Stat(path, &stat) != nil {
		return path
	}
	return [2]any{stat.Dev, stat.Ino}
}
