package job

import (
	"errors"
	"io"
	"os"

	"github.com/postlink/postlink/engine/internal/base/files"
)

// stdin is the path that stands for standard input.
const stdin = "-"

// Map maps an input for the rest of the job.
func (j *Job) Map(path string) (*files.Mapping, error) {
	m, err := files.Map(path)
	if err != nil {
		return nil, err
	}
	j.mappings = append(j.mappings, m)
	return m, j.Ledger.ReadFile(m.Info)
}

// Read returns the content of an input for the rest of the job. Unlike Map, it also takes a named pipe, and "-" for standard input.
func (j *Job) Read(path string) ([]byte, error) {
	if isStream(path) {
		return j.readStream(path)
	}
	m, err := j.Map(path)
	if err != nil {
		return nil, err
	}
	return m.Data, nil
}

// Borrow is Read for one of very many inputs: the file is unmapped as soon as use returns. It is
// an error if the file was written to meanwhile, unless mayChange allows that for its content.
func (j *Job) Borrow(path string, mayChange func(data []byte) bool, use func(data []byte) error) error {
	slot := len(j.mappings)
	data, err := j.Read(path)
	if err != nil {
		return err
	}
	isMapped := len(j.mappings) > slot
	// After a failure the file stays with the job, which looks whether a change to it was the cause.
	if err := use(data); err != nil || !isMapped {
		return err
	}
	m := j.mappings[slot]
	if !mayChange(data) {
		err = m.Unchanged()
	}
	m.Close()
	j.mappings = append(j.mappings[:slot], j.mappings[slot+1:]...)
	return err
}

// Peek enters an input in the ledger, and returns its first bytes. It returns none for a stream, which can be read only once.
func (j *Job) Peek(path string) ([]byte, error) {
	if path == stdin {
		return nil, j.ProtectStream(os.Stdin)
	}
	if err := errors.Join(j.Context.Err(), j.Ledger.Read(path)); err != nil || isStream(path) {
		return nil, err
	}
	return files.Head(path)
}

// ProtectStream enters the file behind a stream, such as a redirected standard input, in the ledger.
func (j *Job) ProtectStream(stream io.Reader) error {
	if file, ok := stream.(*os.File); ok {
		if info, err := file.Stat(); err == nil {
			return j.Ledger.ReadFile(info)
		}
	}
	return nil
}

func isStream(path string) bool {
	if path == stdin {
		return true
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode()&os.ModeNamedPipe != 0
}

func (j *Job) readStream(path string) (data []byte, err error) {
	if path == stdin {
		if err := j.ProtectStream(os.Stdin); err != nil {
			return nil, err
		}
		data, err = io.ReadAll(os.Stdin)
	} else {
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, files.Error(path, err)
	}
	return data, nil
}

// CheckInputs fails if a mapped input was written to during the job.
func (j *Job) CheckInputs() error {
	for _, m := range j.mappings {
		if err := m.Unchanged(); err != nil {
			return err
		}
	}
	return nil
}

// Write stores a data file, such as a profile, that was made from the job's inputs.
func (j *Job) Write(output string, parts ...[]byte) error {
	if err := errors.Join(j.Stage("write"), j.CheckInputs()); err != nil {
		return err
	}
	return files.Write(output, parts...)
}
