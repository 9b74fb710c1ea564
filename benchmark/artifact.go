package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/zeebo/xxh3"
)

// artifact is a file that a command makes, at most once in a run.
type artifact struct {
	path      string
	command   []string
	needs     []*artifact
	checkout  string
	writtenTo string   // where the command leaves the file, if not at path
	inputs    []string // if any: an earlier run's file is reused while these are unchanged

	cost  cost // of making it; zero if an earlier run did
	tried bool
	err   error
}

// stamp lies beside a kept artifact and says what it was made from.
type stamp struct{ Key uint64 }

func (a *artifact) keepWhileSame(inputs ...string) { a.inputs = inputs }

// need makes the artifacts that are not there yet, and those that they need.
func need(ctx context.Context, artifacts ...*artifact) error {
	for _, a := range artifacts {
		if !a.tried {
			a.tried = true
			if a.err = need(ctx, a.needs...); a.err == nil && !a.reuse() {
				a.err = a.make(ctx)
			}
		}
		if a.err != nil {
			return a.err
		}
	}
	return nil
}

func (a *artifact) stampPath() string { return a.path + ".stamp" }

// reuse takes over an earlier run's file, if it is up to date.
func (a *artifact) reuse() bool {
	var old stamp
	data, err := os.ReadFile(a.stampPath())
	if err != nil || json.Unmarshal(data, &old) != nil || len(a.inputs) == 0 {
		return false
	}
	key, err := a.key()
	return err == nil && key == old.Key
}

// make runs the command.
func (a *artifact) make(ctx context.Context) (err error) {
	log.Printf("making %s", filepath.Base(a.path))
	if _, a.cost, err = execute(ctx, a.command...); err != nil {
		return err
	}
	if a.writtenTo != "" {
		if err := os.Rename(a.writtenTo, a.path); err != nil {
			return err
		}
	}
	if len(a.inputs) == 0 {
		return nil
	}
	key, err := a.key()
	if err != nil {
		return err
	}
	data, err := json.Marshal(stamp{key})
	if err != nil {
		return err
	}
	return os.WriteFile(a.stampPath(), data, 0o666)
}

// key hashes the command and its inputs, and the file too, in case a later
// command was interrupted while writing it.
func (a *artifact) key() (uint64, error) {
	hash := xxh3.New()
	// Another checkout of the same sources may share the work folder.
	fmt.Fprint(hash, strings.ReplaceAll(fmt.Sprintf("%q", a.command), a.checkout, ""))
	for _, path := range append([]string{a.path}, a.inputs...) {
		file, err := os.Open(path)
		if err != nil {
			return 0, err
		}
		_, err = io.Copy(hash, file)
		file.Close()
		if err != nil {
			return 0, err
		}
	}
	return hash.Sum64(), nil
}
