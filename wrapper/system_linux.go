package wrapper

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// adoptOrphans keeps a linker our descendant when its driver dies.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// listProcesses maps the live processes of our session to their parents.
// That leaves out the servers that a launcher such as sccache starts.
func listProcesses() map[int]int {
	// In a sandbox, /proc may show the numbers of another namespace.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	ownSession, _ := unix.Getsid(0)
	parents := map[int]int{}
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
		if err == nil && state != "Z" && session == ownSession {
			parents[pid] = parent
		}
	}
	return parents
}

// commandOf returns a process's program and the arguments after its name.
func commandOf(pid int) (program string, args []string, err error) {
	folder := fmt.Sprintf("/proc/%d/", pid)
	text, err := os.ReadFile(folder + "cmdline")
	if err != nil {
		return "", nil, err
	}
	program, err = os.Readlink(folder + "exe")
	return program, strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")[1:], err
}

// raiseUnhandled sends this process a signal that has its default action.
func raiseUnhandled(s syscall.Signal) {
	var action [4]uint64 // zeroed, it is SIG_DFL
	const signalSetSize = 8
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(&action)), 0, signalSetSize, 0, 0)
	_ = syscall.Kill(os.Getpid(), s)
	time.Sleep(time.Second)
}
