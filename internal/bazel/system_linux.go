package bazel

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// adoptOrphans makes this process the parent of each descendant whose own has ended.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

func children() (pids []int) {
	// In a sandbox, /proc may show the numbers of another namespace.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	lists, _ := filepath.Glob("/proc/self/task/*/children") // the pattern is valid
	for _, list := range lists {
		text, _ := os.ReadFile(list) // the thread may have ended
		for word := range strings.FieldsSeq(string(text)) {
			if pid, err := strconv.Atoi(word); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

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
