package cli

import (
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postlink/postlink/engine"
)

func newTrainCommand() *cobra.Command {
	var common commonFlags
	var options engine.TrainOptions
	var inPlace bool
	var okExits string
	cmd := &cobra.Command{
		Use:   "train BIN -o PROFILE -- CMD...",
		Short: "Run a workload on an instrumented binary, and write the profile",
		Long: `Train instruments a copy of BIN and runs CMD, with each {} replaced by the copy.
CMD may be a script that starts it many times: all runs add up.

With --in-place, each BIN is instrumented where it is while CMD runs, and put
back afterwards. That suits test suites, shared libraries and $ORIGIN. The
output is then a folder, with NAME.profile for each BIN.

To leave out a warm-up, CMD runs: postlink counters reset "$POSTLINK_COUNTERS"`,
		Example: `  postlink train app -o app.profile -- {} typical-input
  postlink train --in-place build/app build/libcore.so -o profiles -- make check`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			dash := cmd.ArgsLenAtDash()
			switch {
			case dash < 1 || dash == len(args):
				return wrongCall("train takes BIN, and a command after --")
			case dash > 1 && !inPlace:
				return wrongCall("train takes one BIN, or several with --in-place")
			case dash > 1 && common.settings.Index != "":
				return wrongCall("--index belongs to one BIN, but there are %d", dash)
			case inPlace:
				options.InPlace = args[:dash]
			default:
				options.Binary = args[0]
			}
			if options.OKExits, err = parseExits(okExits); err != nil {
				return err
			}
			return common.run(cmd.ErrOrStderr(), func(settings engine.Settings) error {
				options.Settings, options.Command = settings, args[dash:]
				options.Stdin, options.Stdout, options.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
				return engine.Train(cmd.Context(), options)
			})
		},
	}
	common.registerRewrite(cmd)
	requireOutput(cmd, &options.Output, "write the profile to `PROFILE`, which is a folder with --in-place")
	cmd.Flags().BoolVar(&inPlace, "in-place", false, "swap the content of each BIN while CMD runs")
	cmd.Flags().StringVar(&okExits, "ok-exit", "0", "CMD's exit `STATUSES` that are a success, such as 0,143 or any; signal N is 128+N")
	return cmd
}

func parseExits(text string) (exits []int, err error) {
	if text == "any" {
		for status := range 256 {
			exits = append(exits, status)
		}
		return exits, nil
	}
	for field := range strings.SplitSeq(text, ",") {
		status, err := strconv.ParseUint(strings.TrimSpace(field), 10, 8)
		if err != nil {
			return nil, wrongCall("--ok-exit: %q is no exit status; give numbers from 0 to 255, as in 0,143, or any", field)
		}
		exits = append(exits, int(status))
	}
	return exits, nil
}
