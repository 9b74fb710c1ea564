package cli

import (
	"os"
	"strings"
	"testing"
)

func TestAdopt(t *testing.T) {
	t.Chdir(t.TempDir())
	const original = "cc_binary(name = 'app')  # ours\n"
	for name, text := range map[string]string{"MODULE.bazel": "", "BUILD": original} {
		if err := os.WriteFile(name, []byte(text), 0o640); err != nil {
			t.Fatal(err)
		}
	}
	adopt := func(args ...string) (output, file string) {
		var out strings.Builder
		cmd := newAdoptCommand()
		cmd.SetOut(&out)
		cmd.SetErr(&out)
		cmd.SetArgs(args)
		if err := cmd.Execute(); err != nil {
			t.Fatal(err)
		}
		text, err := os.ReadFile("BUILD")
		if err != nil {
			t.Fatal(err)
		}
		return out.String(), string(text)
	}

	if output, file := adopt("//:app", "--diff"); file != original || !strings.Contains(output, "\n+postlink_binary(\n") {
		t.Errorf("--diff printed\n%sand left\n%s", output, file)
	}
	output, adopted := adopt("//:app", "--", "--selftest")
	if !strings.Contains(adopted, original) || !strings.Contains(adopted, `train_args = ["--selftest"]`) || !strings.Contains(output, "bazel_dep") {
		t.Errorf("printed\n%sand wrote\n%s", output, adopted)
	}
	if info, err := os.Stat("BUILD"); err != nil || info.Mode() != 0o640 {
		t.Errorf("the mode changed: %v, %v", info, err)
	}
	if output, file := adopt("//:app"); file != adopted || !strings.Contains(output, "has //:app_optimized already") {
		t.Errorf("a second run printed\n%sand wrote\n%s", output, file)
	}
}
