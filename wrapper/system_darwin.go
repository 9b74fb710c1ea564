package wrapper

import (
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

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
