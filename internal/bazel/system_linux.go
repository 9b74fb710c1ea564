package bazel

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

// openedDuring calls work, and returns those of the files that some process opened or started meanwhile.
func openedDuring(paths []string, work func() error) (opened []string, err error) {
	watcher, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	defer func() { _ = unix.Close(watcher) }()
	watched := map[uint32]string{}
	for _, path := range paths {
		id, err := unix.InotifyAddWatch(watcher, path, unix.IN_OPEN|unix.IN_ONESHOT)
		if err != nil {
			return nil, &os.PathError{Op: "inotify_add_watch", Path: path, Err: err}
		}
		watched[uint32(id)] = path
	}
	err = work()
	// An event about a file has no name, so all are of one size.
	event := make([]byte, unix.SizeofInotifyEvent)
	for {
		if n, _ := unix.Read(watcher, event); n != len(event) {
			return opened, err
		}
		if id, mask := binary.NativeEndian.Uint32(event), binary.NativeEndian.Uint32(event[4:]); mask&unix.IN_OPEN != 0 {
			opened = append(opened, watched[id])
		}
	}
}
