// Package attributes gives a new file the owner, mode and extended attributes of an old one.
// Its functions come after the last write, since a write takes away set-ID bits and capabilities.
package attributes

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// setID are the bits that make a program run as its file's owner or group.
const setID = fs.ModeSetuid | fs.ModeSetgid

// Owner and Group are among the names that Keep returns.
const (
	Owner = "owner"
	Group = "group"
)

const accessList = "system.posix_acl_access"

// CopyMode gives file the mode of old. The set-ID bits go unless both have the
// same owner and group, or root would turn a user's program into one that runs as root.
func CopyMode(file *os.File, old fs.FileInfo) error {
	now, err := file.Stat()
	if err != nil {
		return err
	}
	if !sameOwner(now, old) {
		return file.Chmod(old.Mode() &^ setID)
	}
	return file.Chmod(old.Mode())
}

func sameOwner(a, b fs.FileInfo) bool {
	x, y := a.Sys().(*syscall.Stat_t), b.Sys().(*syscall.Stat_t)
	return x.Uid == y.Uid && x.Gid == y.Gid
}

// Keep makes file fit to take the place of old. It returns the names of what this user may not give it.
func Keep(file, old *os.File) (lost []string, err error) {
	before, err := old.Stat()
	if err != nil {
		return nil, err
	}
	// A user who can't give the file away may still be in its group.
	owner := before.Sys().(*syscall.Stat_t)
	if file.Chown(-1, int(owner.Gid)) != nil {
		lost = append(lost, Group)
	}
	if file.Chown(int(owner.Uid), -1) != nil {
		lost = append(lost, Owner)
	}
	// After the owner, whose change takes capabilities away.
	lost = append(lost, copyExtended(int(file.Fd()), int(old.Fd()))...)
	if err := CopyMode(file, before); err != nil {
		return nil, err
	}
	now, err := file.Stat()
	if err == nil && now.Mode()&setID != before.Mode()&setID {
		lost = append(lost, "set-ID bits")
	}
	return lost, err
}

// copyExtended copies capabilities, the access list, security labels and the user's own attributes.
func copyExtended(file, old int) (lost []string) {
	// The kernel's limit for the list of names, and for each value.
	buffer := make([]byte, 64<<10)
	size, err := unix.Flistxattr(old, buffer)
	if err != nil {
		return nil // the file system has none
	}
	names := slices.DeleteFunc(strings.Split(string(buffer[:size]), "\x00"), func(name string) bool {
		// IMA and EVM vouch for the old content.
		return name == "" || name == "security.ima" || name == "security.evm" || name == accessList
	})
	// The access list comes last, as it may take away the right to set the others.
	for _, name := range append(names, accessList) {
		size, err := unix.Fgetxattr(old, name, buffer)
		switch {
		case errors.Is(err, errNoAttribute), errors.Is(err, unix.ENOTSUP):
			_ = unix.Fremovexattr(file, name) // a new file may have got a list from its folder
		case err != nil, unix.Fsetxattr(file, name, buffer[:size], 0) != nil:
			lost = append(lost, name)
		}
	}
	return lost
}
