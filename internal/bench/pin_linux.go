package bench

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// pinGoroutine confines the calling goroutine, and so the processes that it
// starts, to the last allowed core. Its thread is discarded when it ends.
func pinGoroutine() error {
	runtime.LockOSThread()
	var allowed, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	last := -1
	for left := allowed.Count(); left > 0; {
		if last++; allowed.IsSet(last) {
			left--
		}
	}
	one.Set(last)
	return unix.SchedSetaffinity(0, &one)
}
