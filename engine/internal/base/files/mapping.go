// Package files maps inputs and writes outputs so that a failure loses nothing.
//
// A binary may have taken an hour to link, and a profile a day to record. Neither may be lost to a
// full disk, an interrupt or a mistyped -o. So an output is [Pending] under a temporary name until it
// is complete, and a [Ledger] refuses an output that would replace an input, even through a link.
package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Mapping is a read-only view of a whole file.
type Mapping struct {
	Path string
	Data []byte
	Info fs.FileInfo
	file *os.File
}

// Map maps the regular file at path. Its errors name the file.
func Map(path string) (*Mapping, error) {
	// Without O_NONBLOCK, opening a named pipe waits for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, Error(path, err)
	}
	m := &Mapping{Path: path, file: file}
	if err := m.mmap(); err != nil {
		_ = file.Close()
		return nil, Error(path, err)
	}
	return m, nil
}

// ErrEmpty is the error for an input with no content.
var ErrEmpty = errors.New("is empty; check the step that wrote it")

func checkRegular(info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return errors.New("is a folder; name a file")
	case !info.Mode().IsRegular():
		return errors.New("is not a regular file; save it to one first")
	case info.Size() == 0:
		return ErrEmpty
	}
	return nil
}

func (m *Mapping) mmap() (err error) {
	if m.Info, err = m.file.Stat(); err != nil {
		return err
	}
	if err := checkRegular(m.Info); err != nil {
		return err
	}
	m.Data, err = unix.Mmap(int(m.file.Fd()), 0, int(m.Info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	return err
}

// Head returns the first page of a regular file, which tells its kind. It opens no pipe or device.
func Head(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err == nil {
		err = checkRegular(info)
	}
	if err != nil {
		return nil, Error(path, err)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, Error(path, err)
	}
	defer file.Close()
	head := make([]byte, 4096)
	size, err := file.ReadAt(head, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, Error(path, err)
	}
	return head[:size], nil
}

// Unchanged fails if the file was written to since it was mapped.
func (m *Mapping) Unchanged() error {
	now, err := m.file.Stat()
	if err != nil {
		return Error(m.Path, err)
	}
	if now.Size() != m.Info.Size() || !now.ModTime().Equal(m.Info.ModTime()) {
		return fmt.Errorf("%s: changed while it was being read; wait for the step that writes it, and run again", m.Path)
	}
	return nil
}

// Release takes a range that is no longer needed out of the process's memory. It can still be read.
func (m *Mapping) Release(offset, size uint64) {
	page := uint64(os.Getpagesize())
	_ = unix.Madvise(m.Data[offset&^(page-1):offset+size], unix.MADV_DONTNEED)
}

// Close ends the mapping. Nothing that points into Data may be used afterwards.
func (m *Mapping) Close() {
	_ = unix.Munmap(m.Data)
	_ = m.file.Close()
}

// Error puts path before err, in place of the system call and its operands.
func Error(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	} else if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		err = linkErr.Err
	}
	if errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("%s: %w; free some space, and run again", path, err)
	}
	return fmt.Errorf("%s: %w", path, err)
}

// IsAt reports whether path leads to the mapped file.
func (m *Mapping) IsAt(path string) bool {
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, m.Info)
}
