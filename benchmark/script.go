package main

import (
	"context"
	"os"
	"path/filepath"
)

// script is a run of steps in one folder. After the first failure, it does nothing.
type script struct {
	suite *suite
	dir   string
	err   error
}

func (s *suite) newScript(name string) *script {
	dir := filepath.Join(s.work, name)
	return &script{s, dir, os.MkdirAll(dir, 0o777)}
}

func (sh *script) path(name string) string { return filepath.Join(sh.dir, name) }

func (sh *script) run(ctx context.Context, command ...string) (output string) {
	if sh.err == nil {
		output, _, sh.err = execute(ctx, command...)
	}
	return output
}

func (sh *script) read(name string) string {
	var data []byte
	if sh.err == nil {
		data, sh.err = os.ReadFile(sh.path(name))
	}
	return string(data)
}

func (sh *script) write(name, text string) {
	if sh.err == nil {
		sh.err = os.WriteFile(sh.path(name), []byte(text), 0o666)
	}
}
