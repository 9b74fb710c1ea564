package wrapper

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"
	"unsafe"
)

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
