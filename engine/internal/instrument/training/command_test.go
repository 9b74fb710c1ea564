package training

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
)

func TestRunPassesEverythingThrough(t *testing.T) {
	var out, errs strings.Builder
	err := Command{
		Args:   []string{"sh", "-c", `cat; echo "$1 $ADDED"; echo oops >&2`, "sh", "{}:{}"},
		Binary: "a b", Env: []string{"ADDED=1"}, Stdin: strings.NewReader("in "), Stdout: &out, Stderr: &errs,
	}.Run(t.Context())
	if err != nil || out.String() != "in a b:a b 1\n" || errs.String() != "oops\n" {
		t.Errorf("got %v, %q and %q", err, &out, &errs)
	}
}

func TestExitStatuses(t *testing.T) {
	for _, c := range []struct {
		ok           []int
		script, want string
	}{
		{nil, "exit 3", "exited with status 3; if that is expected, add --ok-exit=0,3"},
		{nil, "kill $$", "ended by signal 15 (terminated); if that is expected, add --ok-exit=0,143"},
		{[]int{0, 143}, "kill $$", ""},
		{[]int{143}, "exit 0", "status 0"},
	} {
		wantError(t, Command{Args: []string{"sh", "-c", c.script}, OK: c.ok}.Run(t.Context()), c.want)
	}
	wantError(t, Command{Args: []string{"no-such-command"}, OK: []int{127}}.Run(t.Context()), "write ./no-such-command")
	wantError(t, Command{Args: []string{"/"}, OK: []int{126}}.Run(t.Context()), "did not start")
}

func TestInterruptLetsTheCommandCleanUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	said := make(chan string)
	go func() {
		_, _ = reader.Read(make([]byte, 1))
		cancel()
		rest, _ := io.ReadAll(reader)
		said <- string(rest)
	}()
	err := Command{Args: []string{"sh", "-c", "trap 'echo cleaned; exit 0' TERM; echo; while :; do sleep 0.02; done"}, Stdout: writer}.Run(ctx)
	writer.Close()
	if rest := <-said; !errors.Is(err, context.Canceled) || rest != "cleaned\n" {
		t.Errorf("got %v and %q", err, rest)
	}
}
