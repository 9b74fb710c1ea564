// Package cli turns postlink's command line into calls of the engine.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

// Exit statuses.
const (
	exitFailure   = 1
	exitWrongCall = 2
)

// usageError is a fault in the command line that only a command's own code can see.
type usageError struct{ error }

func wrongCall(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs postlink with the arguments after the program's name, and returns its exit status.
func Main(args []string) int {
	interrupts := []os.Signal{os.Interrupt, syscall.SIGTERM}
	// Listening would undo nohup, for a training's command too.
	if !signal.Ignored(syscall.SIGHUP) {
		interrupts = append(interrupts, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), interrupts...)
	defer stop()
	root := newRootCommand()
	// An error from before a command's work starts is about the command line.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	root.SetArgs(append([]string{}, args...))
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintf(os.Stderr, "postlink: %v\n", err)
	if _, wrong := errors.AsType[usageError](err); wrong || !started {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		return exitWrongCall
	}
	return exitFailure
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "postlink",
		Short: "Make a linked program faster, with a profile of how it runs",
		Example: `  cc -O2 app.c -Wl,--emit-relocs -o app
  postlink train app -o app.profile -- {} typical-input
  postlink optimize app -p app.profile -o app.fast`,
		Version:       Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE:          func(*cobra.Command, []string) error { return wrongCall("name a command") },
	}
	root.AddCommand(
		newAdoptCommand(),
		newBazelInstrumentCommand(),
		newBazelPackCommand(),
		newBazelProfileCommand(),
		newBazelTestCommand(),
		newBazelTrainCommand(),
		newBenchCommand(),
		newCountersCommand(),
		newIndexCommand(),
		newInstrumentCommand(),
		newOptimizeCommand(),
		newPrecomputeCommand(),
		newProfileCommand(),
		newTrainCommand(),
		newVerifyCommand(),
	)
	return root
}

// release is set by the linker, in the programs that scripts/release builds.
var release string

// Version names the release or the commit that the running program was built from. Different builds may share it.
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// TuneCollector suits the garbage collector to a short run whose data nearly all lives to the end.
func TuneCollector() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(200)
	}
}
