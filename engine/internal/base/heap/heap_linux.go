package heap

import "golang.org/x/sys/unix"

// adviseHugePages allocates a block if there is ample room, and reports whether the kernel may back it with huge pages.
func adviseHugePages(size int) bool {
	// The size is only a guess, and an allocation that passes a limit such as `ulimit -v` ends the process.
	room, err := unix.Mmap(-1, 0, 2*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil || unix.Munmap(room) != nil {
		return false
	}
	return unix.Madvise(make([]byte, size), unix.MADV_HUGEPAGE) == nil
}
