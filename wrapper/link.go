package wrapper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine"
)

// A link is one command on its way to an output. Until that is finished it lies in a work folder:
// left in its place by a kill, it would look up to date to the build tool.
type link struct {
	tool
	*command
	settings
	folder string
	// plain is where the linker's output goes.
	plain string
	strip engine.StripOptions
	// asAsked, if set, is the output of the user's own command, stripped by the linker.
	asAsked string
	// stdin, if set, is a file that holds the standard input for each run of the tool.
	stdin string
}

// errNoOutput means that an option that we don't know stopped the tool, or sent its output elsewhere.
var errNoOutput = errors.New("the command did not write")

// linkAndFinish links, optimizes if there is a profile, and strips.
func linkAndFinish(ctx context.Context, t tool, c *command, s settings, profile string) error {
	folder, err := makeWorkFolder(c.output())
	if err != nil {
		if profile != "" && !errors.Is(err, os.ErrNotExist) {
			if err = fmt.Errorf("its folder must be writable: %w", err); !s.keepPlain {
				return fmt.Errorf("%s: %w", c.output(), err)
			}
			warn("%s is not optimized: %v", c.output(), err)
		}
		return t.passThrough() // If the linker can't write there either, it says why.
	}
	defer remove(folder)
	l := &link{tool: t, command: c, settings: s, folder: folder}
	if l.plain, err = l.workFile("linked"); err != nil {
		return err
	}
	if err := l.saveStdin(ctx); err != nil {
		return err
	}

	switch err := l.linkUnstripped(ctx, profile != ""); {
	case errors.Is(err, errNoOutput):
		// An older file is none of our business.
		if profile != "" {
			warn("nothing is optimized: %v %s", err, c.output())
		}
		return nil
	case err != nil:
		return err
	case profile != "":
		return l.finishOptimized(ctx, profile)
	}
	return l.finishPlain(ctx)
}

// workFile returns a path that has the output's name, which reports and messages show.
func (l *link) workFile(stage string) (string, error) {
	folder := filepath.Join(l.folder, stage)
	return filepath.Join(folder, filepath.Base(l.output())), os.MkdirAll(folder, 0o700)
}

// linkUnstripped runs the link so that its result can be trained and optimized, and finds out how
// to strip that. Whether it succeeds and what it prints are as for the user's own command.
func (l *link) linkUnstripped(ctx context.Context, optimizes bool) error {
	var forLinker []string
	if l.incremental && (optimizes || len(l.stripFlags) > 0) {
		// gold's next link would patch a file that is no longer as it left it.
		l.incremental, forLinker = false, []string{"--no-incremental"}
	}
	var evident bool
	if l.strip, evident = l.evidentStripping(); !evident {
		return l.linkTwice(ctx, forLinker)
	}

	attempts := l.attempts(forLinker)
	said, err := l.try(ctx, attempts[0])
	if err == nil || wasStopped(ctx, err) || l.readsPipe {
		said.show()
		return err
	}
	if err := l.runAsAsked(ctx); err != nil || !strips(l.strip) {
		return err
	}
	return l.tryQuietly(ctx, attempts[1:])
}

// linkTwice lets the linker show what the strip flags mean to it, and then links without them.
func (l *link) linkTwice(ctx context.Context, forLinker []string) (err error) {
	if err := l.runAsAsked(ctx); err != nil || l.readsPipe {
		return err
	}
	strip, needed, err := l.strippingOf(l.plain)
	if err != nil {
		return nil // What is no ELF file can't be trained either.
	}
	if l.asAsked, err = l.workFile("as-asked"); err != nil {
		return err
	}
	if err := os.Rename(l.plain, l.asAsked); err != nil {
		return err
	}
	if err := l.tryQuietly(ctx, l.attempts(append(forLinker, needed...))); err != nil {
		return err
	}
	if isRegularFile(l.plain) {
		l.strip = strip
		return nil
	}
	return os.Rename(l.asAsked, l.plain)
}

// attempts returns the arguments of unstripped links, the best first. Symbols alone are enough to optimize.
func (l *link) attempts(forLinker []string) [][]string {
	bare := l.withLinkerOptions(forLinker...)
	if l.failsWithRelocations() {
		return [][]string{bare}
	}
	return [][]string{l.withLinkerOptions(append(forLinker, "--emit-relocs")...), bare}
}

// tryQuietly stops at the first attempt that succeeds. That none does is no error.
func (l *link) tryQuietly(ctx context.Context, attempts [][]string) error {
	for _, args := range attempts {
		if _, err := l.try(ctx, args); err == nil || wasStopped(ctx, err) {
			return err
		}
	}
	return nil
}

// failsWithRelocations knows the crashes that are common enough to spare the attempt.
func (l *link) failsWithRelocations() bool {
	return l.indexesNames || (l.collects || l.folds || l.incremental) && l.usesGold(l.command)
}

// try runs the tool with other arguments than the user's, and holds back what it prints.
func (l *link) try(ctx context.Context, args []string) (*messages, error) {
	said := newMessages()
	return said, l.needOutput(l.runGuarded(ctx, args, said))
}

func (l *link) runAsAsked(ctx context.Context) error {
	return l.needOutput(l.runGuarded(ctx, l.tool.args, nil))
}

func (l *link) needOutput(err error) error {
	if err == nil && !isRegularFile(l.plain) {
		return errNoOutput
	}
	return err
}

// saveStdin lets a link of source code from the standard input run more than once.
func (l *link) saveStdin(ctx context.Context) error {
	if !slices.Contains(l.inputs, "-") && !slices.Contains(l.inputs, "/dev/stdin") {
		return nil
	}
	l.stdin = filepath.Join(l.folder, "stdin")
	done := make(chan error, 1)
	go func() {
		text, err := io.ReadAll(os.Stdin)
		done <- errors.Join(err, os.WriteFile(l.stdin, text, 0o600))
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// inUsersTerms makes a message speak of the file that the user knows.
func (l *link) inUsersTerms(text string) string { return strings.ReplaceAll(text, l.plain, l.output()) }
