package heap

import "golang.org/x/sys/unix"

// adviseHugePages allocates a block, and reports whether the kernel may back it with huge pages.
func adviseHugePages(size int) bool {
	return unix.Madvise(make([]byte, size), unix.MADV_HUGEPAGE) == nil
}
