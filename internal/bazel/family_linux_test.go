package bazel

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestNoProcessOutlivesARun(t *testing.T) {
	// The server is an orphan in a session of its own.
	const server = `(setsid sh -c 'echo $$ >new; mv new pid; exec sleep 600' &); until [ -e pid ]; do sleep 0.01; done; `
	for name, c := range map[string]struct {
		script string
		hangs  bool
	}{
		"left behind":      {script: server + "exit 7"},
		"hanging and deaf": {script: "trap '' TERM; " + server + "touch hanging; sleep 600", hangs: true},
		"waited for":       {script: server + "kill $(cat pid); while kill -0 $(cat pid); do sleep 0.01; done; exit 7"},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.Command("sh", "-c", c.script)
			cmd.Dir = t.TempDir()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			go func() {
				for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
					if _, err := os.Stat(filepath.Join(cmd.Dir, "hanging")); err == nil {
						cancel()
					}
				}
			}()
			status, err := runFamily(ctx, cmd)
			if c.hangs != errors.Is(err, context.Canceled) || !c.hangs && status != 7 {
				t.Errorf("got status %d and %v", status, err)
			}
			text, _ := os.ReadFile(filepath.Join(cmd.Dir, "pid"))
			pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
			if err != nil {
				t.Fatal(err)
			}
			if syscall.Kill(pid, 0) == nil {
				t.Errorf("process %d still runs", pid)
			}
		})
	}
}
