// Package rules_test runs the rules under a real Bazel, which scripts/bazel provides.
package rules_test

import (
	"bytes"
	"debug/elf"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func repository() string { return must(filepath.Abs("..")) }

// run returns the standard output of a command that must succeed.
func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return string(out)
}

// copySource copies the files that a source archive would hold to parent/postlink.
func copySource(t *testing.T, parent string) string {
	t.Helper()
	source := filepath.Join(parent, "postlink")
	run(t, repository(), "sh", "-ec", `mkdir "$0"
		tar -c --exclude=./.git --exclude='./bazel-*' --exclude='./examples/*/bazel-*' --exclude=target . | tar -xC "$0"`, source)
	return source
}

// addTools builds postlink and postlink-cc into a folder, for a prebuilt toolchain.
func addTools(t *testing.T, folder string) {
	t.Helper()
	run(t, repository(), "go", "build", "-o", folder+"/", "./cmd/postlink", "./cmd/postlink-cc")
	run(t, repository(), "cp", "rules/testdata/features/tools/BUILD.bazel", folder)
}

// A workspace is a folder with a Bazel server of its own.
type workspace struct {
	t          *testing.T
	dir        string
	outputBase string
	flags      []string // for every command
	launcher   []string // starts Bazel
}

func newWorkspace(t *testing.T, dir string, flags ...string) workspace {
	w := workspace{t, dir, filepath.Join(t.TempDir(), "output"), flags, []string{filepath.Join(repository(), "scripts", "bazel")}}
	t.Cleanup(func() {
		w.bazel("shutdown")
		run(t, dir, "chmod", "-R", "u+w", w.outputBase)
	})
	return w
}

// step runs a subtest in the same workspace. Later steps may build on its files.
func (w workspace) step(name string, test func(w workspace)) {
	w.t.Run(name, func(t *testing.T) {
		w.t = t
		test(w)
	})
}

func (w workspace) argv(args []string) []string {
	// A server this short-lived would spend most of its time in the optimizing compiler.
	const quickStart = "--host_jvm_args=-XX:TieredStopAtLevel=1"
	return slices.Concat(w.launcher, []string{"--nohome_rc", quickStart, "--output_base=" + w.outputBase, args[0], "--noshow_progress"}, w.flags, args[1:])
}

func (w workspace) bazel(args ...string) string {
	w.t.Helper()
	return run(w.t, w.dir, w.argv(args)...)
}

// failure returns all that a Bazel command prints, which must fail.
func (w workspace) failure(args ...string) string {
	w.t.Helper()
	argv := w.argv(args)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = w.dir
	out, err := cmd.CombinedOutput()
	if err == nil {
		w.t.Errorf("%v: want a failure", args)
	}
	return string(out)
}

// fails runs a Bazel command that must fail with a message.
func (w workspace) fails(message string, args ...string) {
	w.t.Helper()
	w.wantText(w.failure(args...), message)
}

// A spawn is an entry of Bazel's execution log: an action that ran, or came from a remote cache.
type spawn struct {
	Mnemonic    string
	TargetLabel string
	Runner      string
	CommandArgs []string
	Environment []struct{ Name, Value string } `json:"environmentVariables"`
	Platform    struct {
		Properties []struct{ Name, Value string }
	}
	Outputs []struct {
		Path   string
		Digest struct{ Hash string }
	} `json:"actualOutputs"`
}

type spawns []spawn

func (w workspace) build(args ...string) spawns {
	w.t.Helper()
	path := filepath.Join(w.t.TempDir(), "log.json")
	w.bazel(append([]string{"build", "--execution_log_json_file=" + path}, args...)...)
	var log spawns
	for decoder := json.NewDecoder(bytes.NewReader(must(os.ReadFile(path)))); decoder.More(); {
		var s spawn
		if err := decoder.Decode(&s); err != nil {
			w.t.Fatal(err)
		}
		log = append(log, s)
	}
	return log
}

func (log spawns) only(mnemonic string) spawns {
	return slices.DeleteFunc(slices.Clone(log), func(s spawn) bool { return s.Mnemonic != mnemonic })
}

// wantRan checks all the mnemonics of a log, in alphabetical order.
func (w workspace) wantRan(log spawns, want string) {
	w.t.Helper()
	var names []string
	for _, s := range log {
		names = append(names, s.Mnemonic)
	}
	slices.Sort(names)
	if got := strings.Join(names, " "); got != want {
		w.t.Errorf("these actions ran:\n%s\nwant\n%s", got, want)
	}
}

func (w workspace) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(w.dir, name)
}

func (w workspace) read(name string) string {
	w.t.Helper()
	text, err := os.ReadFile(w.path(name))
	if err != nil {
		w.t.Fatal(err)
	}
	return string(text)
}

func (w workspace) write(name, text string) {
	w.t.Helper()
	if err := os.WriteFile(w.path(name), []byte(text), 0o666); err != nil {
		w.t.Fatal(err)
	}
}

func (w workspace) replace(name, old, replacement string) {
	w.t.Helper()
	w.wantText(w.read(name), old)
	w.write(name, strings.ReplaceAll(w.read(name), old, replacement))
}

func (w workspace) wantText(text string, parts ...string) {
	w.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func (w workspace) wantSection(name, section string, want bool) {
	w.t.Helper()
	file, err := elf.Open(w.path(name))
	if err != nil {
		w.t.Fatal(err)
	}
	defer file.Close()
	if got := file.Section(section) != nil; got != want {
		w.t.Errorf("%s: having %s is %v, want %v", name, section, got, want)
	}
}

func (w workspace) wantOptimized(name string, want bool) {
	w.t.Helper()
	w.wantSection(name, ".note.postlink", want)
}
