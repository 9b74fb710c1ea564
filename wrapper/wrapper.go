// Package wrapper is postlink-cc: it stands in for a compiler driver or a linker, runs the real
// one, and optimizes what that linked.
package wrapper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/postlink/postlink/internal/cli"
)

const usage = `Link a program, then optimize it with a profile.

Usage:
  postlink-cc [DRIVER] ARGS...   link with DRIVER, else $POSTLINK_CC, else cc
  ld ARGS...                     through a link named ld or ld.NAME: link with
                                 $POSTLINK_LD, else the next of that name on PATH

Examples:
  postlink-cc gcc main.o -o app
  postlink train app -o app.profile -- {} --selftest
  POSTLINK_PROFILE=app.profile postlink-cc gcc main.o -o app

Environment:
  POSTLINK_PROFILE     a profile, or a folder that holds OUTPUT.profile for each output;
                       without it the result is for training
  POSTLINK_FLAGS       flags of "postlink optimize"
  POSTLINK_ON_ERROR    fail (default), or warn and keep the plain binary
  POSTLINK_CACHE_DIR   where work is kept for later links (default ~/.cache/postlink)
  POSTLINK_CACHE_SIZE  its limit in MiB (default 1024); 0 turns the cache off
  POSTLINK_UNSTRIPPED_DIR   where the links of stripped outputs are kept for training
                            (default ~/.local/state/postlink)
  POSTLINK_UNSTRIPPED_SIZE  its limit in MiB (default 4096); 0 keeps none
`

// A usageError is a wrong call, as opposed to a failure.
type usageError struct{ error }

// Main runs postlink-cc with a whole command line, program name included, and returns its exit
// status. It may instead replace the process with the real tool, or end it by that tool's signal.
func Main(argv []string) int {
	if !isLinkerName(filepath.Base(argv[0])) {
		switch strings.Join(argv[1:], " ") {
		case "":
			fmt.Fprint(os.Stderr, usage)
			return 2
		case "--help", "-h":
			fmt.Print(usage)
			return 0
		case "--version":
			// The driver's follows, because build tools tell compilers apart by it.
			fmt.Println("postlink-cc version", cli.Version())
		}
	}

	ctx := interruptible()
	err := run(ctx, argv[0], argv[1:])
	var (
		stop interruption
		exit *exec.ExitError
	)
	switch {
	case errors.As(context.Cause(ctx), &stop):
		return dieOf(stop.signal)
	case err == nil:
		return 0
	case errors.As(err, &exit):
		return endLike(exit)
	}
	fmt.Fprintln(os.Stderr, "postlink-cc:", err)
	if errors.As(err, &usageError{}) {
		return 2
	}
	return 1
}

func run(ctx context.Context, self string, args []string) error {
	if self == guardName && len(args) > 3 {
		wrapper, err := strconv.Atoi(args[0])
		if err != nil {
			return err
		}
		return guard(ctx, wrapper, args[1], args[2], args[3:])
	}
	if len(args) == 3 && strings.HasPrefix(args[0], stripAsOption) {
		return stripAs(ctx, args[0][len(stripAsOption):], args[1], args[2])
	}
	if len(args) == 1 && strings.HasPrefix(args[0], checkHookOption) {
		return checkHook(ctx, args[0][len(checkHookOption):])
	}
	t, s, err := load(self, args)
	if err != nil {
		return err
	}
	c, err := parseCommand(t.dialect, t.args)
	if err != nil {
		return err
	}
	// Bazel's targets are named explicitly: none is a probe, whatever its name.
	hook := strings.HasSuffix(self, hookSuffix)
	if hook && strings.HasSuffix(c.output(), probeSuffix) {
		return os.WriteFile(c.output(), []byte(probeAnswer), 0o666)
	}
	if os.Getenv(nestedVariable) != "" || !c.links() || !hook && s.stripLater == "" && c.isProbe() || isSpecialFile(c.output()) {
		return t.passThrough()
	}

	if s.profileFor == nil {
		return linkAndFinish(ctx, t, c, s, "")
	}
	profile := s.profileFor(c.output())
	if profile == "" && hook {
		return t.passThrough()
	}
	for _, input := range append([]string{profile, s.options.Index}, s.options.Protected...) {
		if sameFile(input, c.output()) {
			return fmt.Errorf("%s: is an input, and would be overwritten; name another output", c.output())
		}
	}
	// A program that is new to a folder of profiles is linked for training.
	if err = linkAndFinish(ctx, t, c, s, profile); err == nil && profile == "" && !s.quiet {
		name := cmp.Or(os.Getenv("CARGO_BIN_NAME"), filepath.Base(c.output()))
		fmt.Fprintf(os.Stderr, "postlink-cc: %s stays plain: %s has no %s.profile\n", c.output(), os.Getenv("POSTLINK_PROFILE"), name)
	}
	return err
}

func load(self string, args []string) (tool, settings, error) {
	if strings.HasSuffix(self, hookSuffix) {
		return loadHook(self, args)
	}
	var stripLater string
	if len(args) > 0 && strings.HasPrefix(args[0], stripLaterOption) {
		stripLater, args = args[0][len(stripLaterOption):], args[1:]
	}
	t, err := findTool(filepath.Base(self), args)
	if err != nil {
		return t, settings{}, err
	}
	if stripLater != "" {
		return t, settings{stripLater: stripLater}, nil
	}
	s, err := settingsFromEnvironment()
	return t, s, err
}

func warn(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "postlink-cc: warning: "+format+"\n", args...)
}
