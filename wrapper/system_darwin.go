package wrapper

import (
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// adoptOrphans can do nothing on macOS: a linker outlives a driver that alone is killed.
func adoptOrphans() {}

// listProcesses maps the live processes of our session to their parents.
// It does without ps, which is set-user-ID and so can't start in Bazel's sandbox.
func listProcesses() map[int]int {
	const zombie = 5 // SZOMB in sys/proc.h
	ownSession, _ := unix.Getsid(0)
	parents := map[int]int{}
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all") // without a list, the guard signals the tool alone
	for _, process := range all {
		pid := int(process.Proc.P_pid)
		// To getsid, the kernel's own number 0 means the caller.
		if session, err := unix.Getsid(pid); pid != 0 && err == nil && session == ownSession && process.Proc.P_stat != zombie {
			parents[pid] = int(process.Eproc.Ppid)
		}
	}
	return parents
}

// commandOf returns a process's program and the arguments after its name.
func commandOf(pid int) (program string, args []string, err error) {
	record, err := unix.SysctlRaw("kern.procargs2", pid)
	if err != nil {
		return "", nil, err
	}
	return parseProcArgs(record)
}

// raiseUnhandled sends this process a signal that has its default action.
// Only libc may call sigaction here, but an exec drops all handlers too.
func raiseUnhandled(s syscall.Signal) {
	_ = syscall.Exec("/bin/kill", []string{"kill", "-" + strconv.Itoa(int(s)), strconv.Itoa(os.Getpid())}, nil)
}
