package process

import "golang.org/x/sys/unix"

// AdoptOrphans can do nothing on macOS, which gives every orphan to its first process.
func AdoptOrphans() {}

// List returns the live processes, or none if it can't tell.
// It does without ps, which is set-user-ID and so can't start in Bazel's sandbox.
func List() (all []Entry) {
	const zombie = 5 // SZOMB in sys/proc.h
	records, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for _, record := range records {
		pid := int(record.Proc.P_pid)
		// To getsid, the kernel's own number 0 means the caller.
		if session, err := unix.Getsid(pid); pid != 0 && err == nil && record.Proc.P_stat != zombie {
			all = append(all, Entry{pid, int(record.Eproc.Ppid), session})
		}
	}
	return all
}
