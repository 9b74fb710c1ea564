package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postlink/postlink/internal/bench"
)

func newBenchCommand() *cobra.Command {
	var plan bench.Plan
	cmd := &cobra.Command{
		Use:   "bench A B -- CMD...",
		Short: "Compare the CPU time of two builds of a program",
		Long: `Runs CMD in interleaved pairs, with each {} replaced by A and by B, and prints the
ratio of their CPU times with its 95% interval. A is also compared with itself, to
show the noise. Every run must succeed and print the same standard output.

CPU time is that of CMD and of all processes that it waits for. CMD gets no input.`,
		Example: "  postlink bench app app.opt -- {} --selftest",
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case cmd.ArgsLenAtDash() != 2 || len(args) == 2:
				return errors.New("give two binaries, then -- and the command to run")
			case !slices.ContainsFunc(args[2:], func(arg string) bool { return strings.Contains(arg, bench.Placeholder) }):
				return errors.New("the command has no {}; put one where the binary belongs")
			case plan.Rounds < bench.MinSamples:
				return fmt.Errorf("--pairs must be at least %d to give an interval", bench.MinSamples)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, binary := range args[:2] {
				if _, err := os.Stat(binary); err != nil {
					return fmt.Errorf("%s: %w", binary, errors.Unwrap(err))
				}
			}
			plan.Command = args[2:]
			clearLine := func() {}
			if stderr, ok := cmd.ErrOrStderr().(*os.File); ok && term.IsTerminal(int(stderr.Fd())) {
				plan.Progress = func(round int) { fmt.Fprintf(stderr, "\rpair %d of %d", round, plan.Rounds) }
				clearLine = func() { fmt.Fprint(stderr, "\r\x1b[K") }
			}
			comparison, err := plan.Compare(cmd.Context(), args[0], args[1])
			clearLine()
			if err != nil {
				return err
			}
			return comparison.Print(cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&plan.Rounds, "pairs", 20, "run `N` pairs")
	flags.BoolVar(&plan.Concurrent, "concurrent", false, "run A and B at once on one core: steadier, but may overstate cache gains")
	flags.BoolVar(&plan.IgnoreOutput, "ignore-output", false, "don't compare outputs, for commands that print times or the like")
	return cmd
}
