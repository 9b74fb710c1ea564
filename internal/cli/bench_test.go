package cli

import (
	"io"
	"regexp"
	"strings"
	"testing"
)

func TestBenchCommand(t *testing.T) {
	for args, want := range map[string]string{
		"/bin/true /bin/true --pairs 6 -- {}":                   `(?m)^B/A  [\d.]+ \[.*\] .* 6 sequential pairs, outputs identical$`,
		"--concurrent --ignore-output /bin/true /bin/pwd -- {}": "20 concurrent pairs, outputs not compared",
		"/bin/true /bin/pwd -- {}":                              "/bin/pwd: the output differs",
		"/bin/true absent -- {}":                                "absent: no such file",
		"/bin/true /bin/true {}":                                "give two binaries, then --",
		"/bin/true /bin/true --":                                "give two binaries, then --",
		"/bin/true /bin/true -- true":                           "has no {}",
		"/bin/true /bin/true --pairs 5 -- {}":                   "at least 6",
	} {
		var got strings.Builder
		cmd := newBenchCommand()
		cmd.SetArgs(strings.Fields(args))
		cmd.SetOut(&got)
		cmd.SetErr(io.Discard)
		if err := cmd.ExecuteContext(t.Context()); err != nil {
			got.Reset()
			got.WriteString(err.Error())
		}
		if !regexp.MustCompile(want).MatchString(got.String()) {
			t.Errorf("bench %s: got %q, want %q", args, got.String(), want)
		}
	}
}
