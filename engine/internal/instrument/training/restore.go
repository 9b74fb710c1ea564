package training

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/internal/attributes"
	"github.com/postlink/postlink/internal/paths"
)

// recover undoes the swap of a run that was killed, if its journal is there.
func (s *Swap) recover() error {
	data, err := io.ReadAll(s.log)
	if err != nil {
		return err
	}
	s.journal, err = parseJournal(data)
	switch {
	case errors.Is(err, errUnfinished): // there is none, or the file was never touched
	case err != nil:
		return fmt.Errorf("its journal %s %w", s.log.Name(), err)
	default:
		s.warn(s.Path + ": an earlier training in place did not finish; undoing it first")
		if err := s.limitPrivileges(); err != nil {
			return err
		}
		if err := s.restore(); err != nil {
			return err
		}
		s.journal = nil
		if !isAt(s.file, s.Path) { // the original came back as a new file
			_ = s.file.Close()
			if s.file, err = openLocked(s.Path, os.O_RDONLY); err != nil {
				return err
			}
		}
	}
	return s.log.Truncate(0)
}

// limitPrivileges keeps a journal from an earlier run from granting what the file does not have now.
// The journal names no owner, and the file may since have been built again by another user.
func (s *Swap) limitPrivileges() error {
	var file, log unix.Stat_t
	if err := errors.Join(unix.Fstat(int(s.file.Fd()), &file), unix.Fstat(int(s.log.Fd()), &log)); err != nil {
		return err
	}
	content, err := os.ReadFile(s.inode())
	if int(log.Uid) != os.Geteuid() || !s.journal.wrote(content) {
		s.journal.Mode &^= (unix.S_ISUID | unix.S_ISGID) &^ modeOf(&file)
		if _, err := unix.Getxattr(s.inode(), capabilitiesAttribute, nil); err != nil {
			s.journal.capabilities = nil
		}
	}
	return err
}

// restore puts the original back, unless the command has written something else there.
func (s *Swap) restore() error {
	j := s.journal
	if j == nil {
		return nil
	}
	content, err := os.ReadFile(s.inode())
	if err != nil {
		return err
	}
	ours := j.wrote(content)
	switch {
	case bytes.Equal(content, j.original):
		err = j.setAttributes(s.inode())
	case ours:
		if err = s.overwrite(j.original); errors.Is(err, errInUse) && s.hasOneName() {
			// The process keeps the instrumented file, and the name gets a new one.
			s.warn(fmt.Sprintf("%s: %v", s.Path, err))
			return s.saveOriginal(s.Path)
		}
	}
	if err == nil && (!ours || !isAt(s.file, s.Path)) {
		err = s.restoreReplaced()
	}
	return err
}

func (s *Swap) hasOneName() bool {
	var stat unix.Stat_t
	return unix.Fstat(int(s.file.Fd()), &stat) == nil && stat.Nlink == 1 && isAt(s.file, s.Path)
}

// restoreReplaced deals with a file that the command rebuilt, edited or removed.
// What is there now stays. It may be a stripped instrumented copy, so the original is kept too.
func (s *Swap) restoreReplaced() error {
	j := s.journal
	content, err := os.ReadFile(s.Path)
	if err == nil && bytes.Equal(content, j.original) {
		return nil
	}
	if err == nil && bytes.Equal(content, j.instrumented) { // copied away and back
		return s.saveOriginal(s.Path)
	}
	backup := paths.Suffixed(s.Path, fmt.Sprintf(".%08x.original", uint32(xxh3.Hash(j.original))))
	if err := os.MkdirAll(filepath.Dir(backup), 0o777); err != nil {
		return err
	}
	if err := s.saveOriginal(backup); err != nil {
		return err
	}
	s.warn(fmt.Sprintf("%s: was rebuilt, changed or removed during training, and is left so; the original is now %s", s.Path, backup))
	return nil
}

// saveOriginal writes the original as a new file.
func (s *Swap) saveOriginal(path string) error {
	j := *s.journal
	file, err := files.Create(path, 0o600)
	if err != nil {
		return err
	}
	defer file.Discard()
	if _, err := file.Write(j.original); err != nil {
		return err
	}
	lost, err := attributes.Keep(file.File, s.file)
	if err != nil {
		return err
	}
	if slices.Contains(lost, attributes.Owner) || slices.Contains(lost, attributes.Group) {
		j.Mode &^= unix.S_ISUID | unix.S_ISGID
	}
	if err := errors.Join(j.setAttributes(file.Name()), file.Sync()); err != nil {
		return err
	}
	return file.Commit()
}
