// Package output puts a rewritten binary on the disk, together with the files that only fit that binary.
//
// A separate debug file, split DWARF and a report all describe one rewrite. If the binary failed its
// verification or the disk filled up after they had replaced the old ones, a debugger would show the
// wrong lines. So each is written under a temporary name, and they are renamed only once all are
// complete, with the binary last.
package output

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/rewrite/dwarf"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
)

// Files is a rewritten binary and the files that go with it, on their way to the disk.
// Every path that it is given must be in the job's ledger.
type Files struct {
	job   *job.Job
	input *files.Mapping
	path  string

	companions []companion
	// reports are written after the companions, when no more warnings can come.
	reports    []companion
	splitFiles []dwarf.SplitFile
}

// New starts the files for a binary at path, which is made from input.
func New(j *job.Job, input *files.Mapping, path string) *Files {
	return &Files{job: j, input: input, path: path}
}

// AddReport has a report written together with the binary. The job has all its warnings when write is called.
func (f *Files) AddReport(path string, write func(io.Writer) error) {
	f.reports = append(f.reports, companion{path, func(file, _ *files.Pending, _ *elfwrite.Written) error { return write(file) }})
}

// companion is a file that belongs to the rewritten binary, and appears together with it.
type companion struct {
	path  string
	write func(file, binary *files.Pending, written *elfwrite.Written) error
}

func (f *Files) addCompanion(path string, write func(file, binary *files.Pending, written *elfwrite.Written) error) {
	f.companions = append(f.companions, companion{path, write})
}

// inherit gives a finished output the attributes of the input that it was made from.
func (f *Files) inherit(file *files.Pending, input *files.Mapping) error {
	lost, err := file.Inherit(input)
	if len(lost) > 0 {
		f.job.Warn("%s: lost its %s, which this user can't set; set them again, or optimize as root", input.Path, strings.Join(lost, ", "))
	}
	return err
}

// commit writes the companions, and then gives them and the binary their names.
func (f *Files) commit(binary *files.Pending, written *elfwrite.Written) error {
	var all []*files.Pending
	defer func() {
		for _, pending := range all {
			pending.Discard()
		}
	}()
	write := func(list []companion) error {
		for _, c := range list {
			pending, err := files.Create(c.path, 0o644)
			if err != nil {
				return err
			}
			all = append(all, pending)
			if err := c.write(pending, binary, written); err != nil {
				return files.Error(c.path, err)
			}
		}
		return nil
	}
	if err := write(f.companions); err != nil {
		return err
	}
	// The debug file's checksum is in the binary now. A later write could clear the set-ID bits that it inherits.
	if err := f.inherit(binary, f.input); err != nil {
		return err
	}
	if err := write(f.reports); err != nil {
		return err
	}
	if err := errors.Join(f.job.Context.Err(), f.job.CheckInputs()); err != nil {
		return err
	}
	if err := f.writeSplitFiles(); err != nil {
		return err
	}
	for _, pending := range append(all, binary) {
		if err := pending.Commit(); err != nil {
			return err
		}
	}
	return nil
}

// Write stores the image and the other files. Check, if set, gets the binary under its temporary name, and nothing is stored if it fails.
func (f *Files) Write(image *elfwrite.Image, moves *addrmap.Map, check func(written string) error) error {
	if err := f.job.Stage("write"); err != nil {
		return err
	}
	finished, err := image.Finish(moves)
	if err != nil {
		return fmt.Errorf("%s: %w", f.input.Path, err)
	}
	pending, err := files.Create(f.path, 0o600)
	if err != nil {
		return err
	}
	defer pending.Discard()
	written, err := finished.Write(f.job.Context, &releasingWriter{to: pending, job: f.job})
	if err != nil {
		return files.Error(f.path, err)
	}
	if check != nil {
		if err := check(pending.Name()); err != nil {
			return err
		}
	}
	return f.commit(pending, written)
}

// releasingWriter keeps the input from piling up in memory as it is copied, when the heap is at its largest.
type releasingWriter struct {
	to      io.WriterAt
	job     *job.Job
	written atomic.Int64
}

func (w *releasingWriter) WriteAt(data []byte, offset int64) (int, error) {
	const interval = 8 << 20
	n, err := w.to.WriteAt(data, offset)
	if total := w.written.Add(int64(n)); total%interval < int64(n) {
		w.job.ReleaseInputs()
	}
	return n, err
}

// WriteCopy is Write for a binary in which nothing could move. It writes the input byte for
// byte, since a program that hashes its own code may hash its headers too.
func (f *Files) WriteCopy() error {
	pending, err := files.Create(f.path, 0o600)
	if err != nil {
		return err
	}
	defer pending.Discard()
	if _, err := pending.Write(f.input.Data); err != nil {
		return files.Error(f.path, err)
	}
	return f.commit(pending, nil)
}
