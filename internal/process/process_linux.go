package process

import (
	"bytes"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// AdoptOrphans makes this process the parent of each descendant whose own has ended.
func AdoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// List returns the live processes, or none if it can't tell.
func List() (all []Entry) {
	// In a sandbox, /proc may show the numbers of another namespace.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		var (
			state                  string
			parent, group, session int
		)
		_, err = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent, &group, &session)
		if err == nil && (state != "Z" || hasThreads(entry.Name())) {
			all = append(all, Entry{pid, parent, session})
		}
	}
	return all
}

// hasThreads tells a process whose first thread has ended from a dead one. Both show as zombies.
func hasThreads(pid string) bool {
	threads, _ := os.ReadDir("/proc/" + pid + "/task")
	return len(threads) > 1
}
