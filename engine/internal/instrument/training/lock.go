package training

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func (s *Swap) lock() (err error) {
	if info, err := os.Stat(s.Path); err == nil && !info.Mode().IsRegular() {
		return errors.New("is not a regular file; name a program or a shared library")
	}
	if s.file, err = openLocked(s.Path, os.O_RDONLY); err != nil {
		return err
	}
	s.log, err = openLocked(journalPath(s.Path), os.O_RDWR|os.O_CREATE|os.O_APPEND|unix.O_NOFOLLOW)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS) {
		return errors.New("its folder can't be written, and training in place keeps the original there; train a copy")
	}
	return err
}

func openLocked(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	// The last holder may have removed the file between the open and the lock.
	if errors.Is(err, unix.EWOULDBLOCK) || err == nil && !isAt(file, path) {
		err = errors.New("another training has it in place; wait for that to end")
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func isAt(file *os.File, path string) bool {
	opened, err := file.Stat()
	named, namedErr := os.Stat(path)
	return err == nil && namedErr == nil && os.SameFile(opened, named)
}

func (s *Swap) unlock() {
	_ = s.file.Close() // neither has anything unwritten, and Close accepts nil
	_ = s.log.Close()
}
