package tests

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// trial takes a built program through every kind of rewrite. It is trained
// without arguments, and its one argument selects paths that training never saw.
type trial struct {
	dir, binary string
	env         []string
	// functions must all move, but for those with "!" before them, which must stay.
	functions []string
	// flags are added to each postlink command.
	flags []string
	// strippers are shell commands that make the file "stripped" from $0.
	strippers []string
	seed      int
}

const gnuStrip = `strip -o stripped "$0"`

// exec runs a command in the trial's folder, and returns its standard output.
func (t *trial) exec(command ...string) (string, error) {
	// A wrong binary may well spin.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "env", command...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = t.dir, t.env, &stdout, &stderr, time.Second
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(command, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func (t *trial) postlink(command string, args ...string) (string, error) {
	return t.exec(slices.Concat([]string{"postlink", command, t.binary}, t.flags, args)...)
}

// observe returns what a program prints on both paths.
func (t *trial) observe(binary string) (string, error) {
	trained, err := t.exec("./" + binary)
	if err != nil {
		return "", err
	}
	unseen, err := t.exec("./"+binary, "unseen")
	if err == nil && unseen == trained {
		err = fmt.Errorf("%s prints the same on both paths: %s", binary, unseen)
	}
	return trained + unseen, err
}

// run leaves BINARY.fast, .shuffled, .counting, .canary and .crowded. It returns what the program
// prints, and after that the summary of the shuffle, which has the reason for each function that stays.
func (t *trial) run() (string, error) {
	want, err := t.observe(t.binary)
	if err != nil {
		return "", err
	}
	fast, shuffled, counting, profile := t.binary+".fast", t.binary+".shuffled", t.binary+".counting", t.binary+".profile"
	canary, crowded := t.binary+".canary", t.binary+".crowded"
	var summary string
	for _, step := range [][]string{
		{"train", "-o", profile, "--", "{}"},
		{"instrument", "-o", counting},
		{"instrument", "-p", profile, "-o", canary},
		{"optimize", "--verify", "-p", profile, "-o", fast},
		{"optimize", "--verify", fmt.Sprint("--shuffle=", max(t.seed, 1)), "-o", shuffled},
	} {
		if summary, err = t.postlink(step[0], step[1:]...); err != nil {
			return "", err
		}
	}
	if err := crowd(filepath.Join(t.dir, canary), filepath.Join(t.dir, crowded)); err != nil {
		return "", err
	}
	for _, output := range []string{fast, shuffled, counting, canary, crowded} {
		if err := t.checkMoved(output); err != nil {
			return "", fmt.Errorf("%w\n%s", err, summary)
		}
		if err := t.expect(output, want); err != nil {
			return "", err
		}
	}
	for _, stripper := range t.strippers {
		if _, err := t.exec("sh", "-c", stripper, shuffled); err != nil {
			return "", err
		}
		if err := t.expect("stripped", want); err != nil {
			return "", fmt.Errorf("after %s: %w", stripper, err)
		}
	}
	return want + summary, nil
}

func (t *trial) expect(binary, want string) error {
	got, err := t.observe(binary)
	if err == nil && got != want {
		err = fmt.Errorf("%s printed:\n%s\n%s printed:\n%s", t.binary, want, binary, got)
	}
	return err
}

func (t *trial) checkMoved(output string) error {
	file, err := elf.Open(filepath.Join(t.dir, output))
	if err != nil {
		return err
	}
	defer file.Close()
	symbols, err := file.Symbols()
	if err != nil {
		return err
	}
	for _, function := range t.functions {
		name, stays := strings.CutPrefix(function, "!")
		if !slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == name }) {
			return fmt.Errorf("%s has no symbol %s", output, name)
		}
		isNew := slices.ContainsFunc(symbols, func(s elf.Symbol) bool {
			return s.Name == name && int(s.Section) < len(file.Sections) && strings.HasPrefix(file.Sections[s.Section].Name, ".text.postlink")
		})
		if isNew == stays {
			return fmt.Errorf("%s in %s: moved is %v", name, output, isNew)
		}
	}
	return nil
}

// rewrite FUNCTIONS COMPILER ARG... builds the program "app" and takes it through a trial,
// whose result becomes stdout. Commas divide the functions. Flags for postlink come from $FLAGS.
// Where "+relocs" is among the arguments, all this is done without and then with --emit-relocs.
func rewrite(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 3 {
		ts.Fatalf("usage: rewrite FUNCTIONS COMPILER ARG...")
	}
	t := trial{
		dir: ts.MkAbs("."), binary: "app", functions: strings.Split(args[0], ","),
		flags: strings.Fields(ts.Getenv("FLAGS")), strippers: []string{gnuStrip},
	}
	for _, name := range []string{
		"PATH", "TMPDIR", "CPATH", "RUSTUP_HOME", "LD_LIBRARY_PATH", "ASAN_OPTIONS", "GOCACHE", "GOPATH", "TOUR",
		"ARCH", "LD_PRELOAD", "GOARCH", "CGO_ENABLED", "QEMU_LD_PREFIX", "QEMU_CPU",
	} {
		t.env = append(t.env, name+"="+ts.Getenv(name))
	}
	build := append(slices.Clone(args[1:]), "-o", t.binary)
	builds := [][]string{build}
	if i := slices.Index(build, eitherRelocations); i >= 0 {
		builds = [][]string{slices.Delete(slices.Clone(build), i, i+1), build}
		build[i] = keepRelocations
	}
	var result string
	for _, build := range builds {
		ts.Logf("%s", strings.Join(build, " "))
		_, err := t.exec(build...)
		ts.Check(err)
		result, err = t.run()
		ts.Check(err)
	}
	fmt.Fprint(ts.Stdout(), result)
}

const keepRelocations, eitherRelocations = "-Wl,--emit-relocs", "+relocs"
