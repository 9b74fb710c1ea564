package output

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/job"
)

func TestFilesAppearTogetherOrNotAtAll(t *testing.T) {
	errFull := errors.New("disk full")
	before := map[string]string{"in": "new", "out": "old"}
	for _, test := range []struct {
		name string
		// finish runs once the report's text is written.
		finish  func(interrupt func()) error
		wantErr bool
		want    map[string]string
	}{
		{"success", func(func()) error { return nil }, false, map[string]string{"in": "new", "out": "new", "report": "figures"}},
		{"failed report", func(func()) error { return errFull }, true, before},
		{"interruption", func(interrupt func()) error { interrupt(); return nil }, true, before},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for name, text := range before {
				if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			err := job.Run(ctx, job.Options{}, "in", func(j *job.Job) error {
				input, err := j.Map("in")
				if err != nil {
					return err
				}
				out := New(j, input, "out")
				out.AddReport("report", func(file io.Writer) error {
					_, err := io.WriteString(file, "figures")
					return errors.Join(err, test.finish(interrupt))
				})
				return out.WriteCopy()
			})
			if (err != nil) != test.wantErr {
				t.Errorf("got the error %v", err)
			}
			if got := filesHere(t); !maps.Equal(got, test.want) {
				t.Errorf("the folder holds %v, want %v", got, test.want)
			}
		})
	}
}

func filesHere(t *testing.T) map[string]string {
	t.Helper()
	names, err := filepath.Glob("*")
	if err != nil {
		t.Fatal(err)
	}
	contents := map[string]string{}
	for _, name := range names {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		contents[name] = string(data)
	}
	return contents
}
