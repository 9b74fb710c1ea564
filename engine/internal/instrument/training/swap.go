package training

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postlink/postlink/engine/internal/base/files"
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

func modeOf(stat *unix.Stat_t) uint32 {
	return uint32(stat.Mode) & 0o7777 //nolint:unconvert // Mode is narrower on macOS
}

// inode is a path to the claimed file that works even if it was renamed or removed.
func (s *Swap) inode() string {
	return fmt.Sprintf("/proc/self/fd/%d", s.file.Fd())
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
