package engine

import (
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/heap"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// heapPerByte is about how much an operation allocates for each byte that is loaded from its binary's file.
const heapPerByte = 6

// openBinary maps and parses a binary, without indexing it.
func (j *operation) openBinary(path, debugPath string) (*program.Binary, error) {
	m, err := j.Map(path)
	if err != nil {
		return nil, err
	}
	if profile.Is(m.Data) || index.Is(m.Data) {
		return nil, fmt.Errorf("%s: is a profile or an index, where the binary belongs; are the operands swapped?", path)
	}
	return program.Open(j.Job, m, debugPath)
}

// loadBinary is the first phase of an operation.
func (j *operation) loadBinary(path string) (*program.Program, error) {
	return j.load(path, program.Options{})
}

func (j *operation) load(path string, options program.Options) (*program.Program, error) {
	if err := j.Stage("index"); err != nil {
		return nil, err
	}
	b, err := j.openBinary(path, j.settings.InputDebugFile)
	if err != nil {
		return nil, err
	}
	loaded := 0
	for _, segment := range b.File.Loads() {
		loaded += int(segment.Filesz)
	}
	heap.Expect(heapPerByte * loaded)
	if err := j.openMemo(); err != nil {
		return nil, err
	}
	options.IndexPath, options.Memo, options.SkipFuncs = j.settings.Index, j.memo, j.settings.SkipFuncs
	return program.Load(j.Job, b, options)
}
