package training

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/internal/attributes"
	"github.com/postlink/postlink/internal/paths"
)

const (
	// stopWait is how long a process that was just told to stop may keep a file in use.
	stopWait              = 2 * time.Second
	capabilitiesAttribute = "security.capability"
)

var errInUse = errors.New("is in use")

// Swap is a lock on one file, under which its content can be exchanged for a while. The content is
// written through the same inode, so every hard link sees it. A journal beside
// the file holds the original until it is back.
type Swap struct {
	// Path has no symbolic links.
	Path string
	warn func(string)
	// log is the journal's file. Both are locked against another training: the lock on file holds for
	// its hard links too, and that on log still holds when the command builds a new file at Path.
	file, log *os.File
	// journal is nil while the file has its own content.
	journal *journal
}

// Claim locks the file at path, and undoes a swap that a killed run left there.
// The caller must call Release. What the user should know goes to warn.
func Claim(path string, warn func(string)) (*Swap, error) {
	resolved, err := paths.Abs(path)
	if err == nil {
		resolved, err = filepath.EvalSymlinks(resolved)
	}
	if err != nil {
		return nil, files.Error(path, err)
	}
	s := &Swap{Path: resolved, warn: warn}
	if err = s.lock(); err == nil {
		err = s.recover()
	}
	if err != nil {
		s.unlock()
		return nil, files.Error(path, err)
	}
	return s, nil
}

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

func modeOf(stat *unix.Stat_t) uint32 {
	return uint32(stat.Mode) & 0o7777 //nolint:unconvert // Mode is narrower on macOS
}

// inode is a path to the claimed file that works even if it was renamed or removed.
func (s *Swap) inode() string {
	return fmt.Sprintf("/proc/self/fd/%d", s.file.Fd())
}

func (s *Swap) unlock() {
	_ = s.file.Close() // neither has anything unwritten, and Close accepts nil
	_ = s.log.Close()
}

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

// Install puts instrumented in place of the file's content.
func (s *Swap) Install(instrumented []byte) error {
	if err := s.install(instrumented); err != nil {
		return files.Error(s.Path, err)
	}
	return nil
}

func (s *Swap) install(instrumented []byte) (err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(s.file.Fd()), &stat); err != nil {
		return err
	}
	j := &journal{instrumented: instrumented}
	j.Mode, j.Accessed, j.Modified = modeOf(&stat), stat.Atim.Nano(), stat.Mtim.Nano()
	if j.original, err = os.ReadFile(s.inode()); err != nil {
		return err
	}
	attribute := make([]byte, 64)
	if n, err := unix.Getxattr(s.inode(), capabilitiesAttribute, attribute); err == nil {
		j.capabilities = attribute[:n]
		if unix.Setxattr(s.inode(), capabilitiesAttribute, j.capabilities, 0) != nil {
			return errors.New("has capabilities that this user could not put back; train a copy")
		}
	}
	if groups, _ := os.Getgroups(); stat.Mode&unix.S_ISGID != 0 && os.Geteuid() != 0 && !slices.Contains(append(groups, os.Getegid()), int(stat.Gid)) {
		return errors.New("is set-group-ID for a group that this user is not in, so that bit could not be put back; train a copy")
	}
	// Only the owner can set time stamps; find that out while nothing has changed.
	if err := j.setTimes(s.inode()); errors.Is(err, fs.ErrPermission) {
		return errors.New("belongs to another user, so its time stamps can't be kept; train a copy")
	}
	if err := j.write(s.log); err != nil {
		return err
	}
	s.journal = j
	return s.overwrite(instrumented)
}

// Release puts the original back and ends the claim. If it fails, the journal
// stays, and the next Claim tries again.
func (s *Swap) Release() error {
	defer s.unlock()
	if err := s.restore(); err != nil {
		return fmt.Errorf("%w\nThe original is safe in %s, and the next training in place puts it back", files.Error(s.Path, err), s.log.Name())
	}
	if !isAt(s.log, s.log.Name()) {
		return nil // the command cleaned the folder
	}
	return os.Remove(s.log.Name())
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

// overwrite gives the file new content and its old attributes. It never
// shortens the file first, so the way back needs no free space.
func (s *Swap) overwrite(content []byte) error {
	file, err := s.openIdle()
	if err == nil {
		if _, err = file.Write(content); err == nil {
			err = errors.Join(file.Truncate(int64(len(content))), file.Sync())
		}
		err = errors.Join(err, file.Close())
	}
	if attributesErr := s.journal.setAttributes(s.inode()); err == nil {
		return attributesErr
	}
	return err
}

// openIdle opens the file for writing, once no process runs it.
func (s *Swap) openIdle() (*os.File, error) {
	info, err := s.file.Stat()
	if err != nil {
		return nil, err
	}
	if err := s.file.Chmod(info.Mode() | 0o200); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(stopWait); ; time.Sleep(stopWait / 40) {
		user := findProcessUsing(info)
		if user == "" {
			file, err := os.OpenFile(s.inode(), os.O_WRONLY, 0)
			if !errors.Is(err, syscall.ETXTBSY) {
				return file, err
			}
			user = "a running process"
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("%w by %s; stop that", errInUse, user)
		}
	}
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
