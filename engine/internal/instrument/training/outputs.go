package training

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/profile"
)

// checkOutputs makes sure that each profile can be written and replaces no input, before a workload that may run for hours.
func (t *trainer) checkOutputs() error {
	writers := map[string]trainee{}
	for _, b := range t.trainees {
		if other, ok := writers[b.profile]; ok && !os.SameFile(other.info, b.info) {
			return fmt.Errorf("%s: has the same name as %s, so both would write %s; train them apart, or name one through a link", b.path, other.path, b.profile)
		}
		writers[b.profile] = b
		if err := t.Ledger.ReadFile(b.info); err != nil {
			return err
		}
	}
	if err := t.protectWorkload(); err != nil {
		return err
	}
	if t.options.Binary == "" {
		if err := os.MkdirAll(t.options.Output, 0o777); err != nil {
			return files.Error(t.options.Output, err)
		}
	}
	for _, b := range t.trainees {
		if _, first := writers[b.profile]; !first {
			continue
		}
		delete(writers, b.profile)
		if err := t.Ledger.Write(b.profile); err != nil {
			return err
		}
		trial, err := files.Create(b.profile, 0o600)
		if err != nil {
			return err
		}
		trial.Discard()
	}
	return nil
}

// protectWorkload enters in the ledger the command's program, its standard input, and the files that its arguments name.
func (t *trainer) protectWorkload() error {
	program, _ := exec.LookPath(t.options.Command.Args[0])
	inputs := []string{program}
	for _, arg := range t.options.Command.Args[1:] {
		_, value, _ := strings.Cut(arg, "=")
		for _, path := range []string{arg, value} {
			// An argument that names a profile is no input: a script may be told where the profile goes, and an earlier training has left one there.
			if head, err := files.Head(path); err == nil && !profile.Is(head) {
				inputs = append(inputs, path)
			}
		}
	}
	if err := t.Ledger.Read(inputs...); err != nil {
		return err
	}
	return t.ProtectStream(t.options.Command.Stdin)
}
